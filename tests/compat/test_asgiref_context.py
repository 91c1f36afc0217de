import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

from asgiref.sync import sync_to_async

from django_eddyq.compat.asgiref_context import set_thread_sensitive_executor


def test_calls_in_a_copy_of_the_context_run_on_the_executor():
    def get_sync_thread_id():
        return asyncio.run(sync_to_async(threading.get_ident)())

    context = Context()
    with ThreadPoolExecutor(1) as executor:
        set_thread_sensitive_executor(context, executor)
        executor_thread_id = executor.submit(threading.get_ident).result()
        assert context.copy().run(get_sync_thread_id) == executor_thread_id
        assert Context().run(get_sync_thread_id) != executor_thread_id
