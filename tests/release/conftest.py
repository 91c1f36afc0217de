import sys
from uuid import uuid4

import pytest

from tests.release.installation import Environment, run
from tests.support.processes import REPOSITORY_ROOT


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """Where pip can get the package. The git URL gives the last commit, and the others the working tree."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, cwd=REPOSITORY_ROOT)
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{REPOSITORY_ROOT.as_uri()}"}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "venv")


@pytest.fixture
def new_database(postgres_server):
    """Returns the URL of an empty PostgreSQL database."""
    return lambda: postgres_server.create_database(f"release_{uuid4().hex}")
