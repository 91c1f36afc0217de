"""A pause applies to every group that matches its pattern."""

import pytest

from django_eddyq import control
from django_eddyq.domain.masking import MASK
from tests.management.test_eddyq import run_eddyq_command
from tests.support.marks import on_sqlite_only
from tests.support.waiting import wait_until
from tests.testapp.limit_tasks import step


def test_a_pattern_pauses_existing_and_later_groups_until_it_is_resumed(manual_worker):
    control.set_limit("tenant:acme", concurrency=5)
    manual_worker.enqueue_jobs(["tenant:acme", "Tenant:1", "a[b]1", "a[b]12", "ab1", ""])
    control.pause(group="tenant:*")
    control.pause(group=" a[b]? ")
    assert manual_worker.start_jobs_and_get_groups() == ["", "Tenant:1", "a[b]12", "ab1"]
    manual_worker.enqueue_jobs(["tenant:later", "tenant:acme"])
    assert manual_worker.start_jobs_and_get_groups() == []

    assert control.resume(group="tenant:*") is True
    assert manual_worker.start_jobs_and_get_groups() == ["tenant:acme", "tenant:acme", "tenant:later"]


def test_no_pattern_pauses_ungrouped_jobs(manual_worker):
    control.pause(group="*")
    manual_worker.enqueue_jobs(["", "g"])
    assert manual_worker.start_jobs_and_get_groups() == [""]


def test_a_paused_backlog_leaves_the_claims_index(manual_worker, monkeypatch):
    control.pause(group="tenant:*")
    groups = [f"tenant:{number}" for number in range(1100)]
    manual_worker.enqueue_jobs(groups, 2, priority=5)
    assert manual_worker.start_jobs() + manual_worker.start_jobs() == []
    assert manual_worker.store.claims.poll_queues(["default"]).ready_queues == []

    rules, checked_groups = control.rules(), set()
    get_limit = rules.of_group
    rules.of_group = lambda group: checked_groups.add(group) or get_limit(group)
    with monkeypatch.context() as patch:
        patch.setattr(control, "rules", lambda: rules)
        job = manual_worker.enqueue_jobs("other")
        assert manual_worker.claim_jobs(1) == job
    assert checked_groups == {"other"}

    control.resume(group="tenant:*")
    assert manual_worker.start_jobs_and_get_groups() == sorted(groups * 2)


@pytest.mark.stores("postgres", "redis")
def test_workers_follow_a_pattern_pause(workers, ledger):
    control.pause(group="tenant:*")
    step.using(group="tenant:1", priority=5).enqueue("paused")
    step.using(group="other").enqueue("other")
    workers.start()
    wait_until(lambda: ledger.get_values("started"))
    assert ledger.get_values("started") == ["other"]
    control.resume(group="tenant:*")
    wait_until(lambda: ledger.get_values("started") == ["other", "paused"])


def test_reasons_and_groups_name_the_pattern(store):
    job = step.using(group="tenant:1").enqueue("paused")
    step.using(group="other").enqueue("second")
    control.pause(group="tenant:*")

    reasons = {reason.code: reason.message for reason in control.details(job.id).reasons}
    assert reasons["paused"] == "Group “tenant:1” is paused by “tenant:*”."
    expected = {"tenant:*": ("tenant:*",), "tenant:1": ("tenant:*",)}
    assert {group.name: group.paused_by for group in control.groups()} == {**expected, "other": ()}
    assert {group.name: group.paused_by for group in control.groups("tenant:*")} == expected


@on_sqlite_only
def test_a_resume_that_would_leave_its_groups_paused_is_refused(store):
    control.pause(group="tenant:*")
    with pytest.raises(ValueError, match=r"paused by the pattern 'tenant:\*'"):
        control.resume(group="tenant:1")
    control.pause(group="account:1")
    with pytest.raises(ValueError, match="'account:1'"):
        control.resume(group="account:*")
    with pytest.raises(ValueError, match="Did you mean 'default'"):
        control.resume("defualt")
    assert control.rules().paused_groups == {"tenant:*", "account:1"}
    assert (control.resume(group="other"), control.resume("default")) == (False, False)


@on_sqlite_only
def test_the_command_reports_what_a_resume_did(store):
    for name in ("tenant:*", "tenant:1"):
        assert run_eddyq_command("pause", "--group", name).code == 0
    assert "still paused by “tenant:*”" in run_eddyq_command("resume", "--group", "tenant:1").out
    assert run_eddyq_command("resume", "--group", "tenant:1").code == 2
    control.pause(group="tenant:1")
    assert run_eddyq_command("resume", "--group", "tenant:1", "--json").data == {"group": "tenant:1", "paused": True}
    assert run_eddyq_command("resume", "--group", "tenant:*").out == "Resumed group tenant:*.\n"
    assert run_eddyq_command("resume", "--group", "tenant:*") == (0, "Group tenant:* was not paused.\n", "")


@on_sqlite_only
def test_a_masked_name_is_not_taken_for_a_pattern(store):
    for request in (lambda name: control.pause(group=name), lambda name: control.set_limit(name, concurrency=1)):
        with pytest.raises(ValueError, match="masked"):
            request(f"api:{MASK}")
    assert not control.rules().has_group_rules
