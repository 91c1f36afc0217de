"""eddyq beside its peers, on servers started for the purpose. See `python -m tests.benchmarks --help`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORKSPACE = ROOT / ".bench"


class BenchmarkError(Exception):
    """A run whose figures cannot be trusted."""
