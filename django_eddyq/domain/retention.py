"""How long finished jobs are kept before they are pruned."""

from dataclasses import dataclass

from django_eddyq.domain.jobs import State


@dataclass(frozen=True)
class Retention:
    """A job is pruned `age` seconds after it finished, or once it is not among the newest `count`. None is no limit."""

    age: float | None = None
    count: int | None = None


DEFAULT_RETENTION = {
    State.SUCCEEDED: Retention(age=86_400),
    State.FAILED: Retention(age=7 * 86_400),
    State.CANCELLED: Retention(age=7 * 86_400),
}
