"""Runs model-written code."""

from twinrun.sandbox.backends import Sandbox, choose_sandbox
from twinrun.sandbox.job import Execution, Job, RunCode

__all__ = ["Execution", "Job", "RunCode", "Sandbox", "choose_sandbox"]
