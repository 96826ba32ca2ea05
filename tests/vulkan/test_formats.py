"""A weight type that the GLSL does not know must not decode as another."""

import re
import shutil
import subprocess

import pytest

from harness import REPO


@pytest.mark.parametrize(("quant", "listed"), [("q5_k", True), ("q5_k", False), ("q4_0", False)])
def test_a_type_with_no_row_decodes_to_nan(lavapipe, tmp_path, quant, listed):
    kernels = shutil.copytree(REPO / "kernels", tmp_path / "kernels")
    if not listed:  # Under another number, no row matches the type that the host asks for.
        table = kernels / "shared/types.def"
        text, n = re.subn(
            rf"X\(\d+, {quant.upper()},", f"X(63, {quant.upper()},", table.read_text()
        )
        assert n == 1
        table.write_text(text)
    folders = [f"-I{kernels / name}" for name in ("shared", "glsl", "glsl/formats")]
    source, spirv = kernels / "glsl/ops/embed.comp", tmp_path / "embed.spv"
    command = ["glslc", "--target-env=vulkan1.3", "-DCOOPERATIVE=0", *folders, source, "-o", spirv]
    subprocess.run(command, env=lavapipe.env, check=True)
    flags = ["--filter", f"embed/{quant}", "-o", f"vulkan.kernel_dir={tmp_path}"]
    flags += ["-o", "backend.probe=0"]
    out = lavapipe("backend", "test", "vulkan", *flags, status=0 if listed else 1).stdout
    assert listed or re.search(r"^FAIL embed.*\bnan\b", out, re.MULTILINE), out
