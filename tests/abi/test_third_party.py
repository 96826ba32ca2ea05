"""Someone else's module: the example, built away from the repository against an installed zinc."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, EXHAUSTIVE, Zinc, account, mock_module

BUILD_LINE = (
    "cc -O2 -shared -fPIC $(pkg-config --cflags zinc-module) example.c -o libzinc_example.so"
)


@pytest.fixture(scope="module")
def prefix(session_dir):
    """An installation that has been moved, and has no modules of its own."""
    first = session_dir / "installed"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", first], check=True)
    shutil.rmtree(first / "lib/zinc/backends")
    return first.rename(session_dir / "moved")


@pytest.fixture
def zinc(prefix, tmp_path):
    return Zinc(prefix / "bin/zinc", Zinc.at_home(tmp_path / "home").env)


@pytest.fixture
def source(prefix, tmp_path):
    return shutil.copytree(prefix / "share/doc/zinc/backends/example", tmp_path / "mine")


@pytest.fixture
def build(prefix, source, tmp_path):
    """Builds the example, with these changes to its text, into the user's folder of modules."""

    def run(*changes):
        text = (source / "example.c").read_text()
        assert BUILD_LINE in text
        for old, new in changes:
            assert text.count(old) == 1
            text = text.replace(old, new)
        (source / "example.c").write_text(text)
        env = os.environ | {"PKG_CONFIG_LIBDIR": str(prefix / "share/pkgconfig")}
        subprocess.run(BUILD_LINE, shell=True, cwd=source, env=env, check=True)
        (tmp_path / "home/data/zinc/backends").mkdir(parents=True)
        return shutil.copy(source / "libzinc_example.so", tmp_path / "home/data/zinc/backends")

    return run


def exports(module):
    return subprocess.check_output(["nm", "-D", "--defined-only", "-j", module], text=True).split()


def conforms(zinc, module, cases):
    out = zinc("backend", "test", module, "--filter", cases).stdout
    passed = re.findall(r"^ok +(\S+)", out, re.M)
    return {"matmul/q4_k/odd", "self-test/dense"} <= set(passed) and not re.search(
        "^skip matmul", out, re.M
    )


def test_it_is_listed_and_conforms(zinc, build):
    module = build()
    assert exports(module) == ["zinc_module_entry"]
    listing = zinc("backend", "list").stdout
    assert f"example ({module})\n  0: Example device, software, 4.0 GiB, plain C\n" in listing
    assert conforms(zinc, "example", "" if EXHAUSTIVE else "-large")


def test_it_runs_a_trained_model(zinc, build, smollm2):
    build()
    flags = ["run", smollm2(), "The capital of France is", "--raw", "--temp", 0, "-n", 2]
    done = zinc(*flags, "--backend", "example")
    assert account(done).startswith("example on Example device")
    assert done.stdout.split() == ["Paris."] and "MATMUL" not in done.stderr
    assert account(zinc(*flags)).startswith("cpu")


def test_auto_selection_passes_over_it_even_on_a_gpu(run, build, answer):
    build(("ZN_DEVICE_SOFTWARE", "ZN_DEVICE_DISCRETE"))
    done = run()
    assert account(done).startswith("cpu") and "leaves too much of this model" in done.stderr
    assert run("--backend", "example").stdout == answer


def test_an_indexing_fault_fails_the_self_test(run, build):
    build(("dot(x + t * weight->columns", "dot(x + t / 2 * weight->columns"))
    assert "self-test/dense: matrices: " in run("--backend", "example", status=1).stderr


def test_what_lies_beyond_a_short_table_is_ignored(run, build, answer):
    traps = "".join(
        f".{name} = (void *)abort, " for name in ("state_resize", "device_memory", "extension")
    )
    build((".size = ZN_MODULE_SIZE,", f".size = ZN_END_OF(zn_module, wait), {traps}"))
    assert run("--backend", "example", "--profile", "--vram-limit", "1G").stdout == answer


def test_a_later_module_of_this_version_works(run, build, answer):
    """It has a longer table, and features and a class of device that this zinc does not know."""
    build(
        (
            "static const zn_module module = {",
            "static const struct { zn_module m; int more[8]; } module = {{",
        ),
        (".size = ZN_MODULE_SIZE,", ".size = sizeof module, .features = 1u << 20,"),
        (".wait = wait_for,", ".wait = wait_for}, {1, 2, 3}"),
        ("return &module;", "return &module.m;"),
        ("ZN_DEVICE_SOFTWARE", "77"),
    )
    assert run("--backend", "example").stdout == answer
    assert "not example" not in account(run())  # it ranks last, so is never tried


def test_cmake_finds_the_package(prefix, source, run, answer):
    subprocess.run(["cmake", "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}"], cwd=source, check=True)
    subprocess.run(["cmake", "--build", "b"], cwd=source, check=True)
    assert run("--backend", source / "b/libzinc_example.so").stdout == answer


def test_a_module_built_from_the_version_1_header(zinc, run, answer):
    assert conforms(zinc, mock_module("example"), "matmul/q4_k/odd,self-test")
    assert run("--backend", mock_module("example")).stdout == answer


@pytest.mark.parametrize("compiler", ["cc -xc -std=c99", "c++ -xc++ -std=c++11"])
def test_the_headers_serve_c_and_cpp(prefix, tmp_path, compiler):
    headers = sorted((prefix / "include/zinc").iterdir())
    text = "".join(f"#include <{header.name}>\n" for header in headers)
    text += "const zn_module *zinc_module_entry(const zn_host *h) { (void)h; return NULL; }\n"
    flags = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fvisibility=hidden", "-shared", "-fPIC"]
    command = [*compiler.split(), *flags, f"-I{headers[0].parent}", "-", "-o", tmp_path / "m.so"]
    subprocess.run(command, input=text, text=True, check=True)
    assert exports(tmp_path / "m.so") == ["zinc_module_entry"]


def test_our_own_modules_export_one_symbol():
    modules = list((BUILD / "backends").glob("*.so"))
    assert modules and all(exports(module) == ["zinc_module_entry"] for module in modules)
