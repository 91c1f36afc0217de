"""The pause and resume routes that the sections of queues, groups and schedules share."""

from typing import Any, ClassVar

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_eddyq import control
from django_eddyq.admin.base import POST_METHODS, Route, Section


class PausableSection(Section):
    """A section whose model name is a keyword argument of `control.pause`: queue, group or schedule."""

    paused_message: ClassVar[Any]
    resumed_message: ClassVar[Any]

    def get_routes(self) -> list[Route]:
        return [
            Route("pause/", "pause", self.pause_view, "change", POST_METHODS),
            Route("resume/", "resume", self.resume_view, "change", POST_METHODS),
        ]

    def pause_view(self, request: HttpRequest) -> HttpResponse:
        return self._change_pause(request, control.pause, self.paused_message)

    def resume_view(self, request: HttpRequest) -> HttpResponse:
        return self._change_pause(request, control.resume, self.resumed_message)

    def _change_pause(self, request: HttpRequest, change: Any, message: str) -> HttpResponse:
        name = request.POST.get("name", "")
        try:
            changed = change(**{str(self.opts.model_name): name})
        except (ValueError, LookupError) as error:
            return self.redirect_with_error(request, error)
        if changed is False:  # `control.pause` returns None.
            return self.redirect_back(request, _("“%s” was not paused.") % name, messages.WARNING)
        self.create_log_entry(request, name, message % name, self.get_log_object_id(name))
        if change is control.resume and (remaining_pauses := self.find_pauses(name)):
            warning = _("Removed the pause of “%(name)s”, but it is still paused by “%(pattern)s”.")
            return self.redirect_back(
                request, warning % {"name": name, "pattern": remaining_pauses[0]}, messages.WARNING
            )
        return self.redirect_back(request, message % name)

    def find_pauses(self, name: str) -> tuple[str, ...]:
        """Return the patterns that still pause `name` after it was resumed."""
        return ()

    def get_log_object_id(self, name: str) -> str | None:
        """Return the id of the object that the log entry links to, if any."""
        return None
