"""Kernels that wait for the CPU's experts, on lavapipe, with faults planted in them."""

import shutil
import subprocess

import pytest

from expert_caching import check_cache, small_mixture
from harness import BUILD, REPO
from variants import write_tokens

FLAGS = ["--backend", "vulkan", "-o", "backend.probe=0", "-o", "vulkan.validate=1", "--debug"]
DAWDLE = "for (uint i = 0; i < 200000 && Mapped(mailbox).at[ZN_MAIL_ANSWERED] != ~0u; i++) {}"
FAULTS = {
    # The request's number is there long before its input.
    "post_misses": (
        "    uint sum = 0;\n",
        f"if (thread_id() == 0) {{ Mapped(mailbox).at[ZN_MAIL_POSTED] = posted + 1; {DAWDLE} }}"
        "barrier(); uint sum = 0;",
    ),
    # The first reading of the results has a stale word.
    "collect_misses": (
        "        uint sum = 0;\n",
        "uint sum = 0; if (reading == 0 && thread_id() == 1) words[0] = floatBitsToUint(100);",
    ),
    # The kernel never sees the host's writes.
    "check_mapping": ("done + 1, turns", "~0u, turns"),
}


@pytest.fixture
def planted(lavapipe, tmp_path):
    def plant(*names):
        shutil.copy(BUILD / "spirv/unoptimised/matvec.spv", tmp_path)  # it compiles sooner
        folders = [f"-I{REPO / 'kernels' / name}" for name in ("shared", "glsl", "glsl/ops")]
        for name in names:
            text, source = (REPO / f"kernels/glsl/ops/{name}.comp").read_text(), tmp_path / "k.comp"
            assert text.count(FAULTS[name][0]) == 1
            source.write_text(text.replace(*FAULTS[name]))
            command = ["glslc", "--target-env=vulkan1.3", "-DCOOPERATIVE=0", *folders, source]
            subprocess.run([*command, "-o", tmp_path / f"{name}.spv"], env=lavapipe.env, check=True)
        return [*FLAGS, "-o", f"vulkan.kernel_dir={tmp_path}"]

    return plant


@pytest.mark.parametrize(
    ("faults", "says"),
    [
        (("post_misses", "collect_misses"), "kernels will wait for the CPU"),
        (("check_mapping",), "the host will drive each layer"),
    ],
    ids=["late writes", "unseen writes"],
)
def test_results_are_right(lavapipe, planted, tmp_path, faults, says):
    """Steps have 2 rows, and the last has one."""
    flags = [*planted(*faults), "-o", "vulkan.tune=experts_polled=2,experts_deadline_ms=10000"]

    def run(*args):
        done = lavapipe(*args, *flags)
        assert says in done.stderr and "validation" not in done.stderr.lower()
        return done

    assert check_cache(run, tmp_path, "gptoss", 2)["cpu"] > 0.1


def test_a_missed_deadline_is_an_error(lavapipe, planted, tmp_path):
    flags = ["--tokens", write_tokens(tmp_path, 27), "--out", tmp_path / "out", "--chunk", 2]
    flags += ["-o", "offload.expert_cache=50", *planted()]
    flags += ["-o", "vulkan.tune=experts_polled=2,experts_deadline_ms=0"]
    done = lavapipe("logits", small_mixture(tmp_path, "gptoss"), *flags, status=1)
    assert "the GPU waited 0 ms for the CPU" in done.stderr and not (tmp_path / "out").exists()
