"""The main measures as an SVG bar chart. It has no background, and its colours read on light and dark pages."""

from tests.benchmarks.contenders import Contender
from tests.benchmarks.measures import MEASURES
from tests.benchmarks.report import number
from tests.benchmarks.results import Results

TITLES = {
    "drain": "jobs run a second (more is better)",
    "bulk": "bulk jobs a second (more is better)",
    "enqueue": "one enqueue, µs (less is better)",
    "pickup": "enqueue to start, ms (less is better)",
}
STORES = {"postgres": "PostgreSQL", "redis": "Redis"}
INK, OURS, PEER = "#737d89", "#2f81f7", "#9aa4b0"
PANEL_WIDTH, NAME_WIDTH, LONGEST_BAR, ROW = 400, 112, 210, 20


def svg(results: Results) -> str:
    shapes: list[str] = []
    top = ROW
    for measure, title in TITLES.items():
        panels = {label: _collect_figures(results, measure, store) for store, label in STORES.items()}
        panels = {label: figures for label, figures in panels.items() if figures}
        for column, (label, figures) in enumerate(panels.items()):
            shapes += _draw_panel(f"{label}: {title}", figures, column * PANEL_WIDTH, top)
        top += max((ROW * (len(figures) + 2) for figures in panels.values()), default=0)
    width, height = PANEL_WIDTH * len(STORES), top - ROW
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"',
            f'     role="img" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
            "<title>eddyq beside other job queues</title>",
            *shapes,
            "</svg>\n",
        ]
    )


def _collect_figures(results: Results, measure: str, store: str) -> list[tuple[Contender, float]]:
    """Best first."""
    target = MEASURES[measure].targets[0]
    contenders_on_store = [contender for contender in results.contenders if contender.store == store]
    figures = [
        (each, value) for each in contenders_on_store if (value := results.median(measure, target.figure, each.name))
    ]
    return sorted(figures, key=lambda pair: pair[1], reverse=target.at_least is not None)


def _draw_panel(title: str, figures: list[tuple[Contender, float]], left: int, top: int) -> list[str]:
    largest, axis = max(value for _, value in figures), left + NAME_WIDTH
    shapes = [f'<text x="{left}" y="{top}" font-weight="600">{title}</text>']
    for row, (contender, value) in enumerate(figures, 1):
        y, length = top + row * ROW, max(1, round(LONGEST_BAR * value / largest))
        name, colour = (contender.name, PEER) if contender.is_peer else ("eddyq", OURS)
        shapes += [
            f'<text x="{axis - 6}" y="{y}" text-anchor="end">{name}</text>',
            f'<rect x="{axis}" y="{y - 11}" width="{length}" height="13" rx="2" fill="{colour}"/>',
            f'<text x="{axis + length + 6}" y="{y}">{number(value)}</text>',
        ]
    return shapes
