"""Downloads and generates what the benchmarks read, about 10 GB. What is there already is kept."""

import json
import random
import subprocess
import sys
from pathlib import Path

from tests import synth

TORCH = "torch==2.14.1"
GPUS = ["V100", "T4", "A100", "A10", "L4", "H100", "B200", "B300", "rtx5090", "P100"]
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"


def _training_log(path):
    draw = random.Random(0)
    words = [
        "loss",
        "error",
        "rate",
        "cuda:0",
        "gpu",
        "memory",
        "kernel",
        "batch",
        "nvidia",
        "driver",
        "saved",
        "epoch",
    ]
    lines = (
        f"2026-12-01 10:{n % 60:02} [rank{n % 8}] step {n} {' '.join(draw.sample(words, 5))} "
        f"{draw.random()}\n"
        for n in range(10**6)
    )
    block = "".join(lines)
    with path.open("w") as file:
        file.writelines([block] * (10**9 // len(block)) + [block[: 10**9 % len(block)], NO_IMAGE])


def _commands():
    flags = (
        "-DNDEBUG -I/src/include -isystem /cuda/include -O3 "
        "-gencode=arch=compute_80,code=[compute_80,sm_80] -x cu"
    )
    for n in range(10_000):
        yield {
            "directory": "/build",
            "command": (
                f"/cuda/bin/nvcc {flags} -DUNIT={n} -c /src/u{n}.cu -o CMakeFiles/t{n % 50}.dir/u{n}.o"
            ),
        }


def prepare(folder: Path):
    def pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", "-q", *arguments], cwd=folder, check=True)

    if not (folder / "site").exists():
        pip("install", "--no-compile", "--target", "site", TORCH)
    if not list(folder.glob("torch-*.whl")):
        pip("download", "--no-deps", TORCH)
    if (folder / "train.log").exists():
        return
    (folder / "fleet.csv").write_text(
        "gpu,driver\n" + "".join(f"{gpu},{driver}\n" for gpu in GPUS for driver in (570, 580))
    )
    for count in (1_000, 10_000):
        rows = (f"node{n},{GPUS[n % 10]},580\n" for n in range(count))
        (folder / f"hosts{count}.csv").write_text("host,gpu,driver\n" + "".join(rows))
        (folder / f"files{count}").mkdir(exist_ok=True)
        for n in range(count):
            (folder / f"files{count}/lib{n}.so").write_bytes(
                synth.library(synth.fatbin("sm_80 ptx_80", [f"k{n}"]))
            )
    (folder / "compile_commands.json").write_text(json.dumps(list(_commands())))
    (folder / "line.log").write_text("loss 0.1 cuda:0 " * (10**8 // 16) + NO_IMAGE)
    _training_log(folder / "train.log")
