"""Type checkers see a task's parameters and result. `make lint` runs this, since it needs mypy."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.processes import REPOSITORY_ROOT

SAMPLE = Path(__file__).with_name("sample.py")


def test_mypy_flags_the_wrong_calls_and_no_others():
    lines = enumerate(SAMPLE.read_text().splitlines(), 1)
    expected = {(str(number), mark[1]) for number, line in lines if (mark := re.search(r"  # ([a-z-]+)$", line))}

    # As for an installed package, only the user's own file is reported on.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", SAMPLE]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=False)

    assert expected
    flagged = set(re.findall(r"sample\.py:(\d+): error: .* \[([a-z-]+)\]$", process.stdout, re.MULTILINE))
    assert flagged == expected, process.stdout + process.stderr
