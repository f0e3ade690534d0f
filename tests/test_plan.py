import shlex
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelfit
from tests.synth import EXAMPLES

FLEET = ["T4", "A100", "A10", "H100"]


@pytest.mark.parametrize(
    ("options", "cmake", "torch"),
    [
        ({}, "75-real;80-real;90", "7.5;8.0;9.0+PTX"),
        ({"native": True}, "75-real;80-real;86-real;90", "7.5;8.0;8.6;9.0+PTX"),
        ({"jit": False}, "75-real;80-real;90-real", "7.5;8.0;9.0"),
        ({"optix": True}, "75-virtual", "7.5+PTX"),
    ],
)
def test_smallest_set(options, cmake, torch):
    plan = kernelfit.plan(FLEET, toolkit="12.4", **options).plan
    assert (plan.cmake_architectures, plan.torch_arch_list) == (cmake, torch)


def test_a_fleet_that_needs_two_toolkits(run):
    ran = run("plan", "--gpu", "K80", "--gpu", "B200", "--toolkit", "13.0", "--json")
    assert (ran.status, [machine["gpu"] for machine in ran.json["unserved"]]) == (1, ["K80"])
    assert sorted(part["results"][0]["gpu"] for part in ran.json["split"]) == ["B200", "K80"]


GPUS = st.lists(
    st.sampled_from(["M60", "P100", "V100", "T4", "A100", "L4", "H100", "B200", "rtx5090"]),
    min_size=1,
    unique=True,
)


@given(GPUS, st.sampled_from(["11.8", "12.4", "12.9", "13.0"]), st.booleans(), st.booleans())
def test_lint_has_nothing_against_a_plan(gpus, toolkit, lto, native):
    report = kernelfit.plan(gpus, toolkit=toolkit, lto=lto, native=native)
    for plan in report.instead or [report.plan]:
        machines, version = [machine for machine, _ in plan.judged], ".".join(map(str, plan.toolkit.version))
        found = kernelfit.lint(
            None, machines, compile=shlex.join(plan.compile), link=shlex.join(plan.link), toolkit=version
        )
        assert found.findings == ()


def out_of_line(path):
    lto = kernelfit.inspect(path).files[0].lto
    return lto.happened, {routine.name: list(map(str, routine.targets)) for routine in lto.out_of_line}


def verdicts(path):
    return [result.verdict for result in kernelfit.check(path, ["A100", "H100", "B200"]).results]


def test_lto_with_real_nvcc(cuda):
    plan, sources = kernelfit.plan(["A100", "H100"], lto=True).plan, sorted(EXAMPLES.glob("lto/*.cu"))
    cuda.nvcc(*plan.compile, "-c", *sources)
    cuda.nvcc(*plan.link, "main.o", "step.o", "-o", "lto")
    assert (out_of_line("lto"), verdicts("lto")) == ((True, {}), ["native", "native", "jit"])
    cuda.nvcc("-rdc=true", *kernelfit.plan(["A100", "H100"]).plan.compile, *sources, "-o", "plain")
    assert out_of_line("plain") == (False, {"step(float, float)": ["sm_80", "sm_90"]})


@pytest.mark.parametrize("option", ["-DKERNELFIT_OWN_LTO_FLAGS=OFF", "-DKERNELFIT_OWN_LTO_FLAGS=ON"])
def test_lto_through_the_cmake_module(cuda, needs, option):
    needs("cmake", "ninja")
    subprocess.run(["cmake", "-S", EXAMPLES / "lto", "-B", "b", "-GNinja", option], check=True)
    subprocess.run(["cmake", "--build", "b"], check=True)
    assert (out_of_line("b/settle"), verdicts("b/settle")) == ((True, {}), ["native", "native", "jit"])
    assert kernelfit.lint("b", ["A100", "H100"]).findings == ()


def test_the_cmake_check_fails_the_build_each_time(cuda, needs, write):
    needs("cmake", "make")
    shutil.copytree(EXAMPLES / "lto", "p")
    write("p/CMakeLists.txt", (EXAMPLES / "lto/CMakeLists.txt").read_text().replace("A100 H100 B200", "T4"))
    subprocess.run(["cmake", "-S", "p", "-B", "b"], check=True)
    for _ in range(2):
        done = subprocess.run(["cmake", "--build", "b"], capture_output=True, text=True)
        assert done.returncode and "gpu-older-than-code" in done.stdout
