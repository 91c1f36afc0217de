"""Reads a command's --probe-file to check whether it is live or ready, without starting Django.

python -m django_eddyq.probe ready /tmp/eddyq.probe
"""

import json
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

MAX_FILE_LENGTH = 10_000


class ProbeStatus(NamedTuple):
    """A command's liveness and readiness. The field names are the keys in the probe file."""

    live: bool  # False if the command should be restarted.
    ready: bool  # Whether it can do its work now.
    reason: str  # Why it is not live or not ready.

    def evaluate_probe(self, probe_name: str) -> tuple[bool, str]:
        """Return whether the probe `probe_name`, "live" or "ready", passes, and the text of the response."""
        passed = self.live if probe_name == "live" else self.ready
        return passed, probe_name if passed else f"not {probe_name}: {self.reason}"


STARTING_STATUS = ProbeStatus(True, False, "starting")


def serialize_status(status: ProbeStatus, ttl_seconds: float) -> str:
    """Return the probe file's text. It expires in `ttl_seconds`, since a frozen or killed process cannot update it."""
    return json.dumps({"eddyq": status._asdict(), "expires": time.time() + ttl_seconds})


def read_status(path: Path) -> ProbeStatus:
    """Return the status in the probe file `path`. Raise OSError, or ValueError if it is not a probe file."""
    try:
        if not path.is_file() and path.exists():
            raise ValueError
        with path.open(encoding="utf-8") as file:
            stored = json.loads(file.read(MAX_FILE_LENGTH))
        status = ProbeStatus(**stored["eddyq"])
        is_expired = time.time() > stored["expires"]
    except ValueError, TypeError, KeyError:
        raise ValueError(f"{path} is not a probe file.") from None
    return ProbeStatus(False, False, "the process no longer updates its probe file") if is_expired else status


def main() -> int:
    parser = ArgumentParser(
        prog="python -m django_eddyq.probe", description="Exits with 0 if the probe passes, or else 1."
    )
    parser.add_argument("probe_name", choices=["live", "ready"], type=str.lower)
    parser.add_argument("file", type=Path, help="What runworkers or runscheduler was given as --probe-file.")
    arguments = parser.parse_args()
    try:
        status = read_status(arguments.file.expanduser())
    except FileNotFoundError:
        reason = f"{arguments.file} does not exist. Is a command running with this --probe-file?"
        status = ProbeStatus(False, False, reason)
    except (OSError, ValueError) as error:
        status = ProbeStatus(False, False, str(error))
    passed, text = status.evaluate_probe(arguments.probe_name)
    print(text)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
