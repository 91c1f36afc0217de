from itertools import pairwise

from tests.support.waiting import wait_until


def wait_for_one_job_per_tick(ledger, schedule_name, interval):
    """Wait until the jobs that have run are for consecutive ticks, ``interval`` seconds apart, with none repeated."""

    def get_intervals():
        # By job, because a job that a kill or a shutdown interrupts runs again.
        ticks = {
            run.data["job_id"]: run.data["scheduled_for"] for run in ledger.get_entries("tick", name=schedule_name)
        }
        return {round(later - earlier, 3) for earlier, later in pairwise(sorted(ticks.values()))}

    wait_until(lambda: get_intervals() == {interval}, message=f"one job for each tick of {schedule_name!r}")
