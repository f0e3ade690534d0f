import gzip
import io
import json
import re
import textwrap
import tomllib
import tracemalloc

import pytest

import kernelfit
from kernelfit.catalog import error_codes
from kernelfit.diagnosis import diagnose, symptoms
from tests import synth
from tests.synth import DATA, EXAMPLES

REPORTS = [json.loads(line) for line in (DATA / "reports.jsonl").read_text(encoding="utf-8").splitlines()]
PASTES = tomllib.loads((DATA / "pastes.toml").read_text(encoding="utf-8"))["paste"]
LOGS = sorted(DATA.glob("logs/*.log"))
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device\n"


def summary(found):
    return [(diagnosis.cause, diagnosis.confidence) for diagnosis in found.causes]


def right(found, cause):
    assert (found.causes[0].cause if found.causes else "none") == cause
    assert all(diagnosis.cause == cause for diagnosis in found.causes if diagnosis.certain)
    assert found.status == (cause not in ("none", "not-a-compatibility-problem"))
    assert all(diagnosis.evidence and diagnosis.fixes for diagnosis in found.causes[:1])


def test_reports():
    certain = 0
    for report in REPORTS:
        found = kernelfit.explain(text=report["log"])
        if report["decidable"]:
            right(found, report["cause"])
            certain += found.causes[0].certain
        else:
            assert found.missing and not any(diagnosis.certain for diagnosis in found.causes)
    assert certain > len(REPORTS) / 2


@pytest.mark.parametrize("paste", PASTES, ids=lambda paste: paste["cause"])
def test_paste(paste):
    found = kernelfit.explain(text=paste["log"])
    right(found, paste["cause"])
    fixes = " ".join(fix for diagnosis in found.causes for fix in diagnosis.fixes)
    assert paste.get("fix", "") in fixes and not any(word in fixes for word in paste.get("never", ()))


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_provoked_error(path):
    right(kernelfit.explain(path), path.name.split(".")[0])


def test_each_error_is_told_by_its_name_alone_and_by_its_number():
    for (api, code), error in error_codes.current().items():
        texts = [
            error.name,
            *[f"{api.replace('runtime', 'cuda').replace('driver', 'cuInit')} error {code}"] * (code > 30),
        ]
        for text in texts if code in symptoms.KIND_OF_CODE else ():
            seen = kernelfit.explain(text=text).facts.symptoms
            assert {symptom.values for symptom in seen if symptom.kind != "other"} == {(str(code),)}, text


def test_every_symptom_has_a_reasoner():
    kinds = {*symptoms.WORDINGS, *symptoms.KIND_OF_CODE.values()}
    assert kinds - {"other", "optix-refusal"} == diagnose.REASONERS.keys()


def test_saved_and_decorated_logs_give_the_same_result():
    for text in [report["log"] for report in REPORTS[::2]] + [
        path.read_text() for path in DATA.glob("logs/gpu-*")
    ]:
        lines = text.splitlines()
        forms = [
            *synth.saved_forms(text).values(),
            gzip.compress(text.encode()),
            b"\x00\xff\xfe junk \x80\n" + text.encode(),
            "\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines, 1)).encode(),
            "\n".join(f"2026-12-22T10:00:01.123Z [rank0]: {line}" for line in lines).encode(),
        ]
        wanted = summary(kernelfit.explain(text=text))
        assert [summary(kernelfit.explain(io.BytesIO(data))) for data in forms] == [wanted] * len(forms), text


@pytest.mark.parametrize("width", [20, 33, 47])
def test_wrapped_messages(width):
    hard = "\n".join(NO_IMAGE[at : at + width] for at in range(0, len(NO_IMAGE), width))
    for text in (
        hard,
        textwrap.fill(NO_IMAGE, width + 8, initial_indent="[rank1]: ", subsequent_indent="[rank1]: "),
    ):
        assert [symptom.kind for symptom in kernelfit.explain(text=text).facts.seen("no-image")]


def slurm(extra=""):
    noise = "".join(f"{n:5}  step {n} loss 0.{n} on cuda:0\n" for n in range(2500))
    return noise + (EXAMPLES / "cases/optix-job.out").read_text() + extra + noise


def test_optix_with_an_empty_log(write, run):
    ran = run("explain", write("job.out", slurm()), "--json")
    first, facts = ran.json["causes"][0], ran.json["facts"]
    assert (ran.status, first["cause"], first["certain"]) == (1, "optix-target-above-gpu", False)
    assert (facts["gpu"], facts["driver"], facts["cuda_mentioned"]) == (
        "Tesla V100-SXM2-32GB",
        "555.42.06",
        [],
    )
    assert first["evidence"][0]["line"] == 2514 and "--artifact" in ran.json["missing"][0]
    assert re.search("callback at level 4.*disk cache", " ".join(first["fixes"]))


def test_optix_made_certain():
    said = "Invalid target architecture. Maximum feasible for current context: sm_70, found: sm_89\n"
    for found in (
        kernelfit.explain(text=slurm(said)),
        kernelfit.explain(text=slurm(), artifacts=EXAMPLES / "cases/raygen-sm89.ptx"),
    ):
        assert summary(found) == [("optix-target-above-gpu", "certain")]
        assert re.search("compute_70.*stale CMake cache", found.causes[0].fixes[0])


def test_optix_is_not_blamed_on_a_target_that_fits_or_was_not_reached():
    fits = kernelfit.explain(text=slurm(), artifacts=EXAMPLES / "cases/raygen-sm70.ptx")
    value = kernelfit.explain(
        text=slurm("debugLevel = OPTIX_COMPILE_DEBUG_LEVEL_FULL\n").replace("INVALID_INPUT", "INVALID_VALUE")
    )
    assert "optix-target-above-gpu" not in dict(summary(fits) + summary(value))
    assert (fits.status, value.status) == (3, 0) and "FULL" in value.causes[0].fixes[0]


def test_the_optix_cache_key_gives_the_machine():
    found = kernelfit.explain(
        text="[4][DISKCACHE]: Cache miss for key: ptx-1432-key9f3a-sm_70-rtc0-drv555.42.06"
    )
    assert list(map(str, found.machines)) == ["sm_70 (7.0), driver 555.42.06"]


def test_the_known_lto_fault():
    found = kernelfit.explain(
        text=(EXAMPLES / "cases/lto-11.7.txt").read_text()
        + "RTX 3080, driver 526.67: device kernel image is invalid"
    )
    assert summary(found) == [("lto-flags", "certain")] and "527.41" in found.causes[0].fixes[0]


@pytest.mark.parametrize("name", ["gencode", "virtual", "objects"])
@pytest.mark.parametrize("whole", [True, False], ids=["with the command", "message alone"])
def test_lto_messages_get_flags_that_build(cuda, name, whole):
    text = (DATA / f"logs/lto-flags.{name}.log").read_text()
    fix = kernelfit.explain(text=text if whole else text.splitlines()[-1]).causes[0].fixes[0]
    compiling, linking = re.fullmatch("Compile with (.*) and link with (.*)", fix).groups()
    cuda.nvcc(*compiling.split(), "-c", *EXAMPLES.glob("lto/*.cu"))
    cuda.nvcc(*linking.split(), "main.o", "step.o", "-o", "app")
    assert kernelfit.inspect("app").files[0].lto.happened


def test_options_decide_what_the_log_leaves_open(write, run):
    write("log", NO_IMAGE)
    write("old.so", synth.library("sm_70"))
    assert "kernelfit check" in run("explain", "log", "--json").json["missing"][0]
    for gpu, cause in (("P100", "gpu-older-than-code"), ("A100", "gpu-newer-than-code")):
        assert summary(kernelfit.explain("log", gpu, artifacts="old.so")) == [(cause, "certain")]
    assert kernelfit.explain("log", "V100", artifacts="old.so").status == 3


@pytest.mark.parametrize(
    ("text", "status"),
    [("", 3), ("all done\n", 0), ("CUDA error: something new\n", 3), ("cuInit returned 999", 3)],
)
def test_statuses(write, run, text, status):
    assert run("explain", write("log", text)).status == status


def test_a_missing_log(run):
    ran = run("explain", "absent.log")
    assert ran.status == 2 and "absent.log" in ran.err


@pytest.mark.parametrize(
    "filler", ["x" * 64, NO_IMAGE, "nvcc -c a.cu\n"], ids=["one line", "one error", "commands"]
)
def test_a_large_log_streams(write, filler):
    write("log", filler * ((24 << 20) // len(filler)) + " CUDA out of memory " + filler * 9999)
    tracemalloc.start()
    found = kernelfit.explain("log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.facts.seen("program-fault") and peak < 20 << 20


def test_a_message_across_the_edge_of_a_block():
    for cut in (1, 30, 60):
        assert kernelfit.explain(text="x" * ((1 << 20) - cut) + " " + NO_IMAGE + "y" * (1 << 20)).facts.seen(
            "no-image"
        )
