"""GcTuner raises the collection threshold only while the throughput is high."""

import gc

import pytest

from django_eddyq.worker.runtime import gc_tuner


@pytest.mark.parametrize(
    ("original", "at_high_throughput"), [(500, gc_tuner.HIGH_THROUGHPUT_GC_THRESHOLD), (0, 0), (10**6, 10**6)]
)
def test_the_projects_threshold_is_raised_only_at_high_throughput(monkeypatch, request, original, at_high_throughput):
    before, clock = gc.get_threshold(), [0]
    request.addfinalizer(lambda: gc.set_threshold(*before))
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(gc_tuner, "monotonic", lambda: clock[0])
    gc.set_threshold(original)
    tuner, thresholds = gc_tuner.GcTuner(), []

    for finished_count in (100, 50_000, 100_000, 100_100):
        clock[0] += 1
        tuner.adjust_threshold(finished_count)
        thresholds.append(gc.get_threshold())

    assert thresholds == [
        (first, *before[1:]) for first in (original, at_high_throughput, at_high_throughput, original)
    ]
