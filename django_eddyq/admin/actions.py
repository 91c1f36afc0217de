"""The actions that the admin offers on jobs, with the states that each applies to, and its labels and messages."""

from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from django_eddyq.domain.jobs import FINISHED_STATES, NOT_STARTED_STATES, UNFINISHED_STATES, State


class Action(NamedTuple):
    name: str
    control_action: str  # The `action` argument of `control.steer`.
    states: tuple[State, ...]
    label: Any
    bulk_label: Any  # For the button that acts on all matching jobs.
    description: Any  # For the confirmation page.
    result_message: Any
    permission: str = "change"

    def format_result(self, count: int) -> str:
        return str(self.result_message % {"count": count})


ACTIONS = {
    action.name: action
    for action in (
        Action(
            name="retry",
            control_action="retry",
            states=(State.FAILED, State.CANCELLED),
            label=_("Retry"),
            bulk_label=_("Retry all"),
            description=_("Each job runs again, with a fresh set of attempts."),
            result_message=ngettext_lazy("Retried %(count)d job.", "Retried %(count)d jobs.", "count"),
        ),
        Action(
            name="run",
            control_action="retry",
            states=(State.SCHEDULED,),
            label=_("Run now"),
            bulk_label=_("Run all now"),
            description=_("Each job becomes ready now, however much later it was due."),
            result_message=ngettext_lazy(
                "Made %(count)d job ready to run.", "Made %(count)d jobs ready to run.", "count"
            ),
        ),
        Action(
            name="release",
            control_action="release",
            states=(State.RUNNING,),
            label=_("Release"),
            bulk_label=_("Release all"),
            description=_("Only the jobs of lost workers are released, to run again. Those of live workers go on."),
            result_message=ngettext_lazy("Released %(count)d job.", "Released %(count)d jobs.", "count"),
        ),
        Action(
            name="cancel",
            control_action="cancel",
            states=UNFINISHED_STATES,
            label=_("Cancel"),
            bulk_label=_("Cancel all"),
            description=_("Running jobs are asked to stop. Jobs that wait for a cancelled job are cancelled too."),
            result_message=ngettext_lazy("Cancelled %(count)d job.", "Cancelled %(count)d jobs.", "count"),
        ),
        Action(
            name="delete",
            control_action="delete",
            states=(*NOT_STARTED_STATES, *FINISHED_STATES),
            label=_("Delete"),
            bulk_label=_("Delete all"),
            description=_("This cannot be undone. A deleted job never runs, and its result and errors are gone."),
            result_message=ngettext_lazy("Deleted %(count)d job.", "Deleted %(count)d jobs.", "count"),
            permission="delete",
        ),
    )
}
