"""Clean-up that still happens when the test run is killed outright."""

import subprocess


class CleanupWatchdog:
    """A shell that runs ``script`` if this process dies before calling ``release()``."""

    def __init__(self, script, *arguments):
        # The kernel closes our end of the pipe however we die, and ``read`` then fails.
        self._shell = subprocess.Popen(
            ["sh", "-c", f"read _ || {{ {script}; }}", "watchdog", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @classmethod
    def for_process_group(cls, pgid, signal_name="KILL"):
        # CONT, because a stopped process acts on no signal but KILL.
        return cls('kill -s "$1" -- "-$2"; kill -s CONT -- "-$2"', signal_name, pgid)

    @classmethod
    def for_directory(cls, path):
        # The pause lets a server that is being killed stop writing there first.
        return cls('sleep 2; rm -rf -- "$1"', path)

    def release(self):
        if self._shell.returncode is None:
            self._shell.communicate(b"\n")
