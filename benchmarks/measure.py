"""Times whole processes, and watches their heap. Linux only."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path


def seconds(command, runs):
    """The best of several runs. Exit 1 is a finding, and so a run like any other."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        done = subprocess.run(
            command, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        times.append(time.perf_counter() - start)
        if done.returncode > 1:
            raise RuntimeError(f"{command}: {done.stderr[-500:]}")
    return min(times)


def _anonymous(pid):
    with suppress(OSError, TypeError):
        own = int(re.search(r"Pss_Anon:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        children = (
            child
            for path in Path(f"/proc/{pid}/task").glob("*/children")
            for child in path.read_text().split()
        )
        return own + sum(map(_anonymous, children))
    return 0


def heap(command):
    """Peak anonymous memory of the process and its children, in MB. Mapped files are the page cache's, and left out."""
    peak = 0
    with subprocess.Popen(
        command, shell=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, _anonymous(process.pid))
            time.sleep(0.005)
    return peak * 1024 / 1e6
