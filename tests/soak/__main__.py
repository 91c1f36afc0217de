"""Runs producers and workers under random faults, and checks every promise. Exits with 1 if one was broken."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import django

from tests.soak import invariants, report
from tests.soak.faults import FAULTS
from tests.soak.sabotage import SABOTAGES
from tests.soak.setups import SETUPS
from tests.support.processes import enable_bytecode_cache


def parse_options(kinds):
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    add = parser.add_argument
    add("--jobs", type=int, default=200_000, help="commit at least this many (default %(default)s)")
    add("--faults", type=int, default=200, help="default %(default)s")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    add("--store", choices=SETUPS, default="postgres")
    add("--kinds", nargs="+", choices=kinds, default=list(kinds), help="only these kinds of job")
    add("--only", nargs="+", choices=FAULTS, default=list(FAULTS), help="only these faults")
    add("--sabotage", choices=SABOTAGES, help="put this bug into the workers, to see the run fail")
    options = parser.parse_args()
    if options.jobs < 1 or options.faults < 0:
        parser.error("--jobs must be positive, and --faults must not be negative")
    return options


def main():
    enable_bytecode_cache()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.soak.settings"
    django.setup()

    from tests.soak.run import soak
    from tests.soak.tasks import KINDS

    options = parse_options([name for name, kind in KINDS.items() if kind.share])
    # Unwind on SIGTERM too, so that the servers and workers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory, began = Path(tempfile.mkdtemp(prefix="eddyq-soak-")), time.monotonic()
    print(f"Soaking {options.store} with --seed {options.seed}. A failed run leaves its ledger and logs in {directory}")
    evidence = soak(options, directory)
    violations_by_invariant = invariants.check_invariants(evidence)
    failed = any(violations_by_invariant.values())
    print(*report.format_report_lines(evidence, violations_by_invariant), sep="\n")
    print(f"{'Failed' if failed else 'Passed'} in {time.monotonic() - began:.0f} s.")
    if not failed:
        shutil.rmtree(directory)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
