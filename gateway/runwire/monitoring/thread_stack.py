"""Reading the stack of a thread that is still running."""

import gc
import sys
import traceback
from types import FrameType


def stack_of(thread_id: int) -> list[tuple[FrameType, int]]:
    """Its calls, innermost first, each with its line."""
    # Python 3.11 may collect garbage while it makes a frame's object. A finalizer then lets the
    # other thread return from that call, and the object points at memory that has been reused.
    must_pause = sys.version_info < (3, 12) and gc.isenabled()
    if must_pause:
        gc.disable()
    try:
        innermost = sys._current_frames().get(thread_id)
        return list(traceback.walk_stack(innermost)) if innermost else []
    finally:
        if must_pause:
            gc.enable()
