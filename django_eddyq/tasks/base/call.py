"""Call: what `task.prepare()` returns."""

from typing import Any, Final

from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.tasks.base.task_protocol import TaskProtocol


class Call[R]:
    """A task with its arguments, validated and encoded but not enqueued. It can be enqueued any number of times."""

    __module__ = "django_eddyq"  # Pickles refer to the public path.
    __slots__ = ("attributes", "payload", "task")

    def __init__(self, task: TaskProtocol[R], attributes: JobAttributes, payload: str) -> None:
        self.task: Final = task  # Final makes R covariant, so that one list can hold calls of different tasks.
        self.attributes = attributes
        self.payload = payload

    @property
    def args(self) -> list[Any]:
        return decode_value(self.payload)[0]  # type: ignore[no-any-return]

    @property
    def kwargs(self) -> dict[str, Any]:
        return decode_value(self.payload)[1]  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<Call of {self.attributes.task}>"

    def __reduce__(self) -> Any:
        return self._unpickle, (self.task, tuple(self.attributes), self.payload)

    @classmethod
    def _unpickle(cls, task: TaskProtocol[Any], attributes: tuple[Any, ...], payload: str) -> Any:
        """Pickles contain this method's name and arguments, so keep both compatible."""
        return cls(task, JobAttributes(*attributes), payload)
