"""A stand-in for a GPU, on which the real CUDA paths run on a CPU.

Tensors are real `cuda:0` tensors, so autocast, the allocator, running out of memory, the fp16 scaler and the
choice of attention kernel are torch's own. `runtime.c` replaces the CUDA runtime, and `operators.py` runs
each operator with its CPU kernel. There is one card, its streams are synchronous, and it cannot capture a
CUDA graph or run a compiled kernel. It leans on private parts of torch, so it suits only the pinned version.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

HERE = Path(__file__).parent
PACKAGES = Path(sysconfig.get_path("purelib"))
HEADERS = [PACKAGES / "triton/backends/nvidia/include", PACKAGES / "nvidia/cu13/include"]
H100 = {"CARD_GIB": "79.6", "CARD_SM": "90"}
T4 = {"CARD_GIB": "15", "CARD_SM": "75"}


def why_unavailable():
    if not shutil.which("gcc"):
        return "The stand-in card needs gcc."
    if not (PACKAGES / "torch/lib/libtorch_cuda.so").exists() or not all(map(Path.exists, HEADERS)):
        return "The stand-in card needs torch's build for CUDA 13."
    return None


def build(folder):
    """Build the runtime into a folder, and return the variables that give a new process the card."""
    library, includes = folder / "libcuda.so.1", [f"-I{headers}" for headers in HEADERS]
    options = ["-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["gcc", *options, *includes, HERE / "runtime.c", "-o", library], check=True)
    (folder / "libnvidia-ml.so.1").symlink_to(library)
    paths = [HERE / "startup", HERE.parents[1], *filter(None, [os.environ.get("PYTHONPATH")])]
    return H100 | {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "CUDA_VISIBLE_DEVICES": "0",
        "OMP_NUM_THREADS": "1",
        "TORCH_DISABLE_NATIVE_JIT": "1",
        "TRITON_INTERPRET": "1",
        # Unsloth would ask for expandable segments, which the runtime lacks, and compile its kernels.
        "PYTORCH_ALLOC_CONF": "expandable_segments:False",
        "UNSLOTH_COMPILE_DISABLE": "1",
    }


def full_size(variables, folder, cases):
    """Yield the result of each case, which is a function of `full_size.py` and its keywords."""
    own = {"TRITON_INTERPRET": "0", "HF_HUB_OFFLINE": "1", "COCKPIT_HOME": str(folder)}
    own |= {"TRITON_CACHE_DIR": str(folder / "triton"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    command, log = [sys.executable, "-m", "support.card.full_size", json.dumps(cases)], folder / "card.log"
    options = {"env": os.environ | variables | own, "cwd": folder, "stdout": subprocess.PIPE, "text": True}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **options) as process:
        yield from (
            json.loads(line.removeprefix("result")) for line in process.stdout if line.startswith("result")
        )
    assert process.returncode == 0, log.read_text()[-3000:]
