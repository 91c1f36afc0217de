import subprocess
import sys

START_THREAD_AT_EXIT = """
import threading
from django_eddyq.compat.threading_shutdown import register_before_thread_shutdown

register_before_thread_shutdown(threading.Thread(target=print, args=["started"]).start)
"""


def test_callback_can_start_a_thread_at_exit():
    assert subprocess.check_output([sys.executable, "-c", START_THREAD_AT_EXIT], text=True, timeout=60) == "started\n"
