"""What can be checked without running the module: its declarations, its MSL and its build."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BUILD, REPO

HERE = Path(__file__).parent
MODULE = REPO / "backends/metal"


def apple(kind):
    """That kind's rows of apple.tsv, without the header that each is from."""
    rows = [line.split("\t") for line in (HERE / "apple.tsv").read_text().splitlines()]
    assert all(re.fullmatch(r"\w+\.h(pp)?", row[-1]) for row in rows if row[0] == kind)
    return {tuple(row[1:-1]) for row in rows if row[0] == kind}


def declared(macro):
    lines = re.findall(rf"^{macro}\((.*)\)$", (MODULE / "api.def").read_text(), re.MULTILINE)
    return [line.split(", ") for line in lines]


def test_methods_are_apples():
    ours = {
        (receiver, selector.strip('"'), result, ", ".join(parameters))
        for receiver, result, _, selector, *parameters in declared("METHOD")
    }
    assert ours == apple("method")
    assert all(row[1].count(":") == len(re.findall("[^,]+", row[3])) for row in ours)


def test_values_classes_and_structs_are_apples():
    values = {(name, str(int(value, 0)), "", "") for name, value in declared("VALUE")}
    assert values == apple("value")
    assert {(name, "", "", "") for (name,) in declared("CLASS")} == apple("class")
    structs = re.findall(r"struct (\w+) \{\n    (NS\w+) (.*);\n\}", (MODULE / "api.h").read_text())
    assert {(name, "", kind, members) for name, kind, members in structs} == apple("struct")


def test_every_message_goes_through_the_table():
    sources = "".join(path.read_text() for path in MODULE.glob("*.c"))
    assert "zn_mtl.send)" not in sources
    assert len(re.findall(r"find_selector\(", sources)) == 1


def lint(path):
    command = [sys.executable, "-S", HERE / "stand_in/compile_msl.py", path]
    return subprocess.run(command, capture_output=True, text=True)


def test_all_the_msl_passes_the_lint(kernels):
    names = re.findall(r"(\w+), \w+_EXTRAS", (REPO / "backends/gpu/include/zinc_gpu.h").read_text())
    unused = {"repack", "skinny_gemm", "gemm_direct", "gemm_dot", "check_fragments"}
    unused |= {"post_misses", "collect_misses", "scatter_rows", "delta_pairs", "delta_scan"}
    unused |= {"gemm_wgmma", "grouped_wgmma", "attention_wgmma", "check_mapping", "deinterleave"}
    unused |= {"grouped_gemm", "mixture_up", "mixture_down"}
    assert sorted(path.stem for path in kernels.glob("*.metal")) == sorted({*names} - unused)
    for path in kernels.glob("*.metal"):
        done = lint(path)
        assert done.returncode == 0, f"{path.name}: {done.stderr}"


MISTAKES = {
    "a wrong address space": ("const device half *inputs", "const threadgroup half *inputs"),
    "no address space": ("const device half *inputs", "const half *inputs"),
    "mixed types": ("max(word_of(a.n_rows, 0), first_token)", "max(0, first_token)"),
    "a matrix of another type": ("simdgroup_half8x8 x;", "simdgroup_float8x8 x;"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_the_lint_finds(kernels, tmp_path, name):
    source = (kernels / "gemm.metal").read_text()
    assert MISTAKES[name][0] in source
    (tmp_path / "gemm.metal").write_text(source.replace(*MISTAKES[name]))
    done = lint(tmp_path / "gemm.metal")
    assert done.returncode != 0 and "error: " in done.stderr


def test_linux_installs_none_of_it():
    scripts = "".join(path.read_text() for path in BUILD.glob("*/*/cmake_install.cmake"))
    assert "libzinc_" in scripts
    assert "libzinc_metal" not in scripts and "stand_in" not in scripts
    assert not list((BUILD / "backends").glob("libzinc_metal*"))


@pytest.mark.exhaustive  # it installs zig and builds everything again
def test_it_builds_for_macos(kernels):
    if "ZINC_TEST_ZIG" not in os.environ and not shutil.which("micromamba"):
        pytest.skip("zig is missing: set ZINC_TEST_ZIG, or install micromamba")
    folder = BUILD / "macos"
    subprocess.run([sys.executable, HERE / "cross_build.py", folder], check=True)
    # Mach-O's 64-bit magic and arm64, then the file's type: a program, or a library or bundle.
    start = bytes.fromhex("cffaedfe 0c000001")
    for name, types in {"bin/zinc": [2], "backends/libzinc_metal.dylib": [6, 8]}.items():
        contents = (folder / name).read_bytes()
        assert contents.startswith(start) and contents[12] in types
    assert b"_zinc_module_entry" in contents and b"Metal.framework" in contents
