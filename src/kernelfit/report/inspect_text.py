"""`inspect` and `gpus` for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from kernelfit.api.gpus import GpuInfo
from kernelfit.api.inspect import FileInfo, Inspection
from kernelfit.model.target import cc_text, listed
from kernelfit.model.version import dotted
from kernelfit.report.page import Page, Part, driver_range, plural, size, some

_LTO = {
    "full": "yes, the device link was optimised",
    "partial": "in part: the link was optimised, but some objects have no LTO-IR",
    "skipped": "no: it takes LTO-IR in the objects and -dlto at the link, and only one of them was there",
    "ready": "LTO-IR is there, for a later link",
    "none": "no",
}
_LISTED = 10


def _facts(file: FileInfo) -> Iterator[tuple[str, str]]:
    artifact, runtime = file.artifact, file.artifact.runtime
    if runtime:
        yield (
            "runtime",
            f"CUDA {dotted(runtime.version) if runtime.version else 'of unknown version'} "
            f"({runtime.linkage})",
        )
    yield "toolkit", ", ".join(map(dotted, file.toolkits))
    yield "PTX ISA", ", ".join(map(dotted, file.ptx_isa))
    yield "LTO", _LTO[file.lto.state]
    yield "also at", some(file.aliases, 3)
    yield from (("note", note) for note in artifact.notes)


def _file(page: Page, file: FileInfo) -> None:
    artifact = file.artifact
    host = " ".join(filter(None, (artifact.format, artifact.os, artifact.cpu)))
    if not file.images:
        page.line((file.path, "bold"), f": {host}, no-device-code")
        return
    count = plural(sum(tally.images for tally in file.images), "image")
    page.line(
        (file.path, "bold"),
        f": {host}, {count}" + f" in {plural(file.containers, 'container')}" * bool(file.containers),
    )
    rows: list[tuple[Part, ...]] = [("kind", "target", "count", "stored", "unpacked")]
    for tally in file.images:
        sizes = (size(tally.stored), size(tally.unpacked)) if tally.stored else ("", "")
        rows.append((str(tally.kind), str(tally.target), f"{tally.images:,}", *sizes))
    page.table(rows, indent=2, right=(2, 3, 4))
    for label, text in _facts(file):
        page.field(label, text)
    if (functions := file.lto.out_of_line) is not None:
        page.line(f"  {plural(len(functions), 'device function')} stayed out of line" + ":" * bool(functions))
        shown = functions if file.kernels is not None else functions[:_LISTED]
        for function in shown:
            page.line(f"    {function.name}  [{listed(function.targets)}]")
        if len(shown) < len(functions):
            page.line("    and more; --kernels lists all")
    for module in file.modules or ():
        place = " ".join(filter(None, (module.section, module.name)))
        page.line(f"  {module.role} module at {module.offset:#x}, for the {module.loader} API  {place}")
        for image in module.images:
            code = image.code
            traits = [
                f"version {dotted(code.version)}" if code.version else "",
                size(image.size),
                str(code.compression),
            ]
            page.line(f"    {code}  ", ", ".join(filter(None, traits)), ", concatenated" * code.concatenated)
    if file.kernels is not None:
        page.line(f"  {plural(len(file.kernels), 'kernel')}" + ":" * bool(file.kernels))
        targets = {
            kernel.images: listed(kernel.targets) for kernel in {k.images: k for k in file.kernels}.values()
        }
        for kernel in file.kernels:
            page.line(f"    {kernel.name}  [{targets[kernel.images]}]")


def render(inspection: Inspection) -> str:
    page = Page()
    for file in inspection.files:
        page.gap()
        _file(page, file)
    if not inspection.files and not inspection.errors:
        page.line("no-device-code in any file")
    return str(page)


def _support(info: GpuInfo) -> tuple[str, str]:
    toolkits = dotted(info.oldest_toolkit) + (
        f" to {dotted(info.newest_toolkit)}" if info.newest_toolkit else " or newer"
    )
    return driver_range(info.oldest_driver, info.newest_driver) or "JetPack's", toolkits


def render_gpus(found: Sequence[GpuInfo], summary: bool) -> str:
    rows: list[tuple[Part, ...]] = [("GPU", "cc", "generation", "class", "drivers", "toolkits")]
    if summary:
        for _, alike in groupby(sorted(found, key=lambda info: info.gpu.cc), lambda info: info.gpu.cc):
            infos = sorted(alike, key=lambda info: (not info.gpu.aliases, info.gpu.market != "datacenter"))
            gpu, names = infos[0].gpu, [min((i.gpu.name, *i.gpu.aliases), key=len) for i in infos]
            rows.append((some(names, 2), cc_text(gpu.cc), gpu.generation, "", *_support(infos[0])))
    else:
        rows += [(i.gpu.name, cc_text(i.gpu.cc), i.gpu.generation, i.gpu.market, *_support(i)) for i in found]
    page = Page()
    page.table(rows)
    return str(page)
