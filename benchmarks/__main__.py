"""python -m benchmarks FOLDER [WORD]: run those whose name has the word. kernelfit and cuobjdump must be on PATH."""

import os
import re
import shlex
import sys
from pathlib import Path

import kernelfit
from benchmarks.inputs import prepare
from benchmarks.measure import heap, race

TORCH, LT = "site/torch/lib/libtorch_cuda.so", "site/nvidia/cu13/lib/libcublasLt.so.13"
MACHINE = "--gpu H100 --driver 580"
SPLIT = "import json, shlex; [shlex.split(e['command']) for e in json.load(open('compile_commands.json'))]"


def listing(paths):
    return "; ".join(f"cuobjdump -lelf -lptx {shlex.quote(path)}" for path in paths) + "; true"


def cases():
    """A name, our command, the peer's, and the least that the peer's time over ours may be."""
    libraries = [file.path for file in kernelfit.inspect("site").files if re.search(r"\.(so|a)\b", file.path)]
    unzipped = [path.replace("site/", "unzipped/") for path in libraries if path.startswith("site/torch/")]
    yield "check libtorch_cuda.so", f"check {TORCH} {MACHINE}", listing([TORCH]), 25
    yield "check libcublasLt.so", f"check {LT} {MACHINE}", listing([LT]), 3
    yield (
        "inspect --kernels libtorch_cuda.so",
        f"inspect --kernels {TORCH}",
        f"cuobjdump -res-usage {TORCH}",
        3,
    )
    yield "check the environment, 20 machines", "check site --fleet fleet.csv", listing(libraries), 20
    unzip = f"unzip -qo torch-*.whl -d unzipped; {listing(unzipped)}; rm -r unzipped"
    yield "check the torch wheel", f"check torch-*.whl {MACHINE}", unzip, 5
    yield (
        "10,000 files against 1,000",
        f"check files10000 {MACHINE}",
        f"kernelfit check files1000 {MACHINE}",
        1 / 10,
    )
    hosts = f"check {TORCH} --fleet hosts{{}}.csv".format
    yield "10,000 hosts against 1,000", hosts(10000), f"kernelfit {hosts(1000)}", 1 / 10
    for path in (TORCH, LT):
        yield (
            f"prune {Path(path).name}",
            f"prune {path} -o pruned {MACHINE}; rm pruned",
            f"cp {path} copy; rm copy",
            1 / 5,
        )
    yield (
        "lint 10,000 commands",
        "lint compile_commands.json --toolkit 12.4 --gpu H100",
        shlex.join([sys.executable, "-c", SPLIT]),
        1 / 3,
    )
    for name, log in (("a 1 GB log", "train.log"), ("one 100 MB line", "line.log")):
        yield f"explain {name}", f"explain {log}", f"grep -ciE 'cuda error|fatal' {log}", None


def main(folder, word=""):
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    prepare(Path.cwd())
    print(
        "| job | kernelfit | peer | peer / kernelfit | target | heap |\n| --- | --- | --- | --- | --- | --- |"
    )
    for name, ours, peer, target in cases():
        if word in name:
            memory = heap(f"kernelfit {ours}")
            own, other = race(f"kernelfit {ours}", peer)
            goal = f"{target:.2g}" + " (missed)" * (other / own < target) if target else ""
            print(
                f"| {name} | {own:.2f} s | {other:.2f} s | {other / own:.3g} | {goal} | {memory:.0f} MB |",
                flush=True,
            )


main(*sys.argv[1:])
