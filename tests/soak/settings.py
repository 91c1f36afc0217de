from tests.settings import *  # noqa: F403
from tests.soak import ATOMIC_QUEUE

INSTALLED_APPS = ["django_eddyq", "tests.soak"]
TASKS = {"default": {"BACKEND": "django_eddyq.TaskBackend", "QUEUES": [ATOMIC_QUEUE]}}
