"""Run one workflow as an AutoGen conversation and as a LangGraph graph, and compare them.

The names in `__all__` are the public API. Every other module may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.api import bench
    from twinrun.decisions.writing import write_adr
    from twinrun.gate.comparison import Comparison, compare, write_baseline
    from twinrun.run import Run
    from twinrun.sweeps.sweep import Sweep, sweep

__all__ = [
    "Comparison",
    "Run",
    "Sweep",
    "TwinrunError",
    "bench",
    "compare",
    "sweep",
    "write_adr",
    "write_baseline",
]
_HOMES = {
    "api": ("bench",),
    "decisions.writing": ("write_adr",),
    "gate.comparison": ("Comparison", "compare", "write_baseline"),
    "run": ("Run",),
    "sweeps.sweep": ("Sweep", "sweep"),
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `twinrun --help`, pytest and workers start quickly.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"twinrun.{module}"), name)
    raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
