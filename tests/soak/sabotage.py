"""Deliberate bugs for the workers, to show that the soak test detects them."""


def break_fence():
    """Accept a success even if its claim token is stale."""
    from django_eddyq.models import Job
    from django_eddyq.stores.registry import list_stores

    for store in list_stores():

        def complete(successes, complete_fenced=store.claims.complete_jobs):
            if complete_fenced(successes) < len(successes):
                for job_id, _, _, finished_at, result in successes:
                    Job.objects.filter(pk=job_id).update(
                        state="succeeded", claim=None, finished_at=finished_at, result=result
                    )
            return len(successes)

        store.claims.complete_jobs = complete
        store.complete_in_task_transaction = lambda success, complete=complete: bool(complete([success]))


def ignore_limits():
    """Apply no limit to any group."""
    from django_eddyq.domain.limits import Rules

    Rules.find_pattern = lambda self, group: None


SABOTAGES = {"fence": break_fence, "limits": ignore_limits}
