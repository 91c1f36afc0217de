"""The current code can import every exception class that a release may have stored in a job's history."""

import re

from django.utils.module_loading import import_string

from django_eddyq.domain.class_paths import to_current_path

EXCEPTION_CLASS = re.compile(r"^class (\w+)\(.*(?:Error|Exception|Cancelled)", re.MULTILINE)
# The worker raises and handles these outside any task.
NEVER_STORED_PATHS = {"django_eddyq.worker.attempt.Unfinished", "django_eddyq.worker.supervisor.WorkersCannotStart"}


def test_every_released_exception_path_resolves(release_directory):
    released_paths = set()
    for file in (release_directory / "django_eddyq").rglob("*.py"):
        module_name = ".".join(file.relative_to(release_directory).with_suffix("").parts)
        class_names = EXCEPTION_CLASS.findall(file.read_text(encoding="utf-8"))
        released_paths.update(f"{module_name}.{class_name}" for class_name in class_names)

    assert "django_eddyq.domain.errors.JobTimeout" in released_paths
    for path in released_paths - NEVER_STORED_PATHS:
        assert issubclass(import_string(to_current_path(path)), BaseException), path
