"""Why CUDA would not start: the driver's install or age, or the libraries. Also the program's own faults."""

from collections.abc import Iterator
from functools import partial

from kernelfit.catalog import drivers, error_codes, toolkits
from kernelfit.compat import needs
from kernelfit.compat.preconditions import preconditions
from kernelfit.diagnosis.case import ASK_MACHINE, ASK_PROBE, Case, Reasoner, found, plain, sure_if
from kernelfit.diagnosis.result import Confidence, Diagnosis
from kernelfit.diagnosis.symptoms import Symptom
from kernelfit.formats.runtime import shared_runtime
from kernelfit.model.code import Artifact
from kernelfit.model.verdict import Cause
from kernelfit.model.version import dotted, parse_version

_CONTAINER = (
    "In a container, start it with the GPU: --gpus all (Docker, "
    "with NVIDIA's container toolkit) or --nv (Apptainer)."
)
_RELOAD = (
    "Reboot, or reload the kernel modules, so that module and libraries have one version; "
    "then pin the driver's packages."
)
_COMPAT = "Take the forward-compatibility package (a `compat` folder) off the library path."
_INSTALL = "On a host, install the driver and check that `nvidia-smi` lists the GPU."
_BROKEN = {
    "stub": (
        "The toolkit's stub libcuda, which is for linking only, was loaded in place of the driver's.",
        ["Take the `stubs` folder off LD_LIBRARY_PATH and the rpath."],
    ),
    "driver-mismatch": (
        "The driver's libraries and its loaded kernel module are of different versions.",
        [_RELOAD, f"In a container: {_COMPAT}"],
    ),
    "compat-unsupported": (
        "A libcuda newer than the kernel module was loaded, which only data-centre GPUs allow.",
        [_COMPAT, _RELOAD],
    ),
    "no-fabric": (
        "The GPUs wait for NVSwitch's fabric manager.",
        ["Start nvidia-fabricmanager, in the same version as the driver."],
    ),
    "no-driver": ("The process cannot reach an NVIDIA driver.", [_CONTAINER, _INSTALL]),
    "no-optix": (
        "The driver's OptiX library, libnvoptix.so.1, is missing or incomplete.",
        [
            "In a container, add `graphics` to NVIDIA_DRIVER_CAPABILITIES.",
            "On a host, install the driver's graphics libraries too.",
        ],
    ),
}
_SANITIZER = "Run it with CUDA_LAUNCH_BLOCKING=1, or under compute-sanitizer, to find the kernel."
_FAULT_FIXES = {
    2: "Use less memory, or free the GPU of other processes.",
    101: "Ask for a GPU that CUDA_VISIBLE_DEVICES shows.",
    214: "Have the GPU's memory checked.",
}


def broken(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    reason, fixes = _BROKEN[symptom.kind]
    yield found(Cause.DRIVER_BROKEN, sure_if(not symptom.warning), reason, [symptom], fixes, ASK_PROBE)


def _runtime_newer(case: Case, symptom: Symptom, confidence: Confidence) -> Diagnosis:
    stated = [parse_version(value) for value in symptom.values if "." in value]
    version = max(stated or case.toolkit.values, default=None)
    need = version and (
        needs.cuda(version)
        if stated or symptom.values == ("36",)
        else needs.runtime(version, case.platform.os)
    )
    if need and case.meets(need):
        version = need = None
    subject = f"CUDA {dotted(version)}" if version else "The build's CUDA"
    reason = f"{subject} is newer than {case.platform.label} serves."
    evidence = [symptom, *case.toolkit.lines * (not stated), *case.driver_lines]
    ask = "the version of the runtime: run `kernelfit inspect FILE`" if case.machine.driver else ASK_MACHINE
    return found(
        Cause.RUNTIME_NEWER,
        confidence,
        reason,
        evidence,
        [case.newer_driver(need or None), case.older_build()],
        ask,
    )


def driver_too_old(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    yield _runtime_newer(case, symptom, sure_if(symptom.kind == "driver-too-old"))


def insufficient_driver(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    """The runtime says the same of a driver that is too old and of none at all."""
    versions = [
        artifact.runtime.version
        for artifact in case.artifacts
        if artifact.runtime and artifact.runtime.version
    ]
    served = [
        case.meets(needs.runtime(version, case.platform.os)) for version in versions or case.toolkit.values
    ]
    absent = case.facts.hints.get("no-smi") or next(iter(case.facts.seen("no-driver", "stub")), None)
    if False in served:
        yield _runtime_newer(case, symptom, sure_if(case.driver_sure and not any(served) and not absent))
        return
    suits = bool(served) and all(served)
    reason = (
        "The runtime found no usable libcuda"
        + f": {case.platform.label} itself is new enough for it." * suits
        + "." * (not suits)
    )
    evidence = [symptom, absent, *case.driver_lines, *case.toolkit.lines]
    yield found(
        Cause.DRIVER_BROKEN,
        Confidence.LIKELY if suits or absent else Confidence.POSSIBLE,
        reason,
        evidence,
        [_CONTAINER, _INSTALL],
        ASK_PROBE,
    )
    if not suits and not absent:
        yield _runtime_newer(case, symptom, Confidence.LIKELY)


def no_device(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    for machine in case.machines:
        for problem in preconditions(Artifact("", "predicted"), machine).problems:
            last = drivers.last_for(machine.cc)
            dropped = (
                last
                and problem.cause is Cause.DRIVER_DROPPED_GPU
                and f"Install a driver of branch {last.first}."
            )
            fix = dropped or case.newer_driver(needs.gpu(machine.cc))
            evidence = [symptom, *case.gpu_lines, *case.driver_lines]
            yield found(
                problem.cause,
                sure_if(case.gpu_sure and case.driver_sure),
                problem.reason,
                evidence,
                [fix],
                ASK_PROBE,
            )
    if "CUDA_VISIBLE_DEVICES" in dict(case.machine.env):
        reason = "CUDA_VISIBLE_DEVICES hides every GPU."
        yield found(
            Cause.NOT_COMPATIBILITY,
            Confidence.LIKELY,
            reason,
            [symptom, *case.facts.env.lines],
            ["Unset it, or ask the scheduler for a GPU."],
            ASK_PROBE,
        )
    else:
        yield from no_start(case, symptom)


def no_start(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    reason = "The driver did not give this process a GPU."
    fixes = [
        "Check that the job was given a GPU.",
        _CONTAINER,
        "After a suspend or a driver update, reload nvidia_uvm or reboot.",
    ]
    yield found(Cause.DRIVER_BROKEN, Confidence.POSSIBLE, reason, [symptom], fixes, ASK_PROBE)


def no_jit_compiler(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    if lto := case.facts.hints.get("lto"):
        reason = (
            "With no cubin or PTX for the GPU, the driver tried LTO-IR from before CUDA 12, "
            "which it cannot compile."
        )
        yield found(Cause.LTO_FLAGS, Confidence.LIKELY, reason, [symptom, lto], case.for_gpu(), ASK_PROBE)
    reason = "The driver's libnvidia-ptxjitcompiler is missing, or of another version than libcuda."
    yield found(
        Cause.DRIVER_BROKEN,
        Confidence.POSSIBLE if lto else Confidence.LIKELY,
        reason,
        [symptom],
        [_CONTAINER, _RELOAD],
        ASK_PROBE,
    )


def no_library(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    name = symptom.values[0].rstrip(".")
    if "nvinfer" in name.lower() and symptom.warning:
        return
    version = shared_runtime(name)
    origin = (
        f"the CUDA {dotted(version)} runtime"
        if version and toolkits.matching(version)
        else "that version of the library"
    )
    reason = (
        f"The program needs {name}, which is not on the library path. Another version cannot stand in for it."
    )
    fixes = [
        f"Install {origin} beside the others, and put its folder on the library path.",
        "Or use a build made for the CUDA that is installed.",
    ]
    ask = "whether the program needs it: run `ldd` on the library that fails"
    yield found(Cause.LIBRARIES, sure_if(not symptom.warning), reason, [symptom], fixes, ask)


def program_fault(case: Case, symptom: Symptom) -> Iterator[Diagnosis]:
    code = int(symptom.values[0]) if symptom.values[0].isdigit() else 2
    reason = (
        f'"{error_codes.lookup("runtime", code).message}" comes from what the program did. Another driver, '
        "toolkit or target will not mend it."
    )
    yield found(
        Cause.NOT_COMPATIBILITY, Confidence.CERTAIN, reason, [symptom], [_FAULT_FIXES.get(code, _SANITIZER)]
    )


REASONERS: dict[str, Reasoner] = {
    **dict.fromkeys(_BROKEN, broken),
    "driver-too-old": driver_too_old,
    "driver-symbol": driver_too_old,
    "insufficient-driver": insufficient_driver,
    "no-device": no_device,
    "no-start": no_start,
    "no-jit-compiler": no_jit_compiler,
    "no-library": no_library,
    "library-mismatch": partial(
        plain,
        Cause.LIBRARIES,
        "Two parts of the CUDA stack are of versions that do not go together.",
        [
            "Install the version that the message asks for, or a build made for the one that you have.",
            "Look for another toolkit on LD_LIBRARY_PATH or PATH that hides the right one; "
            "`kernelfit check ENV` finds clashes.",
        ],
    ),
    "cpu-build": partial(
        plain,
        Cause.LIBRARIES,
        "The installed build is for the CPU alone.",
        ["Install the package's CUDA build."],
    ),
    "program-fault": program_fault,
}
