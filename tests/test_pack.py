"""`pack` and `extract`."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelfit
from conformance import images
from kernelfit.formats.contents import contents_of
from kernelfit.sources.scan import open_artifact
from tests.synth import EXAMPLES

SCALE = EXAMPLES / "pack/scale.ptx"


@pytest.mark.parametrize(("arguments", "verdict"), [([], "jit"), (["--gpu", "H100"], "native")])
def test_the_example_links_with_gcc(cuda, arguments, verdict):
    subprocess.run(["sh", EXAMPLES / "pack/build.sh", *arguments], check=True)
    assert kernelfit.check("demo", "H100").results[0].verdict == verdict
    assert re.findall(r"\.entry (\w+)", cuda.run("cuobjdump", "-ptx", "demo").stdout) == [
        "_Z5scalePf6Affine",
        "total",
    ]
    assert ("Function _Z5scale" in cuda.run("cuobjdump", "-res-usage", "demo").stdout) == bool(arguments)


def test_it_registers_and_unregisters(needs, write):
    """Against a runtime that prints its calls."""
    needs("gcc", "g++")
    kernelfit.pack(SCALE, "libk.a", header="k.h")
    write(
        "runtime.c",
        r"""#include <stdio.h>
        void *__cudaRegisterFatBinary(void **w) { printf("fatbin %x\n", *(unsigned *)w[1]); return w; }
        void __cudaRegisterFatBinaryEnd(void *h) {}
        void __cudaUnregisterFatBinary(void *h) { puts("gone"); }
        static void *kernel;
        void __cudaRegisterFunction(void *h, void *f, char *name) { kernel = f; puts(name); }
        void __cudaRegisterVar(void *h, void *v, void *a, char *name, int e, size_t n, int c)
            { printf("%s %zu %d\n", name, n, c); }
        typedef struct { unsigned x, y, z; } dim3;
        int cudaLaunchKernel(void *f, dim3 g, dim3 b, void **a)
            { return printf("launch %d %g\n", f == kernel, **(float **)a[0]) < 0; }""",
    )
    write(
        "main.cpp",
        '#include "k.h"\nint main() { float x = 7; char how[24] = {}; return k_scale_launch(dim3(), '
        "dim3(), 0, 0, &x, how); }",
    )
    subprocess.run(
        "gcc -c runtime.c && g++ -Wall -Werror main.cpp runtime.o libk.a -o app", shell=True, check=True
    )
    lines = subprocess.check_output("./app", text=True).splitlines()
    assert lines == ["fatbin ba55ed50", "_Z5scalePf6Affine", "bias 4 1", "launches 4 0", "launch 1 7", "gone"]


def test_packed_objects_link_beside_nvcc_s_own(cuda, write):
    kernelfit.pack(SCALE, "one.o", header="one.h")
    kernelfit.pack(SCALE, "two.c", header="two.h")
    write("own.cu", '#include "one.h"\n#include "two.h"\n__global__ void own() {}\n')
    cuda.nvcc("-shared", "-Xcompiler=-fPIC", "-Xlinker=-z,defs", "own.cu", "one.o", "two.c", "-o", "lib.so")
    assert len(kernelfit.inspect("lib.so", kernels=True).files[0].kernels) == 2


def test_the_same_input_gives_the_same_bytes(cuda, run):
    made = []
    for _ in range(2):
        steps = run("pack", SCALE, "-o", "libk.a", "--gpu", "A100", "--show-steps").out
        made.append(Path("libk.a").read_bytes())
    assert made[0] == made[1]
    assert re.findall(r"\d\. (\w+)", steps) == ["ptxas", "fatbin", "stub", "compiler", "archive"]


@pytest.mark.parametrize(("driver", "codec"), [("535", "lz4"), ("550", "zstd")])
def test_compression_suits_the_oldest_driver(write, driver, codec):
    kernelfit.pack(
        write("a", images.fatbin(["11.8-cubin-80-none"])),
        "a.fatbin",
        kernelfit.machines("A100", driver=driver),
    )
    assert [image.code.compression for image in open_artifact("a.fatbin").images()] == [codec]


def test_bad_ptx_gets_the_line(cuda, write, run):
    text = SCALE.read_text().replace("ret;", "retire;")
    ran = run("pack", write("bad.ptx", text), "-o", "k.o", "--gpu", "H100")
    line = text[: text.index("retire")].count("\n") + 1
    assert ran.status == 2 and f"bad.ptx, line {line}" in ran.err and not Path("k.o").exists()


def test_a_missing_tool_gets_its_install_command(run, monkeypatch):
    monkeypatch.setattr("kernelfit.rewrite.tools.find_tool", lambda name: None)
    ran = run("pack", SCALE, "-o", "k.fatbin", "--gpu", "H100")
    assert ran.status == 2 and "kernelfit[ptxas]" in ran.err
    assert run("pack", SCALE, "-o", "k.fatbin").status == 0


def test_a_signature_must_fit(run):
    ran = run(
        "pack", EXAMPLES / "pack/total.ptx", "-o", "k.c", "--signature", "total(float *a, double n, float *b)"
    )
    assert ran.status == 2 and "4 bytes" in ran.err


def payloads(path):
    artifact = open_artifact(path)
    found = ((image.code, contents_of(artifact).payload(image)) for image in artifact.images())
    return Counter(
        (code.kind, code.target, code.version, data.peek(data.size).rstrip(b"\0")) for code, data in found
    )


@given(
    st.lists(
        st.sampled_from(sorted(images.pool())),
        min_size=1,
        max_size=5,
        unique_by=lambda name: tuple(name.split("-")[1:3]),
    ),
    st.sampled_from(["none", "lz4", "zstd"]),
)
def test_extract_then_pack_keeps_every_image(write, names, codec):
    extracted = kernelfit.extract(write("in.fatbin", images.fatbin(names)), "out")
    kernelfit.pack([file.path for file in extracted.files], "again.fatbin", compression=codec)
    assert payloads("again.fatbin") == payloads("in.fatbin")


def test_nvidia_s_tools_take_what_is_extracted(cuda, run):
    saxpy = EXAMPLES / "saxpy.fatbin"
    cubin, text = sorted(
        file["path"] for file in run("extract", saxpy, "-o", "out", "--target", "80", "--json").json["files"]
    )
    assert "saxpy" in cuda.run("cuobjdump", "-res-usage", cubin).stdout
    cuda.run("ptxas", "-arch=sm_90", text, "-o", "x.cubin")
    assert run("extract", saxpy, "-o", "none", "--kernel", "absent").status == 3
