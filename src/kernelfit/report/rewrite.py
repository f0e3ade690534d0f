"""`pack`, `extract` and `prune` as text and JSON."""

from dataclasses import asdict

from kernelfit.api.rewrite import Extraction, Packed, Pruned
from kernelfit.model.code import file_name
from kernelfit.report import documents
from kernelfit.report.page import Page, Part, plural, size, some


def pack_text(packed: Packed, steps: bool) -> str:
    page = Page()
    for number, stage in enumerate(packed.stages if steps else (), 1):
        page.line((f"{number}. {stage.name}", "bold"), f": {stage.summary}")
        if stage.command:
            page.line(f"     {stage.command}")
    page.gap()
    page.line(
        (
            f"Wrote {' and '.join(packed.written)}"
            if packed.written
            else "Wrote nothing: a machine is not served",
            "bold",
        )
    )
    page.field("images", some(list(map(str, packed.images)), 12))
    if packed.written:
        page.field("kernels", some([f"{kernel.symbol}_launch" for kernel in packed.interface.kernels], 12))
        page.field("symbols", some([variable.symbol for variable in packed.interface.variables], 12))
    for machine, judged in packed.judged:
        page.line("  ", judged.verdict, f" on {machine}")
        page.fields("why", [*(problem.reason for problem in judged.problems), *judged.missing], indent=4)
    page.fields("warning", packed.warnings)
    return str(page)


def pack_json(packed: Packed) -> str:
    kernels = [
        {
            "name": k.device_name,
            "symbol": k.symbol,
            "launch": f"{k.symbol}_launch",
            "parameters": [p._asdict() for p in k.parameters],
        }
        for k in packed.interface.kernels
    ]
    body = {
        "written": packed.written,
        "images": documents.codes(packed.images),
        "kernels": kernels,
        "variables": [
            {"name": v.device_name, "symbol": v.symbol, "size": v.size} for v in packed.interface.variables
        ],
        "steps": [stage._asdict() for stage in packed.stages],
        "results": documents.judged(packed.judged),
        "warnings": packed.warnings,
    }
    return documents.dumps("pack", body)


def extract_text(found: Extraction) -> str:
    page = Page()
    page.line((f"Wrote {plural(len(found.files), 'file')}" if found.files else "No image matches", "bold"))
    for file in found.files:
        page.line(f"  {file.path}")
    return str(page)


def extract_json(found: Extraction) -> str:
    files = [
        {"path": f.path, "source": f.source, **documents.codes([f.code])[0], "bytes": f.size}
        for f in found.files
    ]
    return documents.dumps("extract", {"files": files}, found.errors)


def prune_text(pruned: Pruned) -> str:
    page = Page()
    if pruned.after is None:
        saving = f"{size(sum(file.before - file.after for file in pruned.files))} less, unpacked"
    else:
        saving = f"{size(pruned.before)} to {size(pruned.after)}, {1 - pruned.after / pruned.before:.0%} less"
    page.line(
        (
            f"Wrote {pruned.output}: {saving}" if pruned.output else f"Would prune {pruned.path}: {saving}",
            "bold",
        )
    )
    rows: list[tuple[Part, ...]] = [("file", "before", "after", "images removed", "modules emptied", "")]
    for file in pruned.files:
        remark = f"{'no shorter' if file.removed else 'left as it is'}: {file.reason}" if file.reason else ""
        rows.append(
            (
                file_name(file.path),
                size(file.before),
                size(file.after),
                f"{file.removed:,}",
                f"{file.emptied:,}",
                remark,
            )
        )
    if pruned.files:
        page.table(rows, indent=2, right=(1, 2, 3, 4))
    return str(page)


def prune_json(pruned: Pruned) -> str:
    return documents.dumps("prune", asdict(pruned))
