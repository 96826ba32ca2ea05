#!/usr/bin/env python3
"""Measure the first NVIDIA GPU's memory rate, and that of zinc's matrix instruction.

It needs the driver, and NVRTC on the library path or under CUDA_HOME.
"""

import ctypes as c
import os
import sys
import time
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cu")
BYTES, THREADS, STEPS = 2 << 30, 256, 20000
PROCESSORS, MAJOR, MINOR = 16, 75, 76  # attributes of a device


def call(library: c.CDLL, name: str, *arguments: object) -> None:
    if status := getattr(library, name)(*arguments):
        raise OSError(f"{name} failed with status {status}")


def open_compiler() -> c.CDLL:
    folders = ["", f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/lib64/"]
    for path in (f"{folder}libnvrtc.so.{major}" for major in (13, 12) for folder in folders):
        try:
            return c.CDLL(path)
        except OSError:
            continue
    raise OSError("NVRTC was not found; set CUDA_HOME")


def compile_kernels(architecture: int) -> bytes:
    nvrtc, program, size = open_compiler(), c.c_void_p(), c.c_size_t()
    call(nvrtc, "nvrtcCreateProgram", c.byref(program), SOURCE.read_bytes(), None, 0, None, None)
    options = (c.c_char_p * 1)(f"--gpu-architecture=sm_{architecture}".encode())
    call(nvrtc, "nvrtcCompileProgram", program, 1, options)
    call(nvrtc, "nvrtcGetCUBINSize", program, c.byref(size))
    code = c.create_string_buffer(size.value)
    call(nvrtc, "nvrtcGetCUBIN", program, code)
    return code.raw


def measure() -> dict[str, float]:
    cuda, context, module, memory = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p(), c.c_uint64()

    def attribute(which: int) -> int:
        value = c.c_int()
        call(cuda, "cuDeviceGetAttribute", c.byref(value), which, 0)
        return value.value

    def seconds(name: str, blocks: int, n: int) -> float:
        """Of one launch, at best."""
        function, count, times = c.c_void_p(), c.c_uint64(n), []
        call(cuda, "cuModuleGetFunction", c.byref(function), module, name.encode())
        arguments = (c.c_void_p * 3)(*map(c.addressof, (memory, memory, count)))
        for _ in range(5):
            started = time.perf_counter()
            for _ in range(10):
                call(
                    cuda,
                    "cuLaunchKernel",
                    function,
                    blocks,
                    1,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    None,
                    arguments,
                    None,
                )
            call(cuda, "cuCtxSynchronize")
            times.append((time.perf_counter() - started) / 10)
        return min(times)

    call(cuda, "cuInit", 0)
    call(cuda, "cuDevicePrimaryCtxRetain", c.byref(context), 0)
    call(cuda, "cuCtxSetCurrent", context)
    code = compile_kernels(10 * attribute(MAJOR) + attribute(MINOR))
    call(cuda, "cuModuleLoadData", c.byref(module), code)
    call(cuda, "cuMemAlloc_v2", c.byref(memory), c.c_size_t(BYTES))
    call(cuda, "cuMemsetD8_v2", memory, 0x11, c.c_size_t(BYTES))
    blocks = 4 * attribute(PROCESSORS)
    teraflop = blocks * THREADS // 32 * STEPS * 8 * 2 * 16 * 16 * 8 / 1e12
    limits = {
        "gb_s": BYTES / 1e9 / min(seconds("read_memory", n * blocks, BYTES // 16) for n in (1, 2)),
        "tflop_s": teraflop / seconds("f32_sums", blocks, STEPS),
        "tflop_s_f16_sums": teraflop / seconds("f16_sums", blocks, STEPS),
    }
    call(cuda, "cuDevicePrimaryCtxRelease_v2", 0)
    return limits


if __name__ == "__main__":
    try:
        print(*(f"{name} {figure:.0f}" for name, figure in measure().items()), sep="\n")
    except OSError as error:
        sys.exit(str(error))
