import subprocess
import sys

import pytest

from django_eddyq.compat.gil import find_gil_holder
from tests.support.waiting import wait_until

HOLD_GIL_ON_THREAD = """
import ctypes, threading

def hold_gil():
    print(threading.get_native_id(), flush=True)
    while True:
        ctypes.PyDLL(None).sleep(60)

threading.Thread(target=hold_gil).start()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems need privileges to read a child's memory.")
def test_thread_that_holds_the_gil_of_a_child_is_found():
    with subprocess.Popen([sys.executable, "-c", HOLD_GIL_ON_THREAD], stdout=subprocess.PIPE) as child:
        try:
            thread_id = int(child.stdout.readline())
            wait_until(lambda: find_gil_holder(child.pid) == thread_id)
        finally:
            child.kill()
    assert find_gil_holder(child.pid) is None
