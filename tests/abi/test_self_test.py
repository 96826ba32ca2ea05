"""The self-test that a module passes before a model first relies on it."""

import platform
import re
import shlex

import pytest

from harness import account

OPS = {"EMBED": 1, "ADD": 4, "GLU": 5, "MATMUL": 8, "ATTENTION": 10, "SAMPLE": 11, "DELTA_RULE": 18}
DENSE, EXPERTS, RECURRENT = (f"self-test/{part}" for part in ("dense", "experts", "recurrent"))


def cases_run(done):
    return re.findall(r"debug\(backend\): ran (\S+) on (.*) in ", done.stderr)


# The mock spoils the outputs of an op; a product reaches them through a GLU or a sum.
WRONG = {
    "matvec": (["wrong_alone={GLU}"], "matrix by vector: .* row 0 of 1:"),
    "GEMM": (["wrong_many={ADD}"], "matrices: .* row 68 of 69:"),
    "decode attention": (["wrong_alone={ATTENTION}"], "attention: .* row 0 of 1:"),
    "prefill attention": (["wrong_many={ATTENTION}"], "attention: .* row 68 of 69:"),
    "embedding": (["wrong_many={EMBED}"], "exceeds 0.002"),
    "sampling": (["wrong_alone={SAMPLE}"], "cannot give token"),
    "matvec alone": (["only_op={MATMUL}", "wrong_alone={MATMUL}"], "matrix by vector"),
    "GEMM alone": (["only_op={MATMUL}", "wrong_many={MATMUL}"], "matrices"),
    "attention without ROPE": (["decline_op=7", "wrong_many={ATTENTION}"], "attention"),
    "crash": (["crash=1"], r"crashed .*\(Aborted\)"),
}


@pytest.mark.parametrize("kernel", WRONG)
def test_a_wrong_kernel_is_caught(run, install, kernel):
    install("mock")
    settings, says = WRONG[kernel]
    flags = [word for setting in settings for word in ("-o", f"mock.{setting.format(**OPS)}")]
    done = run("--backend", "mock", *flags, status=1)
    assert done.stdout == "" and re.search(f"failed its self-test; .*{says}", done.stderr)


def test_the_failure_is_a_bug_report(zinc, run, install, answer, tmp_path):
    install("mock", folder="someone's modules")
    zinc.env |= {"MOCK_DRIVER": "Mockware 7", "ZINC_BACKEND_PATH": f"{tmp_path}/someone's modules"}
    flags = ["-d", 0, "-o", f"mock.wrong_many={OPS['ATTENTION']}"]
    done = run(*flags)
    assert done.stdout == answer and account(done).startswith("cpu")
    (report,) = re.findall(r"warning\(backend\): cannot use mock: (.*)", done.stderr)
    assert run(*flags, "--backend", "mock", status=1).stderr.endswith(f"{report}\n")

    version, system = zinc("--version").stdout.splitlines()[0], platform.uname()
    for fact in (
        f"{version}; module mock, build test, sha256 ",
        "; device Mock 0; driver Mockware 7; ",
        f"; system {system.system} {system.release} {system.machine}; ",
    ):
        assert fact in report
    detail, command = re.search(f"; {DENSE}: (.*); to reproduce: zinc (.*)", report).groups()
    assert re.search(r"error [\d.]+ exceeds 0.005", detail)
    assert re.search(
        f"^FAIL {DENSE} +{re.escape(detail)}$", zinc(*shlex.split(command), status=1).stdout, re.M
    )


def test_a_pass_holds_until_something_changes(run, install, tmp_path):
    module = install("mock", "spare")
    once = [(DENSE, "Mock 0")]
    assert cases_run(run("--debug")) == once  # and the spare, which is not needed, has none
    # What is left after a restart: the probes are void.
    for entry in (tmp_path / "home/cache/zinc/kernels").iterdir():
        if b"\nzinc-self-test-1\n" not in entry.read_bytes():
            entry.unlink()
    assert cases_run(run("--debug")) == []
    assert cases_run(run("--debug", "-o", "spare.trace=0", "-t", 1)) == []
    assert cases_run(run("--debug", "-o", "mock.trace=0")) == once
    assert cases_run(run("--debug", env={"MOCK_DRIVER": "newer"})) == once
    assert cases_run(run("--debug", "--backend", "mock", "-d", "0,1")) == [(DENSE, "Mock 1")]
    module.write_bytes(module.read_bytes() + b"\0")
    assert cases_run(run("--debug")) == once


def test_a_failure_is_followed_by_the_safer_option(zinc, run, install, answer):
    install("mock")
    zinc.env["MOCK_SAFER"] = "careful=1"
    wrong = ["-o", "mock.wrong=1"]
    for choice in ("auto", "mock"):
        done = run(*wrong, "--backend", choice)
        assert done.stdout == answer and account(done).startswith("mock")
        assert re.search("again with -o mock.careful=1, .*failed its self-test", done.stderr)
    assert re.search(r"passes only with -o mock.careful=1.*\[WARN\]", zinc("check", *wrong).stdout)
    assert "again" not in run().stderr
    # The user's own choice stands, and an option that does not help leaves the CPU.
    assert account(run(*wrong, "-o", "mock.careful=0")).startswith("cpu")
    assert account(run("-o", "mock.crash=1")).startswith("cpu")


def test_a_failure_is_not_remembered(run, install):
    install("mock")
    for _ in range(2):
        assert cases_run(run("--debug", "-o", "mock.wrong=1")) == [(DENSE, "Mock 0")]


def test_other_kernels_are_tested_when_a_model_needs_them(zinc, run, install, tiny_model):
    install("mock")
    hybrid = ["run", tiny_model("qwen35moe"), "hi", "-n", 1, "--backend", "mock"]
    run()
    assert cases_run(zinc(*hybrid, "--debug")) == [(f"{EXPERTS},{RECURRENT}", "Mock 0")]

    wrong = ["-o", f"mock.wrong_alone={OPS['DELTA_RULE']}"]
    assert account(run(*wrong)).startswith("mock")
    assert f"; {RECURRENT}: " in zinc.error(*hybrid, *wrong)
    # The check runs every case, and its failure takes back the pass.
    zinc("check", *wrong, status=1)
    assert cases_run(run("--debug", *wrong)) == [(DENSE, "Mock 0")]


def test_a_test_that_never_ends_is_stopped(run, install):
    install("mock")
    done = run("-o", "backend.probe_timeout=0.4", "-o", "mock.delay_ms=100000")
    assert account(done).startswith("cpu") and "did not answer within" in done.stderr
