from django_eddyq import Fail, task
from tests.support.ledger import wait_for_gate


@task(max_attempts=1)
def sign_in(user, password, options=None, *more):
    raise PermissionError(f"{user} cannot sign in with {password}")


@task(group=lambda tenant, **more: f"tenant:{tenant}")
def sync(tenant, **more):
    return more


@task
def fail_permanently(message):
    raise Fail(message)


@task(takes_context=True)
def report_progress(context, message="Half way"):
    context.set_progress(5, 10, message)
    wait_for_gate("gate")
