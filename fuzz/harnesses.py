"""One harness a parser. Each takes any bytes, and may raise nothing but KernelfitError."""

import json
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import kernelfit
from kernelfit.fleet import files, gpu_names, settings
from kernelfit.formats import artifact, cubin, listing, ptx, text
from kernelfit.formats.view import View
from tests import synth

MACHINES = kernelfit.machines(["V100", "H100", "orin"], driver="535")
SCRATCH = tempfile.TemporaryDirectory(prefix="kernelfit-fuzz-")


def on_disk(data, name="input"):
    path = Path(SCRATCH.name, name)
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return str(path)


def judged(found):
    for machine in MACHINES:
        kernelfit.judge(found, machine)
    for image in list(found.images())[:8]:
        found.contents.symbols(image)


def binary(data):
    judged(artifact.read_artifact(View(data), "input"))


def cubin_file(data):
    with suppress(kernelfit.KernelfitError):
        binary(data)
    list(cubin.variables(View(data)))
    cubin.parameter_sizes(View(data))


def ptx_text(data):
    source = text.decode(data)
    ptx.read_symbols(source)
    with suppress(kernelfit.KernelfitError):
        ptx.kernel_parameters(source)
    binary(data)


def listing_text(data):
    judged(listing.read_listing(text.decode(data), "input"))


def archive(data):
    kernelfit.check(on_disk(data), MACHINES[:1])


def fleet(data):
    for read in (gpu_names.resolve, settings.parse_driver, settings.parse_optix_sdk):
        with suppress(kernelfit.KernelfitError):
            read(text.decode(data[:60]))
    files.parse_fleet(text.decode(data), "input")


def recorded(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(synth.ROOT.glob(pattern))]


def library():
    return synth.library("sm_80", "sm_70 ptx_70", units=["sm_80 lto_80"], strays=["sm_90a"], soname="libx.so")


def archive_seeds():
    layers = [{"a/x.so": library(), "l": (tarfile.LNKTYPE, "a/x.so")}, {"a/.wh.x.so": b""}]
    conda = {"conda-meta/x-1-0.json": b'{"files": ["k"]}', "k": synth.fatbin("sm_70")}
    env = ["NVIDIA_REQUIRE_CUDA=cuda>=12.4 brand=tesla,driver>=470,driver<471"]
    return [
        synth.wheel("x", {"x/k.fatbin": synth.fatbin("sm_70"), "in.zip": synth.zipped({"k": synth.ptx()})}),
        *(synth.tarred(conda, mode) for mode in ("w", "w:gz", "w:xz", "w:bz2")),
        synth.tarred(synth.docker_files(layers, env)),
        synth.tarred(synth.oci_files(layers, env)),
    ]


def fleet_seeds():
    table = synth.smi_table("Tesla T4", "535.54.03")
    labels = {"nvidia.com/gpu.product": "Tesla-T4", "nvidia.com/cuda.driver.major": "535"}
    texts = [
        table,
        "".join(f"n1: {line}\n" for line in table.split("\n")),
        "host;gpu;driver\nn1;A100;535.54.03\n",
        "Tesla T4, 535.54.03, 7.5\n",
        json.dumps({"items": [{"metadata": {"name": "n", "labels": labels}}]}),
        '{"schema": 1, "machines": [{"gpu": "H100", "cc": "9.0", "env": {"A": "1"}, "compat": "12.4"}]}',
        '[tool.kernelfit]\ngpus = ["T4"]\ndriver = "cuda12.4"\n',
    ]
    return [*recorded("examples/fleet.toml"), *(source.encode() for source in texts)]


def windows_seeds():
    sections = {".nv_fatbin": synth.fatbin("sm_70"), ".nvFatBinSegment": b"\xb1\x43\x62\x46\x02" + bytes(19)}
    return [synth.coff(sections), synth.coff(sections, image=True)]


HARNESSES = {
    "fatbin": (binary, lambda: recorded("tests/data/hopper/c1[1-6]?.fatbin")),
    "elf": (binary, lambda: [library()]),
    "coff": (binary, windows_seeds),
    "ar": (binary, lambda: [synth.ar({"a.o": library(), "b.obj": windows_seeds()[0]})]),
    "cubin": (cubin_file, lambda: recorded("tests/data/hopper/*.cubin")),
    "ptx": (ptx_text, lambda: recorded("examples/*/*.ptx")),
    "optix-ir": (binary, lambda: recorded("tests/data/hopper/*.optixir")),
    "listing": (listing_text, lambda: [*recorded("examples/cases/*.txt"), b"ELF file 1: a.1.sm_80.cubin\n"]),
    "archive": (archive, archive_seeds),
    "fleet": (fleet, fleet_seeds),
}


def run(name, data):
    with suppress(kernelfit.KernelfitError):
        HARNESSES[name][0](data)
