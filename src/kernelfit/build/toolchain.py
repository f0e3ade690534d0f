"""Finds NVIDIA's tools on this machine, and their version."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kernelfit.catalog import toolkits
from kernelfit.catalog.toolkits import Toolkit
from kernelfit.model.errors import ToolError

RELEASE = re.compile(r"release (\d{1,2})\.(\d{1,2})")


def _folders() -> Iterator[Path]:
    for name in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(name):
            yield Path(os.environ[name], "bin")
    # NVIDIA's wheels: nvidia/cu13/bin from CUDA 13 on, nvidia/cuda_nvcc/bin before.
    for entry in filter(None, sys.path):
        yield from sorted(Path(entry).glob("nvidia/cu*/bin"))


def find_tool(name: str) -> str | None:
    """On PATH, under CUDA_HOME, or in an installed wheel."""
    return shutil.which(name) or next(filter(None, (shutil.which(name, path=str(f)) for f in _folders())), None)


@cache
def toolkit_of(tool: str) -> Toolkit:
    try:
        output = subprocess.run([tool, "--version"], capture_output=True, text=True, timeout=60, check=False).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"cannot run {tool}: {error}") from error
    found = RELEASE.search(output)
    if not found:
        raise ToolError(f"`{tool} --version` names no CUDA release")
    return toolkits.nearest((int(found[1]), int(found[2])))


def local_toolkit() -> Toolkit | None:
    """That of the nvcc on PATH."""
    nvcc = shutil.which("nvcc")
    return toolkit_of(nvcc) if nvcc else None
