"""This machine, as its driver describes it."""

import os
import platform
import re
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelfit.catalog import error_codes, gpus
from kernelfit.compat.platform import DISABLE_JIT, FORCE_JIT
from kernelfit.compat.preconditions import COMPAT_UNSUPPORTED, DRIVER_MISMATCH, NO_DEVICE
from kernelfit.device.child import Child, Stopped
from kernelfit.fleet import settings
from kernelfit.fleet.entry import machines_of
from kernelfit.formats.smi import KERNEL_MODULE
from kernelfit.model.errors import ToolError, UsageError
from kernelfit.model.machine import Machine
from kernelfit.model.target import cc_text
from kernelfit.model.version import Version, api_version, dotted

START_SECONDS = 120
"""A cold start of a machine with many GPUs can take most of a minute."""

_STUB, _NVML_MISMATCH = 34, 18
_CONTAINER_SIGNS = (".dockerenv", "run/.containerenv", ".singularity.d", "var/run/secrets/kubernetes.io")
_GIVE_GPU = "start it with --gpus all (Docker), --nv (Apptainer) or an nvidia.com/gpu limit (Kubernetes)"


@dataclass(frozen=True)
class Probe:
    host: str
    gpus: tuple[Machine, ...] = ()
    """The GPUs that this process may use, in the driver's order."""
    libcuda: str | None = None
    cuda: Version = ()
    kernel_module: str | None = None
    optix: Version = ()
    """The newest OptiX SDK that the driver serves."""
    problem: str | None = None
    """Why there is no GPU, in one line."""
    broken: bool = False
    """The problem is a fault of the install, and not just the lack of a driver."""

    @property
    def machines(self) -> list[Machine]:
        return list(dict.fromkeys(self.gpus))

    def working(self) -> "Probe":
        if self.problem:
            raise ToolError(self.problem)
        return self


def _kernel_module(root: Path) -> str | None:
    with suppress(OSError):
        if found := KERNEL_MODULE.search((root / "proc/driver/nvidia/version").read_text(errors="replace")):
            return found[1]
    return None


def _library_version(path: str) -> str | None:
    found = re.search(r"libcuda\.so\.(\d{3}\.[\d.]+)$", path)
    return found and found[1]


def _in_container(root: Path) -> bool:
    return any((root / name).exists() for name in _CONTAINER_SIGNS)


def _without_library(found: Probe, root: Path) -> Probe:
    contained = _in_container(root)
    if not found.kernel_module and not (root / "dev/nvidiactl").exists():
        hint = f"; if this container's host has one, {_GIVE_GPU}" * contained
        return replace(found, problem=f"no NVIDIA driver: its CUDA library was not found{hint}")
    if contained:
        return replace(
            found,
            problem=f"the host has a driver, but this container lacks the GPU: {_GIVE_GPU}",
            broken=True,
        )
    problem = (
        "the kernel module is loaded, but libcuda.so.1 is not on the library path: "
        "install the driver's libraries"
    )
    return replace(found, problem=problem, broken=True)


def _fault(facts: Mapping[str, Any], found: Probe, env: Mapping[str, str], root: Path) -> str:
    code, path = facts["error"] or NO_DEVICE, facts["libcuda"]
    library, module = _library_version(path), found.kernel_module
    if code == _STUB or "stubs" in Path(path).parts:
        return f"{path} is the toolkit's stub, for linking only: take its folder off LD_LIBRARY_PATH"
    if code == COMPAT_UNSUPPORTED:
        return (
            f"{path} is a forward-compatibility package, which this GPU cannot use: "
            "take it off the library path"
        )
    if (
        code == DRIVER_MISMATCH
        or facts.get("nvml_error") == _NVML_MISMATCH
        or (library and module and library != module)
    ):
        cure = "take it off the library path" if "compat" in path else "reboot, or install the driver again"
        return f"{path} does not match the kernel module{f' ({module})' * bool(module)}: {cure}"
    if code != NO_DEVICE:
        error = error_codes.lookup("driver", code)
        return f"the driver does not start: {error.message or 'unknown error'} ({error.name})"
    if "CUDA_VISIBLE_DEVICES" in env:
        return f"the driver shows no GPU, with CUDA_VISIBLE_DEVICES={env['CUDA_VISIBLE_DEVICES']!r}"
    if _in_container(root):
        return f"this container has the driver's library, but no GPU: {_GIVE_GPU}"
    return "the driver sees no GPU" + ": its kernel module is not loaded" * (
        not module and os.name == "posix"
    )


def _machine(
    gpu: Mapping[str, Any], facts: Mapping[str, Any], found: Probe, env: Mapping[str, str]
) -> Machine:
    library, number = _library_version(facts["libcuda"]), facts.get("nvml_driver") or found.kernel_module
    # A Jetson's driver number says nothing of its CUDA version.
    number = None if gpu["cc"] in gpus.jetson_ccs() else number or library
    cpu = ""
    with suppress(UsageError):
        cpu = settings.parse_cpu(platform.machine())
    entry = {
        "name": found.host,
        "gpu": gpu["name"],
        "cc": cc_text(gpu["cc"]),
        "driver": number or f"cuda{dotted(found.cuda)}",
        "os": "windows" if os.name == "nt" else "linux",
        "host_cpu": cpu,
        "compat": dotted(found.cuda) if number and library and int(library[:3]) > int(number[:3]) else "",
        "env": {name: env[name] for name in FORCE_JIT + DISABLE_JIT if name in env},
    }
    return machines_of(entry)[0]


def interpret(facts: Mapping[str, Any], env: Mapping[str, str], root: Path = Path("/")) -> Probe:
    """`facts` are the worker's replies."""
    found = Probe(
        platform.node(),
        libcuda=facts.get("libcuda"),
        cuda=api_version(facts["api"]) if facts.get("api") else (),
        kernel_module=_kernel_module(root),
        optix=max(map(tuple, facts.get("optix", ())), default=()),
    )
    if not found.libcuda:
        return _without_library(found, root)
    if not facts["gpus"]:
        return replace(found, problem=_fault(facts, found, env, root), broken=True)
    return replace(found, gpus=tuple(_machine(gpu, facts, found, env) for gpu in facts["gpus"]))


def probe(env: Mapping[str, str] | None = None) -> Probe:
    """Ask the driver, in a child process, so that the caller's own CUDA state is left alone."""
    env = os.environ if env is None else env
    with closing(Child(env)) as child:
        try:
            facts = child.ask(START_SECONDS, "cuda")
        except Stopped as stop:
            return Probe(platform.node(), problem=f"the driver {stop} as it started", broken=True)
        with suppress(Stopped):
            for library in ("nvml", "optix") if facts else ():
                facts |= child.ask(START_SECONDS, library)
    return interpret(facts, env)
