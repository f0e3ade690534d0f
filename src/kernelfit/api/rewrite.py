"""`pack`, `extract` and `prune`."""

import os
import pathlib
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kernelfit.api import status
from kernelfit.api.machines import Machines, as_machines
from kernelfit.compat.judge import judge
from kernelfit.formats import fatbin_writer
from kernelfit.formats.artifact import read_artifact
from kernelfit.formats.view import View
from kernelfit.model.code import Code, Compression, Kind
from kernelfit.model.errors import InputError, Unreadable, UsageError
from kernelfit.model.machine import Machine
from kernelfit.model.target import Target
from kernelfit.model.verdict import Judgement, Verdict
from kernelfit.rewrite import bundle, stub, tools
from kernelfit.rewrite.extract import Extracted, Extractor, safe_stem
from kernelfit.rewrite.interface import Interface, describe
from kernelfit.rewrite.output import atomic, refuse_overwrite, write_file
from kernelfit.rewrite.prune import PrunedFile, Pruning
from kernelfit.rewrite.splice import write_pieces
from kernelfit.sources.archives import is_zip
from kernelfit.sources.scan import Path, open_artifact, open_view, path_list, scan

_OUTPUTS = (".fatbin", ".c", ".o", ".a")


@dataclass(frozen=True)
class Packed:
    written: tuple[str, ...]
    """Empty where a machine would not be served."""
    images: tuple[Code, ...]
    interface: Interface
    stages: tuple[tools.Stage, ...]
    judged: tuple[tuple[Machine, Judgement], ...]
    warnings: tuple[str, ...]

    @property
    def status(self) -> int:
        doubtful = any(judged.verdict is Verdict.UNKNOWN for _, judged in self.judged)
        return status.FINDING if not self.written else status.CANNOT_TELL if doubtful else status.FINE


def _host_output(
    suffix: str, fatbins: Sequence[bytes], interface: Interface, name: str, workshop: tools.Workshop
) -> bytes:
    data = stub.source(fatbins, interface).encode()
    workshop.stages.append(
        tools.Stage("stub", "write C that holds the fatbin, and registers its kernels and variables at start")
    )
    if suffix != ".c":
        (workshop.folder / "stub.c").write_bytes(data)
        command = [
            *tools.host_tool("CC", "gcc", "cc", "clang"),
            "-c",
            "-O2",
            "-fPIC",
            "stub.c",
            "-o",
            f"{name}.o",
        ]
        data = workshop.run(
            "compiler", "compile the stub; link the result with -lcudart", command, f"{name}.o"
        )
    if suffix == ".a":
        command = [*tools.host_tool("AR", "ar"), "rcsD", "packed.a", f"{name}.o"]
        data = workshop.run("archive", "put the object in a static library", command, "packed.a")
    return data


def pack(
    files: Path | Iterable[Path],
    output: Path,
    machines: Machines = None,
    *,
    header: Path | None = None,
    prefix: str | None = None,
    signatures: Iterable[str] = (),
    compression: str | None = None,
) -> Packed:
    """Write PTX, cubins and fatbins as a .fatbin, .c, .o or .a file. With machines, assemble the PTX for them."""
    names, target, fleet = path_list(files), os.fspath(output), as_machines(machines)
    suffix, stem = os.path.splitext(target)[1].lower(), safe_stem(target)
    if suffix not in _OUTPUTS:
        raise UsageError(f"the output's name must end in {', '.join(_OUTPUTS)}: {target}")
    stem = stem.removeprefix("lib") or stem if suffix == ".a" else stem
    prefix = f"{'_' * stem[0].isdigit()}{stem}_" if prefix is None else prefix
    if not re.fullmatch(r"(?:[A-Za-z_]\w*)?", prefix, re.ASCII):
        raise UsageError(f"the prefix {prefix!r} cannot start a C name")
    outputs = [target, *([os.fspath(header)] if header else [])]
    if header and (suffix == ".fatbin" or os.path.realpath(header) == os.path.realpath(target)):
        raise UsageError("a header goes with a .c, .o or .a file of another name")
    for name in outputs:
        refuse_overwrite(name, names)
    bundles = bundle.gather(map(open_artifact, names))
    codec = Compression(compression) if compression else bundle.codec_for(fleet)

    with tempfile.TemporaryDirectory(prefix="kernelfit-") as folder:
        workshop = tools.Workshop(pathlib.Path(folder))
        warnings = [warning for each in bundles for warning in bundle.assemble(each, fleet, workshop)]
        fatbins = [fatbin_writer.container(item.entry(codec) for item in each.items) for each in bundles]
        data = b"".join(fatbins)
        artifact = read_artifact(View(data), target)
        images = tuple(image.code for image in artifact.images())
        workshop.stages.append(
            tools.Stage("fatbin", f"join {', '.join(map(str, images))}; compression: {codec}")
        )
        judged = tuple((machine, judge(artifact, replace(machine, host_cpu=None))) for machine in fleet)
        interface = Interface((), (), ()) if suffix == ".fatbin" else describe(bundles, prefix, signatures)
        if suffix == ".fatbin" and len(bundles) > 1:
            warnings.append(
                f"The inputs are {len(bundles)} modules, and cuModuleLoad reads only the first; "
                "a .o registers all."
            )
        if any(judgement.verdict.broken for _, judgement in judged):
            outputs = []
        elif suffix != ".fatbin":
            data = _host_output(suffix, fatbins, interface, stem, workshop)
    if outputs:
        with atomic(target) as file:
            file.write(data)
            file.flush()
            if header:
                write_file(header, stub.header(interface, prefix or stem).encode())
    return Packed(
        tuple(outputs), images, interface, tuple(workshop.stages), judged, (*warnings, *interface.warnings)
    )


@dataclass(frozen=True)
class Extraction:
    files: tuple[Extracted, ...]
    errors: tuple[Unreadable, ...]

    @property
    def status(self) -> int:
        return status.BAD_INPUT if self.errors else status.FINE if self.files else status.CANNOT_TELL


def extract(
    path: Path,
    folder: Path,
    *,
    targets: Iterable[str] = (),
    kinds: Iterable[str] = (),
    kernels: Iterable[str] = (),
) -> Extraction:
    """Write the images that match every filter given. A kernel is a part of its name, or a glob."""
    chosen = frozenset(map(Target.parse, targets)), frozenset(map(Kind, kinds)), tuple(kernels)
    found = scan(path, Extractor(os.fspath(folder), path_list(path), *chosen))
    return Extraction(tuple(file for files in found.values() for file in files), found.errors)


@dataclass(frozen=True)
class Pruned:
    path: str
    output: str | None
    """None for a dry run."""
    before: int
    after: int | None
    """None for a dry run on a wheel, whose size shows only once it is compressed."""
    files: tuple[PrunedFile, ...]


def prune(path: Path, output: Path | None, machines: Machines) -> Pruned:
    """Write a copy of a fatbin, object, library, program or wheel with only what the machines need.

    With no output, only work out the saving. If the output is a folder, the copy keeps its name.
    """
    name, fleet = os.fspath(path), as_machines(machines)
    if not fleet:
        raise UsageError("pruning needs at least one machine")
    view, target = open_view(name), None if output is None else os.fspath(output)
    if target and (os.path.isdir(target) or target.endswith(("/", os.sep))):
        os.makedirs(target, exist_ok=True)
        target = os.path.join(target, os.path.basename(name))
    if target:
        refuse_overwrite(target, [name])
    if is_zip(view.peek(4)):
        from kernelfit.rewrite.wheel import check_wheel, prune_wheel

        if target is None:
            return Pruned(name, None, view.size, None, tuple(prune_wheel(name, None, fleet)))
        with atomic(target, check_wheel) as file:
            files = tuple(prune_wheel(name, file, fleet))
        return Pruned(name, target, view.size, os.path.getsize(target), files)
    pruning = Pruning(view, name, fleet)
    if pruning.artifact.format == "other":
        raise InputError("not a fatbin, object, library, program or wheel", name)
    if target:
        with atomic(
            target, lambda written: pruning.check(View.of_file(written)), os.stat(name).st_mode
        ) as file:
            write_pieces(file, pruning.pieces, name)
    return Pruned(name, target, view.size, pruning.result.after, (pruning.result,))
