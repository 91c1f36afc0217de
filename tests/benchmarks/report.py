"""Results as tables for a terminal, as Markdown and as JSON."""

import json
import os
import platform
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import psutil

from tests.benchmarks.measures import MEASURES
from tests.benchmarks.results import Results, Verdict

NOTABLE_PACKAGES = ("django", "psycopg", "asyncpg", "redis", "hiredis", "uvloop")


Table = tuple[list[str], list[list[str]]]  # The header and the rows. The first two columns are words.


def text(results: Results, runs: int, scale: float) -> str:
    tables = [
        _collect_figures(results, list(results.runs), runs),
        _build_target_table(results),
        _build_comparison_table(results),
    ]
    return "\n\n".join(
        [*(_format_text_table(*table) for table in tables if table[1]), "\n".join(_format_notes(results, scale))]
    )


def markdown(results: Results, runs: int, scale: float) -> str:
    """For docs/performance.md."""
    scenarios = [name for name in results.runs if name not in MEASURES]
    tables = [
        _build_measure_table(results),
        _build_target_table(results),
        _build_comparison_table(results),
        _collect_figures(results, scenarios, runs),
    ]
    notes = "".join(f"- {note}\n" for note in _format_notes(results, scale))
    return "\n\n".join([*(_format_markdown_table(*table) for table in tables if table[1]), notes])


def write_json(results: Results, scale: float, path: Path) -> None:
    document = {
        "taken_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": _describe_machine(),
        "servers": results.servers,
        "scale": scale,
        "verdicts": [asdict(each) | {"value": each.value, "met": each.met} for each in results.verdicts()],
        "runs": results.runs,
        "failures": results.failures,
        "packages": results.packages,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2) + "\n")


def _collect_figures(results: Results, workloads: list[str], runs: int) -> Table:
    rows = [(workload, figure) for workload in workloads for figure in results.runs[workload]]
    names = [each.name for each in results.contenders if any(each.name in results.runs[w][f] for w, f in rows)]
    cells = [[*row, *(number(results.median(*row, name)) for name in names)] for row in rows]
    return [f"Median of {runs}", "", *names], cells


def _build_measure_table(results: Results) -> Table:
    columns = [(name, measure.targets[0].figure) for name, measure in MEASURES.items() if name in results.runs]
    rows = [
        [each.name, each.store, *(number(results.median(*column, each.name)) for column in columns)]
        for each in results.contenders
    ]
    return ["Queue", "Store", *(", ".join(column) for column in columns)], [row for row in rows if any(row[2:])]


def _build_target_table(results: Results) -> Table:
    rows = [_format_verdict(each) for each in results.verdicts() if each.target.is_bounded]
    return ["Target", "", "for", "measured", "expected", ""], rows


def _build_comparison_table(results: Results) -> Table:
    rows = [
        [
            each.workload,
            each.target.figure,
            each.contender,
            number(each.figure),
            each.target.against,
            number(each.baseline),
            f"{number(each.value)}x",
        ]
        for each in results.verdicts()
        if not each.target.is_bounded
    ]
    return ["Path", "", "for", "measured", "neighbour", "its figure", "ratio"], rows


def _format_notes(results: Results, scale: float) -> list[str]:
    return [
        _describe_machine(),
        *results.servers,
        *(_format_versions(each.name, results.packages[each.name]) for each in results.contenders),
        *([f"Job counts are scaled by {scale:g}, so these figures do not follow the method."] if scale != 1 else []),
        *(f"FAILED {failure.splitlines()[0]}" for failure in results.failures),
    ]


def _format_verdict(verdict: Verdict) -> list[str]:
    target = verdict.target
    times = "x" if target.against else ""
    bound = f">= {target.at_least:g}" if target.at_least else f"<= {target.at_most:g}"
    return [
        verdict.workload,
        f"{target.figure} against {target.against}" if target.against else target.figure,
        verdict.contender,
        number(verdict.value) + times,
        bound + times,
        "met" if verdict.met else "MISSED",
    ]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


def _format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---" if index < 2 else "--:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def _format_text_table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < 2 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in [header, ["-" * width for width in widths], *rows]
    )


def _format_versions(name: str, packages: dict[str, str]) -> str:
    shown = [
        package for package in (name, f"django-{name.partition('-')[0]}", *NOTABLE_PACKAGES) if package in packages
    ]
    return f"{name}: " + ", ".join(f"{package} {packages[package]}" for package in shown)


def _describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    models = (line.partition(":")[2].strip() for line in cpuinfo if line.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}"
    )
