"""The page of queues: their limits and usage, pausing, and the status of each store."""

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_eddyq import control
from django_eddyq.admin.base import Route, create_menu_model
from django_eddyq.admin.pause_section import PausableSection
from django_eddyq.conf import get_config
from django_eddyq.models import Rule

Queue = create_menu_model("Queue", gettext_lazy("queues"))


class QueueSection(PausableSection):
    permission_model = Rule
    paused_message = gettext_lazy("Paused queue “%s”. Its running jobs will finish.")
    resumed_message = gettext_lazy("Resumed queue “%s”.")

    def get_routes(self) -> list[Route]:
        return [Route("", "changelist", self.queues_view), *super().get_routes()]

    def queues_view(self, request: HttpRequest) -> HttpResponse:
        overview = control.overview()
        queues = [(queue, get_config().get_queue(queue.name)) for queue in overview.queues]
        context = {"title": _("Queues"), "auto_refresh": True, "queues": queues, "stores": overview.stores}
        return self.render(request, "queues", context)
