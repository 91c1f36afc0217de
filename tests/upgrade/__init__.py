"""Upgrades from each released version, whose code is extracted from the git history.

The project in app/ runs in child processes, on the released or the current code. It may use only the names that the
oldest release in RELEASES documents. The test process drives it.
"""

# To cover a new release, add its version and commit.
RELEASES = {
    "0.1.0": "0ce2e3d1a163c3108c891b2bfab1eaf4e92d6c85",
}
