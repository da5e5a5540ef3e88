"""Run one workflow as an AutoGen conversation and as a LangGraph graph, and compare them.

The names in `__all__` are the public API. Every other module may change.
"""

from typing import TYPE_CHECKING

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.api import bench
    from twinrun.run import Run

__all__ = ["Run", "TwinrunError", "bench"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `twinrun --help` and workers start quickly.
    if name not in __all__:
        raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
    from twinrun import api

    return getattr(api, name)
