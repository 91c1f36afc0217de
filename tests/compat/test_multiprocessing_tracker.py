import subprocess
import sys

SPAWN_WITH_BLOCKED_SIGNAL = """
import multiprocessing, signal
from django_eddyq.compat.multiprocessing_tracker import start_resource_tracker

start_resource_tracker()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
child = multiprocessing.get_context("spawn").Process()
child.start()
assert signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
child.join()
"""


def test_spawning_keeps_the_signal_mask_once_the_tracker_is_running():
    subprocess.run([sys.executable, "-c", SPAWN_WITH_BLOCKED_SIGNAL], check=True, timeout=60)
