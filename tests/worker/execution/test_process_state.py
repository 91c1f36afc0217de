"""What a job changes in its thread or its process ends with the job."""

import pytest

from tests.support.marks import on_sqlite_only
from tests.worker import side_effect_tasks as tasks

pytestmark = on_sqlite_only


@pytest.mark.extended
def test_working_directory_is_restored_after_the_job_that_changed_it(workers, ledger, tmp_path):
    workers.start()
    original = tasks.get_directory.enqueue().result(30)
    for task in (tasks.change_directory, tasks.achange_directory):
        task.enqueue().result(30)
        assert tasks.get_directory.enqueue().result(30) == original
    job = tasks.use_directory_across_gate.enqueue(str(tmp_path))
    ledger.wait_for_entries("changed")
    tasks.print_text.enqueue("another job ends meanwhile").result(30)
    ledger.open_gate()
    assert job.result(30) == str(tmp_path)
    assert tasks.get_directory.enqueue().result(30) == original


@pytest.mark.extended
def test_event_loop_left_running_on_the_thread_does_not_reach_the_next_job(workers):
    workers.start("--threads", 1)
    for _ in range(2):
        tasks.start_playwright.enqueue().result(60)
        assert list(tasks.use_orm_and_asyncio.enqueue().result(30)) == [0, "ran"]


def test_single_thread_is_the_main_thread_and_its_signal_handlers_are_restored(workers):
    worker = workers.start("--threads", 1)
    assert tasks.set_signal_handlers.enqueue().result(30) is True
    assert list(tasks.get_signal_state.enqueue().result(30)) == [False, 0]
    assert worker.stop() == 0
    assert "died" not in worker.output


@pytest.mark.parametrize("threads", [1, 8])
def test_printed_text_reaches_a_file_at_once(workers, threads):
    worker = workers.start("--threads", threads, env={"PYTHONUNBUFFERED": None})
    tasks.print_text.enqueue("printed by the task").result(30)
    assert "printed by the task" in worker.output
