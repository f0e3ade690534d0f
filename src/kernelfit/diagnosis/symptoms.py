"""The many wordings of each error. A symptom says what was seen; the causes are reasoned out elsewhere."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from kernelfit.catalog import error_codes
from kernelfit.catalog.libraries import NAMES
from kernelfit.diagnosis.log import Line
from kernelfit.model.verdict import CudaError

_WARNED = re.compile(r"(?i)dso_loader|warning|\bW(?:\d{4})? ")


@dataclass(frozen=True)
class Symptom(Line):
    kind: str
    values: tuple[str, ...]

    @property
    def warning(self) -> bool:
        """Programs print these and go on, so they explain nothing where a log has a real error too."""
        optional = self.kind in ("no-library", "no-driver") and bool(_WARNED.search(self.text))
        return optional or self.kind in ("will-jit", "link-arch")


# The runtime and the driver have shared their numbers since CUDA 10.1.
KIND_OF_CODE = {
    **dict.fromkeys((2, 9, 101, 214, 701, 702, 710, 700, 716, 719), "program-fault"),
    **dict.fromkeys((3, 46, 999), "no-start"),
    **dict.fromkeys((98, 209), "no-image"),
    **dict.fromkeys((200, 300), "invalid-image"),
    **dict.fromkeys((13, 500), "no-symbol"),
    **dict.fromkeys((7804, 7805), "no-optix"),
    34: "stub",
    35: "insufficient-driver",
    36: "driver-too-old",
    100: "no-device",
    218: "invalid-ptx",
    221: "no-jit-compiler",
    222: "ptx-version",
    223: "jit-disabled",
    802: "no-fabric",
    803: "driver-mismatch",
    804: "compat-unsupported",
    7001: "optix-value",
    7200: "optix-input",
    7801: "optix-abi",
    7802: "library-mismatch",
}
# Other programs print short messages too, so those count only after the API's name.
_DISTINCT = re.compile(
    r"CUDA|PTX|ABI|kernel image|device[ -](function|symbol|side|ordinal)|named symbol|forward comp"
    r"|not yet init"
    r"|illegal mem|launch"
)
_OLD_NUMBERS = {38: 100, 47: 200, 48: 209, 78: 218}
_Q = r"\W{0,3}"
"""A quote mark of any kind."""
_TARGET = r"((?:sm|compute|lto)_\d*[af]?|native|all-major|all)"
_LIBRARY = rf"((?:lib)?(?:{NAMES})[\w.-]*\.(?:so[.\d]*|dll))"

WORDINGS = {
    "no-image": [
        r"no binary for gpu",
        r"no device code compatible with cuda arch",
        r"cu(?:blas|dnn|sparse|solver|rand)_status_arch_mismatch",
        r"is for sm\d+-sm\d+, but was built for sm\d+",
    ],
    "torch-lacks-gpu": [r"is not compatible with the current pytorch install"],
    "gpu-too-old": [
        r"no longer supports this gpu because it is too old",
        r"the minimum required cuda capability is",
    ],
    "will-jit": [r"was not built with cuda kernel binaries compatible with"],
    "target-above-gpu": [r"sm version specified by \.target is higher than default sm version"],
    "isa-version": [
        r"(?:fatal|error)\s*: unsupported \.version (\d{1,2}\.\d); current version is \W{0,3}(\d{1,2}\.\d)"
    ],
    "driver-too-old": [
        r"nvidia driver on your system is too old",
        r"unsatisfied condition: cuda>=\s?(\d{1,2}\.\d)",
        r"this container was built for nvidia driver release",
    ],
    "driver-symbol": [r"undefined symbol: (?-i:cu[A-Z]\w+)"],
    "driver-mismatch": [
        r"driver/library version mismatch",
        r"does not match dso version",
        r"nvrm: api mismatch",
        r"nvml_error_lib_rm_version_mismatch",
    ],
    "no-driver": [
        r"(?:libcuda|libnvidia-ml)\.so(?:\.1)?: cannot open shared object",
        r"nvidia-smi has failed because",
        r"found no nvidia driver on your system",
        r"the nvidia driver was not detected",
        r"could not select device driver .{0,20}with capabilities",
        r"nvidia-container-cli: initialization error",
        r"failed to initialize nvml: (?:unknown error|gpu access blocked|driver not loaded)",
        r"cuda driver library cannot be found|libcuda\.so cannot (?:be )?found",
    ],
    "no-device": [r"no cuda gpus are available", r"^\W*no devices were found"],
    "no-start": [r"cuda unknown error", r"cuda driver initialization failed"],
    "no-optix": [r"libnvoptix\.so\.1: cannot open shared object"],
    "no-library": [
        rf"{_LIBRARY}{_Q}(?:: cannot open shared object|(?: is| was)? not found| => not found"
        r"| could not be found)",
        r"(?:could not (?:load|locate|find)|failed to (?:open|load)|unable to load any of)(?: dynamic)?"
        rf"(?: library)? {_Q}{_LIBRARY}",
    ],
    "library-mismatch": [
        r"loaded runtime cudnn library: [\d.]+ but source was compiled with",
        r"cudnn version incompatibility|cudnn_status_(?:sublibrary_)?version_mismatch",
        r"mismatches the version that was used to compile",
        r"(?:were|was) compiled with different cuda (?:major )?versions",
        r"does not match the version (?:torch was compiled with|used to compile pytorch)",
        r"nvjitlink\S* is too old",
        rf"undefined symbol: (?:__nvjitlink\w+|\w+, version lib(?:{NAMES})|(?-i:(?:cuda|nccl|cublas"
        r"|cudnn|cupti)[A-Z]))",
        rf"version \W{{0,3}}lib(?:{NAMES})\S* not (?:found|defined)",
        r"but jax was built against version|outdated \w+ installation found",
        r"nvlink fatal\s*: .{0,200}newer than toolkit",
        r"cuda compiler and cuda toolkit headers are incompatible",
        r"elflink linker library load error",
    ],
    "cpu-build": [r"torch not compiled with cuda enabled", r"a cuda-enabled jaxlib is not installed"],
    "unknown-target": [
        rf"unsupported (?:cuda )?gpu architecture:? {_Q}{_TARGET}",
        rf"value {_Q}{_TARGET}{_Q} is not defined for option {_Q}(?:gpu-|arch)",
        rf"{_TARGET}{_Q} is not in {_Q}keyword=value",
        r"unknown cuda arch \((\d{1,2}\.\d[af]?)(?:\+ptx)?\)",
        r"ptxas does not support cc (\d{1,2}\.\d)",
        r"unknown arch name \W{0,3}(sm_\d+[af]?)",
    ],
    "jit-target": [
        r"invalid value for --gpu-architecture",
        r"nvjitlink_error_(?:unrecognized|unsupported)_arch"
        r"|nvvm : error: -arch=compute_\d+ is an unsupported option",
        r"ptxas too old\. falling back",
        r"gpu compute capability [\d.]+ is not supported",
    ],
    "needs-target": [
        rf"{_Q}requires \.target sm_(\d+) or higher",
        r"only supported for sm_(\d+) and up",
        r"only allowed on the compute_(\d+) architecture or above",
    ],
    "needs-gpu": [
        r"only supported on gpus with compute capability of at least (\d{1,2}\.\d)",
        r"minimum capability: (\d{2,3})\. current capability",
        r"only supports devices of cuda capability >= (\d{1,2}\.\d)",
        r"only supports (ampere|ada|hopper|turing) gpus or newer",
        r"type fp8\w+ not supported in this architecture|fp8\w+ data type is not supported on cuda arch",
    ],
    "intrinsic": [
        rf"overloaded function {_Q}(atomicadd){_Q} matches",
        rf"identifier {_Q}(__ldg|__shfl\w*|__dp[24]a\w*|__nanosleep|__match_a\w+|__reduce_\w+_sync"
        r"|__h(?:add|sub|mul|fma"
        rf"|div)2?|atomic\w+_(?:block|system)){_Q} is undefined",
    ],
    "instruction": [
        rf"(?:instruction|feature|modifier) {_Q}([\w./: ]{{1,80}}){_Q} not supported on \.target {_Q}"
        r"(sm_\d+[af]?)"
    ],
    "retired-instruction": [r"not supported on \.target sm_(\d+) and higher"],
    "needs-isa": [r"requires ptx isa \.version (\d{1,2}\.\d) or later"],
    "unknown-option": [rf"unknown option {_Q}-(dlto|compress-mode|concat)\b"],
    "library-failure": [
        r"cu(?:blas|dnn|sparse|solver)_status_"
        r"(?:execution_failed|not_initialized|internal_error|mapping_error)"
    ],
    "device-twice": [r"nvlink(?:\.exe)? error\s*: multiple definition of"],
    "needs-suffix": [r"arch conditional mma instruction used without targeting"],
    "lto-flags": [
        rf"-dlto{_Q} conflicts with {_Q}-(?:gencode|code)",
        rf"link target of {_Q}(\w+_\d+[af]?){_Q} is virtual target",
        r"is virtual target that is not jit-able",
        r"lto objects found, use -dlto",
    ],
    "lto-not-asked": [r"lto-ir input cannot be used without lto enabled|error_lto_not_enabled"],
    "host-lto": [rf"symbol {_Q}fatbindata{_Q} is already defined"],
    "lto-above-target": [r"ltoir arch newer than target arch"],
    "no-device-link": [
        r"(?:undefined (?:reference to|symbol:?)"
        r"|unresolved external symbol) \W{0,3}_*cudaregisterlinkedbinary",
    ],
    "no-rdc": [r"unresolved extern function", r"requires separate compilation mode"],
    "device-undefined": [r"nvlink(?:\.exe)? error\s*: undefined reference to"],
    "link-arch": [rf"sm arch \({_Q}(sm_\d+[af]?){_Q}\) not found in"],
    "bad-flags": [
        r"incompatible code generation requested",
        r"cuda_architectures is empty for target",
        r"cuda_architectures must be (?:non-empty|valid)",
        rf"cuda_architectures is set to {_Q}native{_Q}, but no",
        r"is not allowed when compiling for multiple gpu architectures",
    ],
    "host-compiler": [r"unsupported (?:gnu|clang|microsoft visual studio) version"],
    "optix-target": [r"maximum feasible for current context: (sm_\d+[af]?), found: (sm_\d+[af]?)"],
    "optix-refusal": [
        r"compile error: no functions with semantic|fatal\s*: parsing error near|failed to parse input ptx"
    ],
    "program-fault": [
        r"cuda (out of memory)|resource_?exhausted.{0,20}(out of memory)|(out of memory) allocating",
        r"cuda\w* failed: (out of memory)|(cublas_status_alloc_failed)|(oom) when allocating tensor",
    ],
    "other": [
        r"\bcuda (?:runtime |driver )?(?:error|failure)\b[: (]+[\w'\"]",
        r"\b(?-i:(?:CUDA|OPTIX|NVRTC|NVJITLINK)_ERROR_[A-Z]|cudaError[A-Z]|CU[A-Z]+_STATUS_[^S])",
        r"\b(?:nvcc|ptxas|nvlink|fatbinary) (?:.*; )?(?:fatal|error)\b",
    ],
}


def _key(text: str) -> str:
    return re.sub(r"\W", "", text.lower())


@cache
def _errors() -> list[CudaError]:
    errors = [*error_codes.current().values(), *(old for old in error_codes.former() if old.api == "optix")]
    return [error for error in errors if error.code in KIND_OF_CODE]


def code_of(spelling: str) -> int:
    """The error that a group of `api_wordings` has matched."""
    if spelling.isdecimal():
        return _OLD_NUMBERS.get(int(spelling), int(spelling))
    return next(
        error.code or 0 for error in _errors() if _key(spelling) in (_key(error.name), _key(error.message))
    )


def _either(texts: Iterable[object]) -> str:
    spelled = (re.sub(r"[.()/]", r"\\\g<0>", str(text).rstrip(".")) for text in texts)
    return rf"({'|'.join(dict.fromkeys(spelled))})\b"


def api_wordings() -> Iterator[str]:
    """Patterns for the name, the text or the number of an error, which is their one group."""
    distinct = [e for e in _errors() if _DISTINCT.search(e.message) or len(e.message) > 30]
    # One pattern an error, so that a flood of one does not hide another.
    for code in KIND_OF_CODE:
        names = [error.name for error in _errors() if error.code == code]
        yield _either([*names, *(error.message for error in distinct if error.code == code)])
    callers = {
        "cuda": r"\b(?:cuda|(?-i:[cC]u[A-Z]))\w*(?:\(\))?(?: \w+){0,2} ?",
        # OptiX's numbers are its own, so its name may be lines away.
        "optix": r"(?:optix[\w() ]{0,40}|failed with )",
    }
    for api, caller in callers.items():
        own = [error for error in _errors() if (error.api == "optix") == (api == "optix")]
        short = _either(error.message for error in own if error.message and error not in distinct)
        codes = [error.code for error in own if (error.code or 0) > 30]
        numbers = _either([*codes, *_OLD_NUMBERS] if api == "cuda" else codes)
        yield rf"{api}[ \w]{{0,24}}(?:error|fail\w*)\W+(?:\d+\W+)?{short}"
        said = r"(?:error|returned|failure|code|status|result)\W{1,3}(?:code\W{1,3})?"
        yield rf"{caller}{said}{numbers}(?:$|[^\w.]|\.\D|\.$)|\[{numbers}\] call to cu"
