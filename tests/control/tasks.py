from django_eddyq import Fail, task


@task(max_attempts=1)
def sign_in(user, password, options=None):
    raise PermissionError(f"{user} may not use {password}")


@task(max_attempts=1)
def raise_error(kind="value", padding=""):
    raise {"value": ValueError, "key": KeyError, "fail": Fail}[kind](kind)


@task(max_attempts=1, takes_context=True)
def call_api(context):
    raise PermissionError(f"{context.metadata['token']} has expired")
