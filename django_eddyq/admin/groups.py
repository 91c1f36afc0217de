"""The page of groups: their job counts and limits, a search by name or pattern, and pausing."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq import control
from django_eddyq.admin.base import Route, create_menu_model
from django_eddyq.admin.forms import Form, ParsedField
from django_eddyq.admin.pause_section import PausableSection
from django_eddyq.control.inspection.rules import find_pauses
from django_eddyq.domain import values
from django_eddyq.models import Rule

Group = create_menu_model("Group", gettext_lazy("groups"))


MAX_LISTED_GROUPS = 100


class GroupSearchForm(Form):
    group = ParsedField(
        values.parse_name, label=gettext_lazy("Group"), placeholder=gettext_lazy("A name, or tenant:*"), strip=False
    )


class GroupSection(PausableSection):
    permission_model = Rule
    paused_message = gettext_lazy("Paused group “%s”. Its running jobs will finish.")
    resumed_message = gettext_lazy("Resumed group “%s”.")

    def get_routes(self) -> list[Route]:
        return [Route("", "changelist", self.groups_view), *super().get_routes()]

    def find_pauses(self, name: str) -> tuple[str, ...]:
        return find_pauses(name)

    def groups_view(self, request: HttpRequest) -> HttpResponse:
        form = GroupSearchForm(request.GET)
        groups = control.groups(form.cleaned_data["group"], MAX_LISTED_GROUPS) if form.is_valid() else []
        context = {
            "title": _("Groups"),
            "auto_refresh": form.is_valid(),
            "form": form,
            "groups": groups,
            "is_truncated": len(groups) == MAX_LISTED_GROUPS,
        }
        return self.render(request, "groups", context)
