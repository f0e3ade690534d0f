"""Will this CUDA build run on those GPUs and drivers? If not, why, and what fixes it?"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kernelfit.api.baseline import Baseline as Baseline
    from kernelfit.api.build import LintReport as LintReport
    from kernelfit.api.build import PlanReport as PlanReport
    from kernelfit.api.build import cmake_dir as cmake_dir
    from kernelfit.api.build import lint as lint
    from kernelfit.api.build import plan as plan
    from kernelfit.api.check import CheckReport as CheckReport
    from kernelfit.api.check import MachineResult as MachineResult
    from kernelfit.api.check import check as check
    from kernelfit.api.device import IncompatibleError as IncompatibleError
    from kernelfit.api.device import VerifyReport as VerifyReport
    from kernelfit.api.device import probe as probe
    from kernelfit.api.device import require as require
    from kernelfit.api.device import verify as verify
    from kernelfit.api.diff import Diff as Diff
    from kernelfit.api.diff import diff as diff
    from kernelfit.api.explain import explain as explain
    from kernelfit.api.gpus import gpus as gpus
    from kernelfit.api.inspect import Inspection as Inspection
    from kernelfit.api.inspect import inspect as inspect
    from kernelfit.api.inspect import read as read
    from kernelfit.api.machines import machines as machines
    from kernelfit.api.rewrite import extract as extract
    from kernelfit.api.rewrite import pack as pack
    from kernelfit.api.rewrite import prune as prune
    from kernelfit.compat.judge import judge as judge
    from kernelfit.compat.select import select as select
    from kernelfit.device.probe import Probe as Probe
    from kernelfit.diagnosis.result import Explanation as Explanation
    from kernelfit.model.code import Artifact as Artifact
    from kernelfit.model.code import Image as Image
    from kernelfit.model.code import Kind as Kind
    from kernelfit.model.code import Module as Module
    from kernelfit.model.errors import InputError as InputError
    from kernelfit.model.errors import KernelfitError as KernelfitError
    from kernelfit.model.errors import LimitError as LimitError
    from kernelfit.model.errors import ToolError as ToolError
    from kernelfit.model.errors import UsageError as UsageError
    from kernelfit.model.machine import Machine as Machine
    from kernelfit.model.target import Target as Target
    from kernelfit.model.verdict import Cause as Cause
    from kernelfit.model.verdict import Judgement as Judgement
    from kernelfit.model.verdict import Selection as Selection
    from kernelfit.model.verdict import Verdict as Verdict
    from kernelfit.sources.scan import ScanOptions as ScanOptions

# Names are imported on first use, so that a command loads only what it needs.
_HOMES = {
    "api.baseline": "Baseline",
    "api.build": "LintReport PlanReport cmake_dir lint plan",
    "api.check": "CheckReport MachineResult check",
    "api.device": "IncompatibleError VerifyReport probe require verify",
    "api.diff": "Diff diff",
    "api.explain": "explain",
    "api.gpus": "gpus",
    "api.inspect": "Inspection inspect read",
    "api.machines": "machines",
    "api.rewrite": "extract pack prune",
    "compat.judge": "judge",
    "compat.select": "select",
    "device.probe": "Probe",
    "diagnosis.result": "Explanation",
    "model.code": "Artifact Image Kind Module",
    "model.errors": "InputError KernelfitError LimitError ToolError UsageError",
    "model.machine": "Machine",
    "model.target": "Target",
    "model.verdict": "Cause Judgement Selection Verdict",
    "sources.scan": "ScanOptions",
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}


def __dir__() -> list[str]:
    return sorted(_HOME_OF)


if not TYPE_CHECKING:
    __all__ = sorted(_HOME_OF)

    def __getattr__(name: str) -> object:
        if name not in _HOME_OF:
            raise AttributeError(f"module 'kernelfit' has no attribute {name!r}")
        return getattr(import_module(f"kernelfit.{_HOME_OF[name]}"), name)
