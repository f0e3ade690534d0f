"""The rules against what real drivers did."""

import json
import shlex
from dataclasses import replace

import pytest

import kernelfit
from conformance import records
from kernelfit.formats.artifact import read_artifact
from kernelfit.formats.view import View
from tests.synth import DATA

HOPPER = [json.loads(line) for line in (DATA / "hopper/records.jsonl").read_text().splitlines()]
FILES = [record for record in HOPPER if record["loaded_by"] != "running it"]
PROGRAMS = [record for record in HOPPER if record["loaded_by"] == "running it"]
(H200,) = kernelfit.machines("H200", driver="580.178.04")


def agrees(record, artifact):
    judged = kernelfit.judge(artifact, replace(H200, env=tuple(sorted(record["env"].items()))))
    assert judged.verdict == record["verdict"]
    if "error" in record:
        error = judged.problems[0].error
        assert {"code": error.code, "name": error.name} == record["error"]
    if "picked" in record:
        assert {"kind": judged.selected[0].kind, "target": str(judged.selected[0].target)} == record["picked"]


@pytest.mark.parametrize("record", FILES, ids=lambda record: record["file"])
def test_file(record):
    agrees(record, read_artifact(View.of_file(DATA / "hopper" / record["file"]), record["file"]))


def test_programs_built_again(cuda, write):
    """The programs hold NVIDIA's runtime and are not kept, so those of this toolkit are rebuilt."""
    write(
        "a.cu",
        "__device__ int f();\n__global__ void k(int *out) { *out = f(); }\nint main() { k<<<1, 1>>>(0); }\n",
    )
    write("b.cu", "__device__ int f() { return 1; }\n")
    own = [
        r
        for r in PROGRAMS
        if isinstance(r["built"], list) and r["built"][0].startswith(f"nvcc {cuda.version} -dc")
    ]
    if not own:
        pytest.skip(f"no recorded program is from CUDA {cuda.version}")
    for record in own:
        *compiles, link = record["built"]
        for command in compiles:
            cuda.nvcc(*shlex.split(command)[2:])
        cuda.nvcc(*shlex.split(link)[1:], "a.o", "b.o", "-o", "program")
        agrees(record, *kernelfit.read("program"))


@pytest.mark.parametrize("path", sorted(records.FOLDER.glob("*.jsonl")), ids=lambda path: path.stem)
def test_conformance_record(path):
    assert len(path.read_text().splitlines()) > 500
    assert list(records.disagreements(path)) == []


def test_a_wrong_record_is_noticed(tmp_path):
    lines = ['{"gpu": "H100", "driver": "580"}', '{"images": ["12.4-cubin-80-none"], "outcome": "native"}']
    (tmp_path / "wrong").write_text("\n".join(lines))
    assert len(list(records.disagreements(tmp_path / "wrong"))) == 1
