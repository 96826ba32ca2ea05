"""What the modules declare for themselves, against the makers' headers and libraries."""

import re
import subprocess

import pytest

from emulation import REAL_COMPILERS, toolkit_file
from harness import BUILD, REPO

SOURCES = REPO / "backends/cuda_hip"

# Two signatures agree if each argument travels in the same way, and a pointer to a number points
# to as many bytes. Handles and addresses are both 8 bytes.
PRELUDE = """
#include <cstddef>
#include <type_traits>
#define _Alignas alignas
#include "runtime.h"
#define SAME(a, b) static_assert((a) == (b), #a);
template <class T> constexpr size_t target() {
    using P = std::remove_pointer_t<T>;
    if constexpr (std::is_pointer_v<T> && std::is_scalar_v<P>)
        return sizeof(P) + 100 * std::is_floating_point_v<P>;
    return 0;
}
template <class A, class B> constexpr bool alike = sizeof(A) == sizeof(B) &&
    std::is_floating_point_v<A> == std::is_floating_point_v<B> &&
    (!target<A>() || !target<B>() || target<A>() == target<B>());
template <class R, class... A, class S, class... B>
constexpr bool agree(R (*)(A...), S (*)(B...)) { return alike<R, S> && (alike<A, B> && ...); }
#define OWN(name, parameters) static_assert(agree(name, (int(*) parameters)0), #name);
"""

CHECKS = {
    "cuda": """
        #include <cuda.h>
        #include <nvrtc.h>
        #define CONSTANT(name, cuda, hip, value) SAME(cuda, value)
        #define COMMON(name, cuda, hip, parameters) OWN(cuda, parameters)
        #define AT(theirs, ours) \\
            SAME(offsetof(CUlaunchConfig, theirs), offsetof(zn_cuda_launch_config, ours))
        ZN_CUDA_CONSTANTS(SAME) ZN_CUDA_FUNCTIONS(OWN) ZN_NVRTC_FUNCTIONS(OWN)
        AT(blockDimX, block) AT(sharedMemBytes, shared_bytes) AT(hStream, stream)
        AT(attrs, attributes) AT(numAttrs, n_attributes)
        SAME(sizeof(CUlaunchAttribute), sizeof(zn_cuda_launch_attribute))
        SAME(offsetof(CUlaunchAttribute, value), offsetof(zn_cuda_launch_attribute, value))
    """,
    "hip": """
        #define __HIP_PLATFORM_AMD__
        #define __HIP_DISABLE_CPP_FUNCTIONS__
        #include <hip/hip_runtime_api.h>
        #include <hip/hiprtc.h>
        #define CONSTANT(name, cuda, hip, value) SAME(hip, value)
        #define COMMON(name, cuda, hip, parameters) OWN(hip, parameters)
        #define AT(name, type, offset) \\
            SAME(offsetof(hipDeviceProp_tR0600, name), offsetof(zn_hip_properties, name)) \\
            SAME(sizeof(hipDeviceProp_tR0600::name), sizeof(type))
        ZN_HIP_PROPERTIES(AT) ZN_HIP_FUNCTIONS(OWN)
        SAME(hipHostMallocCoherent, ZN_HIP_HOST_COHERENT)
        SAME(sizeof(hipDeviceProp_tR0600), sizeof(zn_hip_properties))
        SAME(agree(hipGetErrorString, decltype(zn_runtime::hipGetErrorString)()), true)
        SAME(HIP_VERSION, HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 +
                          HIP_VERSION_PATCH)
    """,
}
HEADERS = {"cuda": "include/cuda.h", "hip": "include/hip/hip_runtime_api.h"}


@pytest.mark.parametrize("module", CHECKS)
def test_declarations_match_the_makers_headers(module):
    header = toolkit_file(module, HEADERS[module])
    source = PRELUDE + CHECKS[module]
    source += (
        "ZN_RUNTIME_CONSTANTS(CONSTANT) ZN_RUNTIME_FUNCTIONS(COMMON) ZN_RTC_FUNCTIONS(COMMON)\n"
    )
    if module == "cuda":  # each name is the version that the header selects
        for name in re.findall(r"\b(cu\w+)_v2,", (SOURCES / "runtime.h").read_text()):
            source += f"#ifndef {name}\n#error {name} has no versions\n#endif\n"
    flags = [f"-I{REPO / 'backends' / name}" for name in ("abi", "common", "cuda_hip")]
    flags += ["-isystem", header.parents[HEADERS[module].count("/") - 1]]
    command = ["g++", "-std=c++17", "-fsyntax-only", "-w", *flags, "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def exports(library):
    listed = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    return {name.split("@")[0] for name in listed.split()}


def test_rocm_exports_what_is_declared():
    compiler = toolkit_file("hip", REAL_COMPILERS["hip"])
    runtime = compiler.with_name(compiler.name.replace("hiprtc", "amdhip64"))
    text = (SOURCES / "runtime.h").read_text() + (SOURCES / "hip_api.h").read_text()
    declared = set(re.findall(r"\b(hip\w+),[\s\\]+\(", text))
    assert len(declared) > 30 and declared <= exports(compiler) | exports(runtime)


@pytest.mark.parametrize("module", CHECKS)
def test_module_exports_one_symbol(module):
    assert exports(BUILD / f"backends/libzinc_{module}.so") == {"zinc_module_entry"}
