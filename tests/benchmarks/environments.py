"""A virtual environment per peer, so that no peer's pins constrain another's."""

import json
import subprocess
import sys
import venv
from importlib.metadata import version

from tests.benchmarks import ROOT, WORKSPACE, BenchmarkError
from tests.benchmarks.contenders import Contender

LIST_VERSIONS = """
import importlib.metadata, json
print(json.dumps({each.name.lower(): each.version for each in importlib.metadata.distributions()}))
"""


def get_contender_python(contender: Contender) -> str:
    """The contender's interpreter. A peer is installed on first use, and again when its pins or Python change."""
    if not contender.is_peer:
        return sys.executable
    requirements = contender.requirements + ([f"django=={version('django')}"] if contender.django else [])
    directory = WORKSPACE / "peers" / contender.name
    python, stamp = directory / "bin" / "python", directory / "installed.txt"
    expected_stamp = "\n".join([sys.version, *requirements])
    if not (python.exists() and stamp.exists() and stamp.read_text() == expected_stamp):
        print(f"Installing {contender.name}", file=sys.stderr)
        venv.create(directory, clear=True, symlinks=True, with_pip=True)
        command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements]
        if subprocess.run(command, check=False).returncode:
            raise BenchmarkError(f"Could not install {' '.join(requirements)}.")
        stamp.write_text(expected_stamp)
    return str(python)


def versions(python: str) -> dict[str, str]:
    return json.loads(subprocess.check_output([python, "-c", LIST_VERSIONS], cwd=ROOT))
