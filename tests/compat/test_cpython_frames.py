import inspect
from traceback import extract_tb
from types import TracebackType

from django_eddyq.compat.cpython_frames import create_synthetic_frame, is_synthetic_frame


def test_synthetic_frame_has_the_original_location_and_only_the_given_variables():
    original = inspect.currentframe()
    frame = create_synthetic_frame(original, 7, {"name": "value"})
    [summary] = extract_tb(TracebackType(None, frame, -1, 7))
    assert (summary.filename, summary.name, summary.lineno) == (__file__, original.f_code.co_name, 7)
    assert (dict(frame.f_locals), frame.f_globals["__name__"]) == ({"name": "value"}, __name__)
    assert (is_synthetic_frame(frame), is_synthetic_frame(original)) == (True, False)
