"""A wall clock that a test can step while a server runs, by way of libfaketime."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.support.daemon import MissingBinary


def find_libfaketime():
    """Return the path of libfaketime's thread-safe library, or raise MissingBinary."""
    for prefix in ("/usr", "/usr/local"):
        for pattern in ("lib*/faketime/libfaketimeMT.so.1", "lib/*/faketime/libfaketimeMT.so.1"):
            for path in Path(prefix).glob(pattern):
                return path
    raise MissingBinary("libfaketime")


class SteppableClock:
    """The wall clock of every process started with ``get_environment()``. Their monotonic clocks are unchanged."""

    def __init__(self):
        self.offset = 0  # Seconds ahead of the real time.
        self._library = find_libfaketime()
        self._directory = None

    def __enter__(self):
        # Readable by every account, because under root the servers run as nobody.
        self._directory = Path(tempfile.mkdtemp(prefix="eddyq-clock-", dir="/tmp"))
        self._directory.chmod(0o755)
        self.step(0)
        return self

    def __exit__(self, *exc_info):
        shutil.rmtree(self._directory)

    def get_environment(self, *, is_cached=False):
        """With ``is_cached``, each process sees a step up to a second late, so it suits a server of one process only.

        Otherwise every reading of the clock also reads a file, which makes a Redis Function several times slower.
        """
        return {
            # libc's malloc goes ahead of jemalloc's, which Debian's Redis links. jemalloc reads the clock while it
            # initializes, and libfaketime allocates while it initializes, so the two would deadlock.
            "LD_PRELOAD": f"{self._library} libc.so.6",
            "FAKETIME_TIMESTAMP_FILE": str(self._directory / "offset"),
            **({"FAKETIME_CACHE_DURATION": "0"} if is_cached else {"FAKETIME_NO_CACHE": "1"}),
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def step(self, seconds):
        """Step the clock forward by ``seconds``, or back if it is negative."""
        self.offset += seconds
        # Replaced atomically, so that no process reads a partly written offset.
        temporary_path = self._directory / "offset.new"
        temporary_path.write_text(f"{self.offset:+f}\n")
        temporary_path.chmod(0o644)
        os.replace(temporary_path, self._directory / "offset")
