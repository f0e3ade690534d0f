"""Has the real driver load modules, and sets what it did beside what the rules predicted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelfit.catalog import error_codes
from kernelfit.compat.judge import prediction
from kernelfit.compat.select import NOT_FOUND
from kernelfit.device.child import Child, Stopped
from kernelfit.device.probe import START_SECONDS
from kernelfit.formats import fatbin, ptx
from kernelfit.formats.contents import FileContents, contents_of, ptx_text
from kernelfit.model.code import Artifact, Code, Kind, Loader, Module, Role
from kernelfit.model.errors import ToolError
from kernelfit.model.machine import Machine
from kernelfit.model.verdict import CudaError, Selection, Verdict

_OUT_OF_MEMORY = 2


@dataclass(frozen=True)
class Observation:
    outcome: str
    """`native`, `jit`, `fails`, `crash`, `hang` or `skipped`."""
    error: CudaError | None = None
    target: int | None = None
    """The architecture of the cubin or PTX that was taken, where the driver tells."""
    seconds: float = 0.0
    detail: str = ""
    """The compiler's log, how the process ended, or why the module was skipped."""


@dataclass(frozen=True)
class Trial:
    path: str
    offset: int
    codes: tuple[Code, ...]
    machine: Machine
    predicted: Selection
    observed: Observation

    @property
    def agrees(self) -> bool | None:
        """None where there was no prediction, or no trial."""
        predicted, observed = self.predicted, self.observed
        if observed.outcome in ("crash", "hang"):
            return False
        if observed.outcome == "skipped" or predicted.verdict is Verdict.UNKNOWN:
            return None
        if observed.outcome != predicted.verdict:
            return False
        if observed.error:
            expected = predicted.problem and predicted.problem.error
            return bool(expected and expected.code in (None, observed.error.code))
        return observed.target in (None, *(code.target.number for code in predicted.picked))


def _stored(contents: FileContents, module: Module) -> memoryview:
    if contents.lone:
        return contents.view.memory()
    size = fatbin.read_container(contents.view, module.offset).size
    return contents.view.sub(module.offset, size, "a fatbin").memory()


def _needs_link(contents: FileContents, module: Module, predicted: Selection) -> bool:
    """Code that only a device link can use. A library links what lies outside the standard sections itself."""
    if module.role is not Role.STRAY:
        return module.role is Role.RELOCATABLE
    picked = [image for image in module.images if image.code in predicted.picked]
    return any(map(contents.relocatable, picked or module.images[:1]))


def _observation(reply: Mapping[str, Any], module: Module) -> Observation:
    if "skipped" in reply:
        return Observation("skipped", detail=reply["skipped"])
    if reply["error"] == _OUT_OF_MEMORY:
        return Observation("skipped", detail="the GPU is out of memory")
    if reply["error"]:
        error = error_codes.lookup("optix" if module.loader is Loader.OPTIX else "driver", reply["error"])
        return Observation("fails", error, None, reply["seconds"], reply["log"].strip())
    virtual, real = reply.get("built_for") or (None, None)
    if reply["compiled"]:
        return Observation("jit", None, None if module.units else virtual, reply["seconds"])
    return Observation("native", None, real, reply["seconds"])


class Verifier:
    """One GPU. A child that crashes or hangs is replaced for the next module."""

    def __init__(
        self, machine: Machine, ordinal: int, env: Mapping[str, str], cache: str, seconds: float
    ) -> None:
        self._machine, self._ordinal, self._seconds = machine, ordinal, seconds
        # An empty cache shows when the driver compiles, and eager loading makes it do so at once.
        settings = {"CUDA_CACHE_PATH": cache, "CUDA_CACHE_DISABLE": "0", "CUDA_CACHE_MAXSIZE": str(1 << 31)}
        self._env = {**env, **settings, "CUDA_MODULE_LOADING": "EAGER", "OPTIX_CACHE_MAXSIZE": "0"}
        self._child: Child | None = None

    def _started(self) -> Child:
        if self._child is None:
            self._child = Child(self._env)
            try:
                code = self._child.ask(START_SECONDS, "use", ordinal=self._ordinal)["error"]
            except Stopped as stop:
                raise ToolError(f"the driver {stop} as it opened {self._machine.name}") from stop
            if code:
                error = error_codes.lookup("driver", code)
                raise ToolError(f"cannot open {self._machine.name}: {error.message} ({error.name})")
        return self._child

    def _observe(self, contents: FileContents, module: Module, has_kernels: bool) -> Observation:
        if module.units:
            # The error of a device link that fails was measured to depend on what the process had loaded before.
            self.close()
        parts = [_stored(contents, part) for part in (module, *module.units)]
        try:
            if module.loader is not Loader.OPTIX:
                reply = self._started().ask(self._seconds, "load", parts, link=module.role is Role.LINK)
                return _observation(
                    reply | {"error": NOT_FOUND} if has_kernels and reply.get("empty") else reply, module
                )
            name = ptx.launch_parameters(ptx_text(contents.view)) if module.codes[0].kind is Kind.PTX else ""
            return _observation(self._started().ask(self._seconds, "compile", parts, parameters=name), module)
        except Stopped as stop:
            self._child = None
            return Observation("hang" if stop.hung else "crash", detail=f"the driver {stop}")

    def trials(self, artifact: Artifact) -> Iterator[Trial]:
        for module in artifact.modules:
            contents, predicted = contents_of(artifact), prediction(artifact, module, self._machine)
            if predicted is None:
                continue
            if _needs_link(contents, module, predicted):
                observed = Observation("skipped", detail="it loads only after a device link")
            else:
                # A device link with nothing for the GPU loads as an empty module, and fails when a kernel is sought.
                symbols = artifact.symbols(module) if module.role is Role.LINK else None
                has_kernels = bool(module.units and predicted.problem) or bool(symbols and symbols.kernels)
                observed = self._observe(contents, module, has_kernels)
            yield Trial(artifact.path, module.offset, module.codes, self._machine, predicted, observed)

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child = None
