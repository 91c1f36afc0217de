"""Declaring tasks, enqueuing jobs and reading their results.

Each layer imports only those after it: decorator > backend > definition > middleware | schedules > context > enqueue >
results > secrets > registry | signals | resources > base > discovery.
"""

from django_eddyq.tasks.backend.task_backend import TaskBackend
from django_eddyq.tasks.base.backend_lookup import register_backend_class

# The lower layers need the backend class but cannot import it. Python runs this file before any submodule can be used,
# so the class is registered on every path: in a worker that declares no task, through TASKS, or while unpickling.
register_backend_class(TaskBackend)
