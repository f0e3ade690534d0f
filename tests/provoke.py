"""Provokes real errors, and saves each transcript as tests/data/logs/CAUSE.NAME.log.

python -m tests.provoke build TOOLKITS WORK LOGS   needs the toolkits of scripts/toolkits.sh, and no GPU
python -m tests.provoke run WORK LOGS              runs what that built, on an H100 with driver 580, torch and CuPy
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = {
    "a.cu": """#include <cstdio>
__device__ int twice(int x);
__global__ void kernel(int *out) { *out = twice(21); }
int main() {
    int *out = nullptr;
    cudaError_t error = cudaMalloc(&out, 4);
    if (!error) { kernel<<<1, 1>>>(out); error = cudaGetLastError(); }
    if (error) printf("CUDA error %d: %s\\n", error, cudaGetErrorString(error));
}
""",
    "b.cu": "__device__ int twice(int x) { return 2 * x; }\n",
    "one.cu": '#include "b.cu"\n#include "a.cu"\n',
    "add.cu": "__global__ void add(double *sum) { atomicAdd(sum, 1.0); }\n",
    "copy.cu": '__global__ void copy() { asm volatile("cp.async.commit_group;"); }\n',
    "fence.cu": '__global__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); }\n',
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(p CUDA)\nadd_executable(p one.cu)\n",
    "optix.py": """import sys
from kernelfit.device import bindings, optix
bindings.Cuda.load().use(0)
code, log = optix.Optix.start().compile(open(sys.argv[1], "rb").read(), "")
print(log, f"optixModuleCreate failed with code {code}", sep="\\n")
""",
}
VERSION, SMI = "nvcc --version", "nvidia-smi"
TORCH = "python3 -c \"import torch; x = torch.ones(4, device='cuda'); {}; torch.cuda.synchronize()\"".format
RDC = "nvcc -rdc=true -gencode arch=compute_80,code={}".format

# The toolkit, the commands to build, and the commands to run on the GPU.
CASES = {
    "compiler-too-old-for-target.nvcc": (
        "11.8",
        [VERSION, "nvcc -gencode arch=compute_120,code=sm_120 -c b.cu"],
        [],
    ),
    "compiler-too-old-for-target.option": ("12.4", ["nvcc -arch=sm_100 -c b.cu", VERSION], []),
    "compiler-too-old-for-target.ptxas": ("11.8", ["ptxas -arch=sm_90a new.ptx"], []),
    "compiler-dropped-target.nvcc": ("13.0", ["nvcc -arch=sm_70 -c b.cu"], []),
    "compiler-dropped-target.kepler": (
        "12.9",
        [VERSION, "nvcc -gencode arch=compute_35,code=sm_35 -c b.cu"],
        [],
    ),
    "compiler-dropped-target.cmake": ("13.5", ["cmake -S . -B out -DCMAKE_CUDA_ARCHITECTURES=61"], []),
    "feature-needs-higher-target.atomic": ("12.4", ["nvcc -c add.cu"], []),
    "feature-needs-higher-target.async": ("13.0", ["nvcc -arch=sm_75 -c copy.cu"], []),
    "arch-specific-target.blackwell": ("12.9", ["nvcc -arch=sm_120 -c fence.cu"], []),
    "arch-specific-target.suffix": ("12.4", ["nvcc -arch=sm_90 -c fence.cu"], []),
    "lto-flags.gencode": ("12.4", ["nvcc -dc -gencode arch=compute_70,code=sm_75 -dlto b.cu"], []),
    "lto-flags.virtual": ("12.4", ["nvcc -rdc=true -gencode arch=compute_75,code=lto_75 a.cu b.cu"], []),
    "lto-flags.objects": ("13.0", [RDC("lto_80 -c a.cu b.cu"), "nvcc -arch=sm_80 a.o b.o"], []),
    "device-link.host": ("12.9", ["nvcc -arch=sm_80 -dc a.cu b.cu", "g++ a.o b.o"], []),
    "device-link.extern": ("13.0", ["nvcc -c a.cu"], []),
    "device-link.undefined": ("12.4", ["nvcc -arch=sm_80 -rdc=true a.cu"], []),
    "device-link.arch": ("12.4", [RDC("sm_80 -c b.cu"), "nvcc -arch=sm_90 -rdc=true a.cu b.o"], []),
    "target-flags.order": ("13.0", ["nvcc -gencode arch=compute_90,code=sm_80 -c b.cu"], []),
    "host-compiler-unsupported.gcc": ("11.8", ["nvcc -ccbin g++-12 -c b.cu"], []),
    "toolkit-libraries-mismatched.ptxas": ("12.4", ["ptxas -arch=sm_80 new.ptx"], []),
    "toolkit-libraries-mismatched.cudart": ("12.4", ["nvcc -cudart shared one.cu -o shared", "./shared"], []),
    "driver-install-broken.absent": ("13.0", ["nvcc one.cu -o app", "./app", SMI], []),
    "gpu-older-than-code.program": ("12.9", ["nvcc -arch=sm_100 one.cu -o older"], [SMI, "./older"]),
    "gpu-newer-than-code.program": (
        "12.4",
        ["nvcc -gencode arch=compute_80,code=sm_80 one.cu -o newer", "cuobjdump -all newer"],
        [SMI + " -L", "./newer"],
    ),
    "gpu-newer-than-code.linked": (
        "12.4",
        [RDC("sm_80 a.cu b.cu -o linked")],
        ["./linked", SMI + " --query-gpu=name,driver_version --format=csv"],
    ),
    "ptx-newer-than-driver.program": ("13.5", [VERSION, "nvcc -arch=sm_80 one.cu -o jit"], [SMI, "./jit"]),
    "device-link.units": (
        "12.4",
        ["nvcc -arch=sm_80 -dc a.cu", RDC("sm_80 -c b.cu"), "nvcc -arch=sm_80 a.o b.o -o units"],
        [SMI, "./units"],
    ),
    "jit-environment.disabled": (
        "12.4",
        ["nvcc -arch=sm_80 one.cu -o forbidden"],
        ["CUDA_DISABLE_PTX_JIT=1 ./forbidden"],
    ),
    "jit-environment.forced": (
        "12.4",
        ["nvcc -gencode arch=compute_90,code=sm_90 one.cu -o forced"],
        [SMI, "CUDA_FORCE_PTX_JIT=1 ./forced"],
    ),
    "compression-newer-than-driver.concat": (
        "13.5",
        [
            "nvcc --concat -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90 "
            "one.cu -o joined",
            VERSION,
        ],
        [SMI, "./joined"],
    ),
    "optix-target-above-gpu.ptx": (
        "12.9",
        ["nvcc -ptx -arch=compute_100 raygen.cu"],
        ["python3 optix.py raygen.ptx"],
    ),
    "driver-install-broken.stub": (
        "13.0",
        ["nvcc one.cu -o stubbed"],
        [
            "mkdir -p stubs; ln -sf $CUDA_HOME/lib64/stubs/libcuda.so stubs/libcuda.so.1",
            "LD_LIBRARY_PATH=stubs ./stubbed",
        ],
    ),
    "compiler-dropped-target.nvrtc": (
        "",
        [],
        [
            "python3 -c \"import cupy; cupy.cuda.compiler._NVRTCProgram('').compile(['-arch=sm_70'])\"",
            'python3 -c "import cupy; cupy.show_config()" | grep -i nvrtc',
        ],
    ),
    "ptx-newer-than-driver.cupy": (
        "",
        [],
        ["python3 -c \"import cupy; cupy.RawModule(path='new.ptx').compile()\""],
    ),
    "not-a-compatibility-problem.memory": ("", [], [SMI, TORCH("torch.empty(1 << 40, device='cuda')")]),
    "not-a-compatibility-problem.assert": (
        "",
        [],
        [
            TORCH("x[torch.tensor([9], device='cuda')]"),
            "python3 -m torch.utils.collect_env 2>&1 | grep -i -e cuda -e gpu -e nvidia -e torch",
        ],
    ),
}


def transcript(commands, work, env):
    text = ""
    for command in commands:
        done = subprocess.run(
            command,
            shell=True,
            cwd=work,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        text += f"$ {command}\n{done.stdout}"
    return re.sub(r"GPU-[\da-f-]{36}", "GPU-0", text.replace(str(work), "."))


def build(toolkits, work, logs):
    work.mkdir(parents=True, exist_ok=True)
    for name, text in {**SOURCES, "raygen.cu": (ROOT / "examples/cases/raygen.cu").read_text()}.items():
        (work / name).write_text(text)
    subprocess.run([toolkits / "t13.5/bin/nvcc", "-ptx", "one.cu", "-o", "new.ptx"], cwd=work, check=True)
    for name, (version, commands, later) in CASES.items():
        env = {**os.environ, "PATH": f"{toolkits}/t{version}/bin:{os.environ['PATH']}"}
        text = transcript(commands, work, env).replace(f"{toolkits}/t", "/usr/local/cuda-")
        Path(work if later else logs, f"{name}.log").write_text(text)


def run(work, logs):
    env = {"CUDA_HOME": "/usr/local/cuda", **os.environ}
    for name, (_, _, commands) in CASES.items():
        if commands:
            (logs / f"{name}.log").write_text(
                (work / f"{name}.log").read_text() + transcript(commands, work, env)
            )


if __name__ == "__main__":
    {"build": build, "run": run}[sys.argv[1]](*(Path(name).absolute() for name in sys.argv[2:]))
