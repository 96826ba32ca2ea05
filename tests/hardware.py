"""Marks for parameters that need hardware or an exhaustive run. conftest.py deselects by them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

GPU_NODES = {"cuda": ["nvidiactl", "dxg"], "hip": ["kfd"], "vulkan": ["nvidiactl", "dri/renderD*"]}
# These settings make one GPU take the paths that others take by default.
STAND_INS = {
    "cuda": {
        "geforce": ["portable=1", "tune=gemm_int8=1,gemm_half_sums=1,skinny_tokens=16"],
        "f16-accumulators": ["tune=gemm_int8=0,gemm_half_sums=1"],
        "warpgroups": ["tune=skinny_tokens=0,wgmma_gemm_rows=1,wgmma_attn_rows=1"],
    },
    "vulkan": {
        "geforce": ["tune=gemm_half_sums=1"],
        "no-matrices": ["cooperative_matrix=0"],
        "unknown-layout": ["matrix_layout=0"],
        "arc": ["tune=few_registers=1,gemm_direct=0,skinny_tokens=32,prefill_width=64"],
    },
    "hip": {},
}


def module_flags(backend: str, settings: Sequence[str]) -> list[str]:
    return [word for setting in settings for word in ("-o", f"{backend}.{setting}")]


def has_gpu(backend: str) -> bool:
    # Only the hardware decides: a module that fails on a machine with a GPU must fail the tests.
    return any(any(Path("/dev").glob(node)) for node in GPU_NODES[backend])


GIVEN = os.environ.get("ZINC_TEST_BACKENDS")
BACKENDS = GIVEN.split(",") if GIVEN else ["cpu", *filter(has_gpu, GPU_NODES)]
GPU_BACKENDS = [name for name in BACKENDS if name != "cpu"]


def on_backends(*names: str, args: Sequence[object] | None = None) -> list[Any]:
    """Parameters that are a backend's name, or pairs of that and each of `args`."""
    rests = [()] if args is None else [(arg,) for arg in args]
    mark = pytest.mark.on_backend
    return [pytest.param(name, *rest, marks=mark(name=name)) for name in names for rest in rests]


def sampled(in_sample: bool, *values: object) -> Any:
    """A parameter that is left to exhaustive runs, unless it is in the usual sample."""
    return pytest.param(*values, marks=[] if in_sample else [pytest.mark.exhaustive])
