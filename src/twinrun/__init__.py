"""Run one workflow as an AutoGen conversation and as a LangGraph graph, and compare them.

The names in `__all__` are the public API. Every other module may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from twinrun.errors import TwinrunError

if TYPE_CHECKING:
    from twinrun.api import bench
    from twinrun.clients import ask, async_openai_client, openai_client
    from twinrun.conversational.adapter import autogen_config, record_chat
    from twinrun.custom.loading import load_scenario
    from twinrun.decisions.writing import write_adr
    from twinrun.forecast import dry_run
    from twinrun.gate.comparison import Comparison, compare, write_baseline
    from twinrun.graph.driver import run_graph
    from twinrun.merging import merge
    from twinrun.run import Run
    from twinrun.sandbox import Job, RunCode
    from twinrun.scenarios.base import Case, Input, Scenario
    from twinrun.scenarios.origin import Origin
    from twinrun.stressing.running import Stress, stress
    from twinrun.sweeps.sweep import Sweep, sweep
    from twinrun.traces import export_traces
    from twinrun.trial import Trial

# fmt: off
__all__ = [
    "Case", "Comparison", "Input", "Job", "Origin", "Run", "RunCode", "Scenario", "Stress", "Sweep",
    "Trial", "TwinrunError", "ask", "async_openai_client", "autogen_config", "bench", "compare",
    "dry_run", "export_traces", "load_scenario", "merge", "openai_client", "record_chat",
    "run_graph", "stress", "sweep", "write_adr", "write_baseline",
]
# fmt: on
_HOMES = {
    "api": ("bench",),
    "clients": ("ask", "async_openai_client", "openai_client"),
    "conversational.adapter": ("autogen_config", "record_chat"),
    "custom.loading": ("load_scenario",),
    "decisions.writing": ("write_adr",),
    "gate.comparison": ("Comparison", "compare", "write_baseline"),
    "graph.driver": ("run_graph",),
    "forecast": ("dry_run",),
    "merging": ("merge",),
    "run": ("Run",),
    "sandbox": ("Job", "RunCode"),
    "scenarios.base": ("Case", "Input", "Scenario"),
    "scenarios.origin": ("Origin",),
    "stressing.running": ("Stress", "stress"),
    "traces": ("export_traces",),
    "sweeps.sweep": ("Sweep", "sweep"),
    "trial": ("Trial",),
}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `twinrun --help`, pytest and workers start quickly.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"twinrun.{module}"), name)
    raise AttributeError(f"module 'twinrun' has no attribute {name!r}")
