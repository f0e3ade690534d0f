"""Which CUDA runtime and run-time compilers a host file needs, or is."""

import re
from collections import Counter
from collections.abc import Iterator

from kernelfit.catalog.libraries import nvidia_library
from kernelfit.formats.host import Host
from kernelfit.formats.view import View
from kernelfit.model.code import Linkage, Runtime
from kernelfit.model.version import Version, api_version

_SHARED = re.compile(
    r"libcudart(?:[-.][0-9a-f]{8})?\.so\.(\d{1,2})(?:\.(\d))?|cudart(?:32|64)_(\d{2,3})\b", re.I
)
_STATIC_SIGN = b"CUDA driver version is insufficient for CUDA runtime version"
# cudaRuntimeGetVersion on x86-64: `mov dword [reg], version`, then `xor eax, eax` or `xor al, al`.
_STORE = re.compile(rb"\xc7[\x00-\x03\x06\x07](..)\x00\x00(?:[\x31\x33]\xc0|[\x30\x32]\xc0)", re.DOTALL)
_EDGE = 2 << 20
_JITLINK = re.compile(rb"__nvJitLink[A-Za-z]{1,40}_(\d{2})_(\d{1,2})\0")
_RELEASE = re.compile(rb"Cuda compilation tools, release (\d{1,2})\.(\d{1,2})")
_COMPILERS = {"nvrtc": "NVRTC", "nvjitlink": "nvJitLink"}


def shared_runtime(library: str) -> Version | None:
    """From 11 on, the name of the library gives only the major."""
    found = _SHARED.search(library)
    if not found:
        return None
    major, minor = int(found[1] or 0), int(found[2] or 0)
    if found[3]:
        number = int(found[3])
        major, minor = (number, 0) if 11 < number < 50 else divmod(number, 10)
    return (major,) if major >= 11 else (major, minor)


def _search_order(code: list[View]) -> Iterator[View]:
    """A static runtime is linked last or first, so the ends of a large section are tried before all of it."""
    for view in sorted(code, key=lambda view: -view.size):
        if view.size > 2 * _EDGE:
            yield view.sub(view.size - _EDGE, _EDGE, "code")
            yield view.sub(0, _EDGE, "code")
        yield view


def _static_version(code: list[View]) -> Version | None:
    for view in _search_order(code):
        stored = (int.from_bytes(found[1], "little") for found in _STORE.finditer(view.memory()))
        plausible = Counter(n for n in stored if 7000 <= n < 20000 and n % 10 == 0 and n % 1000 < 100)
        # The runtime stores it in two places, where a library's own version function has one.
        for number, count in plausible.most_common(1):
            if count > 1:
                return api_version(number)
    return None


def _constants(host: Host) -> Iterator[View]:
    return (view for name, view in host.data if name in (".rodata", ".rdata", ""))


def read_runtime(host: Host) -> Runtime | None:
    for library in host.needed:
        if version := shared_runtime(library):
            return Runtime(version, "shared")
    if host.linked and any(view.find(_STATIC_SIGN) >= 0 for view in _constants(host)):
        return Runtime(_static_version(host.code) if host.cpu == "x86_64" else None, "static")
    return None


def release_in(view: View) -> Version | None:
    """The version in the banner that NVIDIA's compilers print, and leave in what they make."""
    found = _RELEASE.search(view.memory())
    return (int(found[1]), int(found[2])) if found else None


def _compiler(host: Host, file_name: str) -> tuple[str, Version] | None:
    name = _COMPILERS.get(nvidia_library(host.soname or file_name) or "")
    if re.fullmatch(r"ptxas([-_]\w+)?(\.exe)?", file_name):
        name = "ptxas"
    if name and host.linked:
        for view in _constants(host):
            if version := release_in(view):
                return name, version
    return None


def read_linkage(host: Host, file_name: str) -> Linkage:
    jitlink = None
    if any(nvidia_library(library) == "nvjitlink" for library in host.needed):
        calls = _JITLINK.findall(host.imports.memory())
        jitlink = max(((int(major), int(minor)) for major, minor in calls), default=None)
    return Linkage(host.soname, host.needed, jitlink, _compiler(host, file_name))
