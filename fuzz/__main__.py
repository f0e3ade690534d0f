"""python -m fuzz NAME SECONDS [FOLDER]. A find is saved in FOLDER; once mended it goes in tests/data/fuzz/."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kernelfit"], enable_loader_override=False):
    from fuzz import harnesses


def main(name, seconds, folder="build/fuzz"):
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(harnesses.HARNESSES[name][1]()):
        (corpus / f"seed-{number}").write_bytes(seed)
        # Modules that load on first use must be instrumented too.
        with atheris.instrument_imports(include=["kernelfit"], enable_loader_override=False):
            harnesses.run(name, seed)
    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=1500", "-max_len=32768"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus}-", "-print_final_stats=1", *limits]
    atheris.Setup(arguments, lambda data: harnesses.run(name, data))
    atheris.Fuzz()


main(*sys.argv[1:])
