"""Computes the geometry of stacked bar charts. The SVG stretches to fill its box, so the axis labels are HTML."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.utils.formats import time_format

from django_eddyq.compat.django_templates import to_template_time

HEIGHT = 100  # In SVG user units. Each column is 1 unit wide.
MIN_SEGMENT_HEIGHT = 1.5  # So that a value of 1 is still visible beside one of 1000.
X_AXIS_LABEL_COUNT = 4
# Half of each is a round number too, for the label of the middle grid line.
ROUND_SECONDS = (0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600)


class Series(NamedTuple):
    style: str  # Selects the CSS class eq-<style>.
    label: str
    values: Sequence[float | None]
    summary: str  # The total or mean, for the legend.


class Segment(NamedTuple):
    style: str
    # Strings, because a template would localize a float with a decimal comma.
    y: str
    height: str


class Column(NamedTuple):
    x: str
    tooltip: str
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str
    start_times: Sequence[datetime]
    series: Sequence[Series]
    format_value: Callable[[float], str]
    round_up: Callable[[float], float]

    @property
    def max_value(self) -> float:
        stacks = zip(*(series.values for series in self.series), strict=True)
        return max((sum(value or 0 for value in stack) for stack in stacks), default=0)

    @property
    def view_box(self) -> str:
        return f"0 0 {len(self.start_times)} {HEIGHT}"

    @property
    def y_axis_labels(self) -> list[str]:
        axis_max = self.round_up(self.max_value)
        return [self.format_value(axis_max), self.format_value(axis_max / 2), "0"]

    @property
    def x_axis_labels(self) -> list[str]:
        """The start times of X_AXIS_LABEL_COUNT evenly spaced columns."""
        indexes = (
            len(self.start_times) * label_index // X_AXIS_LABEL_COUNT for label_index in range(X_AXIS_LABEL_COUNT)
        )
        return [_format_time(self.start_times[index]) for index in indexes]

    @property
    def columns(self) -> list[Column]:
        axis_max = self.round_up(self.max_value)
        return [self._build_column(index, axis_max) for index in range(len(self.start_times))]

    def _build_column(self, index: int, axis_max: float) -> Column:
        y = float(HEIGHT)
        segments = []
        tooltip_lines = [_format_time(self.start_times[index])]
        for series in self.series:
            value = series.values[index]
            if value is not None:
                tooltip_lines.append(f"{series.label}: {self.format_value(value)}")
            if value:
                height = max(MIN_SEGMENT_HEIGHT, value / axis_max * HEIGHT)
                y -= height
                segments.append(Segment(series.style, f"{y:.2f}", f"{height:.2f}"))
        return Column(str(index), "\n".join(tooltip_lines), segments)


def round_up_count(max_value: float) -> float:
    """Return a y-axis maximum of at least `max_value`, such that half of it is a whole number."""
    magnitude = 10 ** int(math.log10(max(max_value, 1)))
    factors = (2, 4, 6, 8, 10) if magnitude == 1 else (1, 2, 3, 4, 6, 8, 10)
    return float(next(factor * magnitude for factor in factors if factor * magnitude >= max_value))


def round_up_seconds(max_value: float) -> float:
    """Return a y-axis maximum of at least `max_value` seconds. Above an hour, it is a multiple of two hours."""
    return next((seconds for seconds in ROUND_SECONDS if seconds >= max_value), math.ceil(max_value / 7200) * 7200)


def _format_time(value: datetime) -> str:
    return time_format(to_template_time(value), "H:i")
