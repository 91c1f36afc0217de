"""Tasks with large payloads, histories and streams."""

from django_eddyq import task


@task(max_attempts=2, backoff=3600)
def fail_with_long_history(document):
    raise ValueError(document)


@task(stream_buffer=100_000)
def stream_items(sizes, repeat_count, document=""):
    for _ in range(repeat_count):
        for size in sizes:
            yield "x" * size
