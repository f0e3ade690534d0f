"""One case for each rule of `judge`, and properties that hold for all."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelfit
from kernelfit.formats.artifact import read_artifact
from kernelfit.formats.view import View
from tests import synth
from tests.synth import EXAMPLES


def judged(data, gpu, name="libx.so", strict=False, **settings):
    data = synth.fatbin(data) if isinstance(data, str) else data
    return kernelfit.judge(
        read_artifact(View(data), name), *kernelfit.machines(gpu, **settings), strict=strict
    )


@pytest.mark.parametrize(
    ("images", "gpu", "driver", "verdict", "detail"),
    [
        ("sm_80", "8.6", None, "native", "sm_80 cubin"),
        ("sm_80 sm_86", "8.9", None, "native", "sm_86 cubin"),
        ("sm_86", "8.0", None, "fails", "gpu-older-than-code"),
        ("sm_80", "9.0", None, "fails", "gpu-newer-than-code"),
        ("sm_70 ptx_70 ptx_80", "9.0", None, "jit", "sm_80 PTX"),
        ("sm_90a ptx_90a:8.0", "B200", None, "fails", "arch-specific-target"),
        ("sm_100f", "10.3", None, "native", "sm_100f cubin"),
        ("sm_100f", "12.0", None, "fails", "arch-specific-target"),
        ("sm_100a", "10.3", None, "fails", "arch-specific-target"),
        ("ptx_103:8.8", "12.0", None, "jit", "sm_103 PTX"),
        ("ptx_80:8.4", "A100", "535", "fails", "ptx-newer-than-driver"),
        ("sm_80 ptx_80:8.4", "A100", "535", "native", "sm_80 cubin"),
        ("sm_70", "V100", "590", "fails", "driver-dropped-gpu"),
        ("ptx_80", "rtx5090", "535", "fails", "driver-older-than-gpu"),
        ("lto_80", "A100", None, "fails", "lto-flags"),
        ("sm_80", "AGX Orin", "cuda12.6", "fails", "gpu-newer-than-code"),
        ("sm_80 ptx_80", "AGX Orin", "cuda12.6", "jit", "sm_80 PTX"),
        ("sm_72", "T4", None, "fails", "gpu-newer-than-code"),
        ("ptx_80", "13.0", None, "jit", "sm_80 PTX"),
    ],
)
def test_rule(images, gpu, driver, verdict, detail):
    found = judged(images, gpu, driver=driver)
    assert (found.verdict, found.cause or str(found.selected[0])) == (verdict, detail)


@pytest.mark.parametrize(
    ("runtime", "driver", "verdict"),
    [
        ("12", "525.60.13", "native"),
        ("12", "520", "fails"),
        ("11.0", "450.80.02", "native"),
        ("13", "575", "fails"),
    ],
)
def test_minor_version_compatibility(runtime, driver, verdict):
    found = judged(synth.library("sm_80", needed=[f"libcudart.so.{runtime}"]), "A100", driver=driver)
    assert found.verdict == verdict
    assert [problem.error.code for problem in found.problems] == [35] * (verdict == "fails")


def test_missing_evidence_is_named():
    found = judged("sm_80", "AGX Orin", driver="cuda13.2")
    assert found.verdict == "unknown"
    assert "sources disagree" in found.missing[0]
    assert judged("tile_90", "H100").verdict == "unknown"


def test_beyond_the_catalogue_gets_a_note():
    assert "catalogue" in judged("sm_90", "H100", driver="700.1").notes[0]


def test_zstd_needs_driver_550():
    from conformance.images import fatbin

    data = fatbin(["12.9-cubin-80-zstd"])
    assert judged(data, "A100", driver="535").cause == "compression-newer-than-driver"
    assert judged(data, "A100", driver="550").verdict == "native"


def test_forced_jit_changes_the_error_of_old_lto():
    assert judged("lto_80:1.54", "H100").problems[0].error.code == 200
    assert judged("lto_80:1.54", "H100", env=["CUDA_FORCE_JIT=1"]).problems[0].error.code == 209


def test_host_cpu():
    assert judged(synth.library("sm_90"), "GH200").cause == "host-cpu-mismatch"
    assert judged(synth.library("sm_90", machine=183), "GH200").verdict == "native"


def test_cuda_9_on_a_newer_driver():
    def library(images):
        return synth.library(synth.fatbin(images, toolkit=90), needed=["libcudart.so.9.0"])

    for gpu in ("V100", "A100"):
        assert judged(library("sm_35 ptx_35:6.0"), gpu, driver="cuda11.2").verdict == "jit"
    (problem,) = judged(library("sm_35"), "V100", driver="cuda11.2").problems
    assert (problem.cause, problem.error.code) == ("gpu-newer-than-code", 48)
    assert "no kernel image" in problem.error.message


def test_optix():
    high, low = ((EXAMPLES / f"cases/raygen-sm{n}.ptx").read_bytes() for n in (89, 70))
    assert judged(high, "V100", driver="555.42.06").problems[0].error.name == "OPTIX_ERROR_INVALID_INPUT"
    assert judged(low, "V100", driver="555.42.06").verdict == "jit"
    assert judged(low, "V100", driver="555.42.06", optix_sdk="9.0").cause == "optix-sdk-newer-than-driver"


@pytest.mark.parametrize("gpu", ["7.0", "7.5", "8.6"])
def test_lto_image_that_outranks_the_ptx(gpu):
    listing = (EXAMPLES / "cases/lto-11.7.txt").read_bytes()
    before, during, after = (judged(listing, gpu, driver=driver) for driver in ("516.59", "526.67", "527.41"))
    assert (before.verdict, bool(before.warnings)) == ("jit", True)
    assert (during.cause, during.problems[0].error.message) == ("lto-flags", "device kernel image is invalid")
    assert (after.verdict, after.warnings) == ("jit", ())
    assert judged(listing, "GTX 1080", driver="526.67").verdict == "native"
    assert judged(listing.replace(b"sm_61", b"sm_50"), gpu, driver="526.67").verdict == "jit"


def test_a_stale_object_is_partial_and_named():
    found = judged(synth.library("sm_70", "sm_70 sm_89", synth.fatbin("sm_89", ["stale"])), "V100")
    assert (found.verdict, found.kernels, found.failing) == ("partial", ("stale",), 1)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (synth.library("sm_80", "sm_90a"), "libx.so"),
        (synth.library(*["sm_80 sm_90"] * 25, "sm_90"), "libx.so"),
        (synth.library("sm_80 sm_90", "sm_80 sm_90", "sm_90"), "libcusolver.so.12"),
        (synth.library(*["sm_75", "sm_80", "sm_90", "sm_100"] * 6), "libx.so"),
        (synth.library("sm_80", strays=["sm_90"]), "libx.so"),
    ],
    ids=["suffix", "subset", "nvidia", "engines", "stray"],
)
def test_specialised_modules_count_only_when_strict(data, name):
    found = judged(data, "A100", name)
    assert (found.verdict, found.specialised > 0) == ("native", True)
    assert judged(data, "A100", name, strict=True).verdict == "partial"


def test_an_empty_module_neither_loads_nor_fails():
    assert judged(synth.library(synth.fatbin("sm_52", []), "sm_80"), "A100").verdict == "native"
    assert judged(synth.library(synth.fatbin("sm_80", []), "sm_52"), "A100").verdict == "fails"


def test_a_link_that_left_an_object_out(cuda, write):
    write("a.cu", "__global__ void k(int *out) { *out = 1; }\nint main() { k<<<1, 1>>>(0); }\n")
    cuda.nvcc("-dc", "-gencode=arch=compute_80,code=sm_80", "a.cu")
    cuda.nvcc("-arch=sm_90", "a.o", "-o", "hollow")
    (problem,) = kernelfit.check("hollow", "H100").results[0].judgement.problems
    assert (problem.cause, problem.error.code) == ("device-link", 500)


NUMBERS = st.sampled_from([50, 61, 70, 75, 80, 86, 89, 90, 100, 120])
IMAGES = st.lists(
    st.builds("{}_{}".format, st.sampled_from(["sm", "ptx"]), NUMBERS), min_size=1, max_size=6, unique=True
)
RANK = {"fails": 0, "jit": 1, "native": 2}


@given(IMAGES, NUMBERS, NUMBERS)
def test_another_cubin_never_makes_it_worse(images, extra, cc):
    before, after = (
        judged(" ".join(names), f"sm_{cc}").verdict for names in (images, [*images, f"sm_{extra}"])
    )
    assert RANK[after] >= RANK[before]


@given(IMAGES, NUMBERS, st.randoms())
def test_the_order_of_distinct_images_does_not_matter(images, cc, draw):
    shuffled = draw.sample(images, len(images))
    assert judged(" ".join(images), f"sm_{cc}").selected == judged(" ".join(shuffled), f"sm_{cc}").selected


@given(IMAGES, NUMBERS)
def test_the_oldest_driver_does_serve(images, cc):
    found = judged(" ".join(images), f"sm_{cc}")
    if found.verdict.loads:
        number = ".".join(map(str, (*found.oldest_driver, 0)[:3]))
        assert judged(" ".join(images), f"sm_{cc}", driver=number).verdict == found.verdict
