"""Discovery, probing and the choice of a backend, with mock modules."""

import re
import subprocess

import pytest

from capping import SANITIZED, Capped
from harness import BUILD, account, mock_module


def test_a_gpu_is_preferred_and_a_software_device_is_not(run, install, answer):
    install("soft")
    assert account(run()).startswith("cpu on ")
    install("mock")
    done = run()
    assert account(done).startswith("mock on Mock 0")
    assert done.stdout == answer


def test_order_and_coverage_rank_one_class(run, install):
    install("mock", "spare")
    assert account(run("-o", "backend.order=spare,mock")).startswith("spare")
    assert account(run("-o", "backend.order=mock,spare")).startswith("mock")
    assert account(run("-o", "backend.order=mock", "-o", "mock.decline_op=1")).startswith("spare")
    both = run("-o", "mock.decline_op=1", "-o", "spare.decline_op=1")
    assert account(both).startswith("mock") and "leaves 1 EMBED node to the CPU" in both.stderr


def test_device_flag(run, install):
    install("mock")
    done = run("-d", 1)
    assert account(done).startswith("mock on Mock 1")
    assert "warning(backend): mock: never ran on a chip" in done.stderr
    assert "not mock (there is no device 2" in run("-d", 2, status=1).stderr


FAULTS = {
    "crash": "crashed while being probed (Aborted)",
    "exit": "crashed while being probed (it called exit)",
    "hang": "did not answer within 1 s",
    "nodriver": "libmock.so.1 was not found; install the mock driver",
    "partial": "lacks a required function",
    "future": "was not built for module ABI 1; update zinc",
    "newer": "was built for module ABI 2, and this zinc has 1; update zinc",
    "stunted": "lacks a required function",
    "noentry": "has no zinc_module_entry",
    "oddpages": "is 96, which is no power of two",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_broken_module(run, install, answer, fault):
    install(fault)
    quick = ["-o", "backend.probe_timeout=1"] if fault == "hang" else []
    done = run(*quick)
    assert done.stdout == answer and FAULTS[fault] in done.stderr
    assert account(done).startswith("cpu on ") and f"not {fault}" in account(done)
    refused = run("--backend", fault, *quick, status=1)
    assert refused.stdout == "" and refused.stderr.count("\n") == 1
    assert FAULTS[fault] in refused.stderr


@pytest.mark.parametrize("size", [0, 100, 5000, 20000])
def test_truncated_module_after_a_remembered_success(run, install, answer, size):
    module = install("mock")
    assert account(run()).startswith("mock")
    module.write_bytes(module.read_bytes()[:size])
    done = run()
    assert done.stdout == answer and account(done).startswith("cpu")
    assert re.search(r"cannot use mock: .*libzinc_mock.so.*reinstall or remove it", done.stderr)


LATE_FAULTS = {
    "wrong=1": "it failed its self-test",
    "fail_create=1": "told to fail at creation",
    "free_mib=100": "Mock 0 has 100 MiB free",
}


@pytest.mark.parametrize("fault", LATE_FAULTS)
def test_auto_goes_on_to_the_next_backend(run, install, answer, fault):
    install("mock", "spare")
    done = run("-o", f"mock.{fault}")
    assert done.stdout == answer and LATE_FAULTS[fault] in done.stderr
    assert account(done).startswith("spare") and "not mock" in account(done)
    assert LATE_FAULTS[fault] in run("-o", f"mock.{fault}", "--backend", "mock", status=1).stderr


def test_too_little_memory_is_the_error_whatever_is_tried_last(zinc, install, tiny_model):
    install("soft")
    huge = ["-o", "scheduler.kv_tokens=1000000000", "-o", "soft.wrong=1", "-p", 0]
    assert re.search(r"backend cpu: .* needs \d+ MiB", zinc.error("serve", tiny_model(), *huge))


def test_a_driver_that_is_not_found_under_a_tight_limit(zinc, install, tiny_model):
    install("nodriver")
    args = ["run", tiny_model(), "hi", "--backend", "nodriver"]
    assert "ulimit" not in zinc.error(*args)
    assert SANITIZED or "ulimit leaves" in Capped(zinc.path, zinc.env).error(*args)


def test_a_matmul_only_module_runs_only_when_named(run, install, answer):
    install("mock")
    assert account(run("-o", "mock.only_op=8")).startswith("cpu")
    done = run("-o", "mock.only_op=8", "--backend", "mock")
    assert account(done).startswith("mock") and done.stdout == answer


def test_context_is_capped_by_memory_and_an_explicit_one_is_not(zinc, install, tiny_model):
    install("mock")
    tight = ["run", tiny_model(), "hi", "--backend", "mock", "-o", "scheduler.step_tokens=8"]
    tight += ["-o", "offload.layers=0"]
    needed = int(re.search(r"needs (\d+) MiB", zinc.error(*tight, "-o", "mock.free_mib=1"))[1])
    tight += ["-o", f"mock.free_mib={needed + 4}"]
    error = zinc.error(*tight, "-c", 4096)
    most = int(re.search(r"the most that fits is -c (\d+)$", error)[1])
    assert 2048 <= most < 4096  # a position takes 1.5 KiB
    assert f"context of {most}," in account(zinc(*tight, "-c", most, "-n", 1))
    assert f"-c {most}" in zinc.error(*tight, "-c", most + 1)
    assert f"context of {most} (all that fits)" in account(zinc(*tight, "-n", 4000, "--seed", 1))


def test_successes_are_remembered_and_failures_are_not(run, install, tmp_path):
    cache = tmp_path / "home/cache/zinc/kernels"
    install("crash")
    run()
    assert not cache.exists()
    install("mock")
    run()
    written = {entry: entry.stat().st_mtime_ns for entry in cache.iterdir()}
    assert len(written) == 2  # the probe and the self-test
    run()
    assert {entry: entry.stat().st_mtime_ns for entry in cache.iterdir()} == written
    for entry in written:
        entry.write_bytes(b"damaged")
    assert account(run()).startswith("mock")
    assert all(entry.stat().st_size > 100 for entry in written)


def test_probing_can_be_skipped(run, install, tmp_path):
    install("mock")
    assert account(run("-o", "backend.probe=0")).startswith("mock")
    assert not (tmp_path / "home/cache").exists()


def test_a_wrong_module_setting_is_bad_usage(run, install):
    install("mock")
    assert "mock.typo is no setting" in run("-o", "mock.typo=1", status=2).stderr
    assert "nearest is 'model.context'" in run("-o", "modle.context=9", status=2).stderr
    run("-o", "cuda.portable=1")  # for a backend that this machine lacks


def test_search_order(zinc, install, tmp_path):
    folders = ["from-env", "from-setting", "home/data/zinc/backends", "lib/zinc/backends"]
    modules = [install("mock", folder=folder) for folder in [*folders, "backends"]]
    setting = f"backend.backend_path=/nowhere:{tmp_path / folders[1]}"
    env = {"ZINC_BACKEND_PATH": str(tmp_path / folders[0])}
    for module in modules:
        listing = zinc("backend", "list", "-o", setting, env=env).stdout
        assert re.findall(r"^mock \((.*)\)$", listing, re.M) == [str(module)]
        module.unlink()


def test_the_working_directory_is_never_searched(zinc, install):
    folder = install("mock", folder="work").parent
    env = zinc.env | {"ZINC_BACKEND_PATH": "::"}
    listing = subprocess.check_output(zinc.command("backend", "list"), cwd=folder, env=env)
    assert listing.startswith(b"cpu (built in)") and b"mock" not in listing


def test_aliases_and_missing_backends(run, install):
    module = install("mock")
    module.rename(module.with_name("libzinc_vk.so"))
    for name in ("vk", "vulkan"):
        assert account(run("--backend", name)).startswith("mock")
    assert "choose from cpu, vulkan" in run("--backend", "rocm", status=1).stderr
    assert "cannot find the module" in run("--backend", "./absent.so", status=1).stderr


def test_an_installed_tree_can_be_moved(zinc, tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path / "a"], check=True)
    zinc.path = (tmp_path / "a").rename(tmp_path / "b") / "bin/zinc"
    assert f"cuda ({tmp_path}/b/lib/zinc/backends/" in zinc("backend", "list").stdout


def test_backend_test_counts_and_exit_status(zinc):
    command = ["backend", "test", mock_module("mock"), "--filter", "add,glu"]
    summary = r"(?s).*\n(\d+) passed, (\d+) failed, (\d+) skipped\n"

    def counts(*flags, status=0):
        done = zinc(*command, "-o", "backend.probe=0", *flags, status=status)
        return [int(n) > 0 for n in re.fullmatch(summary, done.stdout).groups()]

    assert counts() == [True, False, False]
    assert counts("-o", "mock.decline_op=5") == [True, False, True]
    assert counts("-o", "mock.wrong=1", status=1)[1]


def test_steps_are_queued_ahead_only_without_a_cpu_segment(run, install, answer):
    install("mock")

    def queued_behind_each_wait(*flags):
        done = run("-o", "mock.trace=1", *flags)
        assert done.stdout == answer
        return [int(n) for n in re.findall(r"wait \d+ (\d+)", done.stderr)]

    assert queued_behind_each_wait() == [1] * 7 + [0]
    assert queued_behind_each_wait("-o", "scheduler.run_ahead=0") == [0] * 8
    assert set(queued_behind_each_wait("-o", "mock.decline_op=1")) == {0}


@pytest.mark.parametrize(
    ("fault", "says"),
    [("lose_run", "device is lost"), ("refuse_run", "told to refuse"), ("spoil_run", "not finite")],
)
def test_a_failure_while_answering_keeps_the_text_so_far(run, install, answer, fault, says):
    install("mock")
    done = run("-o", f"mock.{fault}=8", status=1)
    assert says in done.stderr.splitlines()[-1]
    assert done.stdout.rstrip("\n") and answer.startswith(done.stdout.rstrip("\n"))


def test_backend_test_fails_if_nothing_ran(zinc):
    flags = ["--filter", "glu/", "-o", "backend.probe=0", "-o", "mock.only_op=1"]
    done = zinc("backend", "test", mock_module("mock"), *flags, status=1)
    assert "\n0 passed, 0 failed" in done.stdout and "declined every case" in done.stderr
