"""Creates synthetic frames for tracebacks, which Python has no public API for."""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

_GET_FRAME = "__eddyq_get_frame__"  # A global of the frames that this module creates, and of no others.
_FRAME_CODE = compile(f"{_GET_FRAME}()", "", "eval")
_MODULE_GLOBALS = ("__name__", "__file__", "__loader__", "__spec__")


def create_synthetic_frame(original: FrameType, line_number: int, variables: Mapping[str, Any]) -> FrameType:
    """Return a frame at `line_number` of the file and function of `original`, whose only locals are `variables`."""
    module_globals = {name: original.f_globals[name] for name in _MODULE_GLOBALS if name in original.f_globals}
    code = _FRAME_CODE.replace(
        co_filename=original.f_code.co_filename,
        co_name=original.f_code.co_name,
        co_qualname=original.f_code.co_qualname,
        co_firstlineno=line_number,
    )
    # Frames cannot be constructed, so this evaluates an expression that returns its own frame, as Jinja does.
    frame: FrameType = eval(code, {**module_globals, _GET_FRAME: sys._getframe}, variables)
    return frame


def is_synthetic_frame(frame: FrameType) -> bool:
    return _GET_FRAME in frame.f_globals
