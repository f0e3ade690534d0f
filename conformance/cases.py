"""Seeded cases for one compute capability: which images a fatbin holds, in what order, under which variables."""

import random
from itertools import permutations

from conformance.images import pool

SWITCHES = [
    *(
        {name: "1"}
        for name in ("CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT")
    ),
    {"CUDA_FORCE_JIT": "1", "CUDA_FORCE_PTX_JIT": "0"},
    {"CUDA_DISABLE_JIT": "1", "CUDA_DISABLE_PTX_JIT": "0"},
    {"CUDA_FORCE_PTX_JIT": "1", "CUDA_DISABLE_PTX_JIT": "1"},
]
MIXED, SWITCHED = 500, 40


def _target(name):
    return int(name.split("-")[2].rstrip("af"))


def cases(cc):
    """Every image alone; each order of two that tie; then random mixes, mostly of targets near the GPU's."""
    names, draw = sorted(pool()), random.Random(cc)
    yield from (([name], {}) for name in names)
    own = max(target for target in map(_target, names) if target <= cc)
    for kind in ("cubin", "ptx"):
        tied = [name for name in names if name.endswith(f"-{kind}-{own}-none")]
        yield from ((list(pair), {}) for pair in permutations(tied, 2))
    weights = [8 if _target(name) == own else 3 if own - 15 <= _target(name) < own else 1 for name in names]
    for env in [{}] * MIXED + SWITCHES * SWITCHED:
        yield list(dict.fromkeys(draw.choices(names, weights, k=draw.choice([1, 2, 2, 3, 3, 4, 6])))), env
