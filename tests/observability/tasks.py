import asyncio

from django.conf import settings

from django_eddyq import task


class Refused(Exception):
    """Builds its message from an attribute, as many clients' errors do."""

    def __init__(self, *, sent):
        self.sent = sent

    def __str__(self):
        return f"refused {self.sent!r}"


@task(max_attempts=2, backoff=0, takes_context=True)
def log_in(context, user, password, options=None):
    try:
        raise ExceptionGroup(f"tried {password}", [Refused(sent=password), KeyError(options)])
    except ExceptionGroup as error:
        failure = ValueError(f"{user} cannot log in with {password}")
        failure.add_note(f"Sent {options}")
        raise failure from error


@task(max_attempts=1)
async def alog_in(*tokens):
    raise Refused(sent=tokens)


@task(max_attempts=1)
def decline(order, api_key=None):
    raise LookupError(f"order {order} is unknown")


@task(max_attempts=1, timeout=0.01)
async def exceed_timeout():
    await asyncio.sleep(60)


@task(max_attempts=1)
def return_unstorable():
    return object()


@task(max_attempts=1)
def quote_settings():
    raise RuntimeError(f"{settings.DATABASES['default']['PASSWORD']} {settings.EDDYQ}")


@task(max_attempts=1, chunk_size=2, chunk_wait=30)
def revoke(tokens):
    raise Refused(sent=tokens)
