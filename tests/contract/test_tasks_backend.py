"""What Django's Tasks framework promises of a backend."""

import pickle
from dataclasses import replace
from datetime import datetime, timedelta

import django_tasks
import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone

from django_eddyq import TaskBackend, enqueue_many, get_job
from django_eddyq.testing import drain, enqueued
from tests.contract import frameworks
from tests.contract.frameworks import base, exceptions, signals, tasks
from tests.contract.tasks import aadd, add, coroutine, explode, from_package, generator, introspect, undeclared
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo

Status = tasks.TaskResultStatus


@pytest.fixture(params=[signals, django_tasks.signals], ids=["django", "package"])
def received_signals(request):
    events = []
    names = {getattr(request.param, f"task_{name}"): name for name in ("enqueued", "started", "finished")}

    def receiver(signal, sender, task_result, **kwargs):
        events.append((names[signal], sender, task_result.id, task_result.status))

    for signal in names:
        signal.connect(receiver)
    yield events
    for signal in names:
        signal.disconnect(receiver)


def test_the_backend_supports_everything():
    backend = tasks.task_backends["default"]
    assert isinstance(backend, TaskBackend)
    assert backend.supports_defer and backend.supports_async_task
    assert backend.supports_get_result and backend.supports_priority
    assert list(backend.check()) == []


@pytest.mark.parametrize("task", [add, aadd], ids=["def", "async"])
def test_a_result_goes_from_ready_to_successful(store, task):
    result = task.enqueue(1, b=2)
    assert isinstance(result, tasks.TaskResult) and isinstance(result.id, str)
    assert (result.task, result.args, result.kwargs, result.backend) == (task, [1], {"b": 2}, "default")
    assert (result.status, result.is_finished, result.attempts) == (Status.READY, False, 0)
    assert (result.started_at, result.last_attempted_at, result.finished_at) == (None, None, None)
    assert result.errors == result.worker_ids == []
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value

    drain()
    assert result.status == Status.READY
    result.refresh()
    assert (result.status, result.is_finished, result.return_value) == (Status.SUCCESSFUL, True, 3)
    assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
    assert result.attempts == len(result.worker_ids) == 1
    assert all(result.worker_ids)


def test_an_exception_fails_djangos_task_at_once(store):
    result = explode.enqueue()
    drain(advance=3600)
    result.refresh()
    (error,) = result.errors
    assert (result.status, result.attempts, error.exception_class) == (Status.FAILED, 1, ValueError)
    assert isinstance(error, base.TaskError) and error.traceback.endswith("ValueError: boom\n")
    assert result.started_at <= result.finished_at
    with pytest.raises(ValueError, match="failed"):
        _ = result.return_value


def test_a_queues_max_attempts_gives_djangos_task_retries(store, configure):
    configure(QUEUES={"default": {"MAX_ATTEMPTS": 2}})
    explode.enqueue()
    assert [job.attempts for job in drain(advance=3600)] == [2]


def test_the_context_shows_the_running_result(store):
    result = introspect.enqueue()
    drain()
    assert result.result(0) == [True, 1, result.id, "RUNNING"]


def test_results_are_found_through_the_task_and_the_backend(store):
    result = add.enqueue(1, 2)
    for source in (add, tasks.default_task_backend):
        for get in (source.get_result, async_to_sync(source.aget_result)):
            assert (get(result.id), get(result.id).task) == (result, add)
            for unknown in ("123456", "", "nonsense", "\0", "\ud800", "9" * 40, None):
                with pytest.raises(exceptions.TaskResultDoesNotExist):
                    get(unknown)
    for get in (explode.get_result, async_to_sync(explode.aget_result)):
        with pytest.raises(exceptions.TaskResultMismatch):
            get(result.id)


def test_the_backend_can_be_called_directly(store):
    backend = tasks.default_task_backend
    results = [backend.enqueue(add, (1,), {"b": 2}), async_to_sync(backend.aenqueue)(add, [3, 4], {})]
    drain()
    assert [result.result(0) for result in results] == [3, 7]


def test_djangos_options_are_stored(store, configure):
    configure(QUEUES=["mail"])
    later = timezone.now() + timedelta(hours=1)
    task = get_job(add.using(priority=-100, queue_name="mail", run_after=later).enqueue(1, 2).id).task
    assert (task.priority, task.queue_name, task.run_after) == (-100, "mail", later)
    assert (add.priority, add.queue_name, add.run_after) == (0, "default", None)


def test_signals_follow_each_job_once(store, received_signals):
    good, bad = add.enqueue(1, 2), enqueue_many([explode.prepare()])[0]
    drain()
    assert received_signals == [
        ("enqueued", TaskBackend, good.id, Status.READY),
        ("enqueued", TaskBackend, bad.id, Status.READY),
        ("started", TaskBackend, bad.id, Status.RUNNING),
        ("finished", TaskBackend, bad.id, Status.FAILED),
        ("started", TaskBackend, good.id, Status.RUNNING),
        ("finished", TaskBackend, good.id, Status.SUCCESSFUL),
    ]


def test_a_task_behaves_like_djangos_own():
    assert isinstance(add, base.Task) and isinstance(echo, base.Task)
    assert (add.name, add.module_path) == ("add", "tests.contract.tasks.add")
    assert add.call(1, 2) == aadd.call(1, 2) == async_to_sync(add.acall)(1, 2) == 3
    urgent = add.using(priority=9)
    assert pickle.loads(pickle.dumps(urgent)) == replace(add, priority=9) == urgent != add
    assert len({add, add.using(), urgent}) == 2
    with pytest.raises(AttributeError):
        add.priority = 1


@pytest.mark.parametrize(
    "declare",
    [
        lambda: tasks.task(lambda: None),
        lambda: tasks.task(print),
        lambda: tasks.task(takes_context=True)(coroutine),
        lambda: tasks.task(priority=101)(undeclared),
        lambda: tasks.task(queue_name="unheard-of")(undeclared),
        lambda: add.using(priority=1.5),
        lambda: add.using(run_after=datetime(2030, 1, 1)),
    ],
)
def test_an_invalid_task_raises_djangos_exception(declare):
    with pytest.raises(frameworks.InvalidTask):
        declare()


def test_djangos_decorator_takes_a_generator():
    assert tasks.task(generator).is_generator


def test_an_app_written_for_the_django_tasks_package_works(store):
    result = from_package.enqueue("x")
    drain()
    result = django_tasks.default_task_backend.get_result(result.id)
    assert (result.status, result.return_value) == (django_tasks.TaskResultStatus.SUCCESSFUL, "x")
    with pytest.raises(django_tasks.exceptions.TaskResultDoesNotExist):
        from_package.get_result("999")
    with pytest.raises(django_tasks.exceptions.TaskResultMismatch):
        from_package.get_result(add.enqueue(1, 2).id)
    with pytest.raises(django_tasks.exceptions.InvalidTaskError):
        from_package.using(priority=101)


def test_a_second_alias_can_be_the_only_one_on_eddyq(store, settings):
    settings.TASKS = {"default": {"BACKEND": frameworks.IMMEDIATE}, "queue": {"BACKEND": "django_eddyq.TaskBackend"}}
    result = add.using(backend="queue").enqueue(1, 2)
    assert [(job.id, job.backend, job.return_value) for job in drain()] == [(result.id, "queue", 3)]


def test_the_immediate_backend_is_obeyed(settings):
    settings.TASKS = {"default": {"BACKEND": frameworks.IMMEDIATE}}
    assert echo.enqueue(1).return_value == 1
    assert [result.return_value for result in enqueue_many(echo.prepare(n) for n in (2, 3))] == [2, 3]
    with pytest.raises(frameworks.InvalidTask, match="run_after"):
        echo.using(run_after=60)


def test_the_dummy_backend_is_obeyed(store, settings):
    settings.TASKS = {"default": {"BACKEND": frameworks.DUMMY}}
    result = echo.using(run_after=timedelta(hours=1)).enqueue(1)
    assert tasks.default_task_backend.results == [result]
    assert echo.get_result(result.id).task.run_after > timezone.now()
    assert enqueued() == []


@pytest.mark.extended
@on_sqlite_only
def test_without_a_tasks_setting_only_djangos_own_tasks_run_inline(workers, settings):
    del settings.TASKS
    script = (
        "from tests.contract.tasks import add, charge;"
        "assert add.enqueue(1, 2).return_value == 3;"
        "assert charge.enqueue(7).state == 'ready'"
    )
    process = workers.start_command("shell", "-c", script)
    assert process.wait(90) == 0, process.format_report()
    (job,) = enqueued()
    workers.run_burst()
    assert job.result(0) == 7
