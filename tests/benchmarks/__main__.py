"""Runs eddyq beside its peers. With no options: every contender, every measure, and the scenarios that are not big."""

import argparse
import signal
import sys
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tests.benchmarks import WORKSPACE, BenchmarkError, chart, contenders, report, runner, scenarios
from tests.benchmarks.measures import MEASURES, PLAIN
from tests.benchmarks.workload import MAIN_STORES, PLAIN_DRAIN, Workload
from tests.support.daemon import MissingBinary

SCENARIOS = scenarios.load()
STORES = [*MAIN_STORES, "mariadb", "sqlite"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    for option, known in (("contenders", contenders.names()), ("measures", MEASURES), ("scenarios", SCENARIOS)):
        parser.add_argument(f"-{option[0]}", f"--{option}", **_parse_comma_separated(list(known)))
    parser.add_argument("--stores", **_parse_comma_separated(STORES))
    big = ", ".join(name for name, scenario in SCENARIOS.items() if scenario.big)
    parser.add_argument("--big", action="store_true", help=f"add the scenarios that take minutes each: {big}")
    parser.add_argument("-r", "--runs", type=int, default=3, help="runs to take the median of (default 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the job counts: 10, or 0.02 for a smoke test")
    parser.add_argument(
        "--json",
        type=Path,
        default=WORKSPACE / "results.json",
        help="default .bench/results.json. The tables (.md) and the chart (.svg) are written beside it",
    )
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be positive")
    return options


def _parse_comma_separated(known: list[str]) -> dict[str, Any]:
    def parse(text: str) -> list[str]:
        matches = {pattern: [name for name in known if fnmatchcase(name, pattern)] for pattern in text.split(",")}
        if unknown := [pattern for pattern, names in matches.items() if not names]:
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}. Choose from {', '.join(known)}.")
        return list(dict.fromkeys(name for names in matches.values() for name in names))

    return {
        "type": parse,
        "default": [],
        "metavar": "A,B",
        "help": f"only these (* matches anything), of: {', '.join(known)}",
    }


def choose_workloads(options: argparse.Namespace) -> dict[str, Workload]:
    known = MEASURES | SCENARIOS
    names = options.measures + options.scenarios or [name for name in known if not known[name].big]
    if options.big:
        names += [name for name in known if known[name].big]
    against = [target.against for name in names for target in known[name].targets]
    baselines = [PLAIN if each == PLAIN_DRAIN else each for each in against if each in (PLAIN_DRAIN, *known)]
    # Only as baselines for eddyq, so the other contenders skip them.
    baseline_workloads = {name: replace(known[name], peers=False, portable=False) for name in baselines}
    chosen = {name: known[name] for name in names}
    return {name: each for name, each in baseline_workloads.items() if name not in chosen} | chosen


def choose_contenders(options: argparse.Namespace, workloads: dict[str, Workload]) -> list[contenders.Contender]:
    chosen = [
        contender
        for contender in map(contenders.load, options.contenders or contenders.names())
        if contender.store in (options.stores or STORES)
        and any(each.applies_to(contender) for each in workloads.values())
    ]
    if not chosen:
        sys.exit("None of these contenders runs these workloads on these stores.")
    return sorted(chosen, key=lambda contender: (STORES.index(contender.store), contender.is_peer))


def main() -> int:
    options = parse_options()
    # Unwind on SIGTERM too, or the server and the worker would be left running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    WORKSPACE.mkdir(exist_ok=True)
    (WORKSPACE / ".gitignore").write_text("*\n")
    workloads = choose_workloads(options)
    try:
        results = runner.run(choose_contenders(options, workloads), workloads, options.runs, options.scale)
    except BenchmarkError as error:
        sys.exit(str(error))
    except MissingBinary as error:
        sys.exit(f"{error}. Install it, or leave its store out with --stores.")
    print(f"\n{report.text(results, options.runs, options.scale)}")
    report.write_json(results, options.scale, options.json)
    options.json.with_suffix(".md").write_text(report.markdown(results, options.runs, options.scale), encoding="utf-8")
    options.json.with_suffix(".svg").write_text(chart.svg(results), encoding="utf-8")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
