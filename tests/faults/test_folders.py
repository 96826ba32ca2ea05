"""zinc's own folders: full, read-only, damaged, missing, or shared with another process."""

import contextlib
import functools
import os
import random
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import Zinc, mock_module
from managing import stock
from serving import Server

PROBED = ["--backend", mock_module("mock"), "--debug"]
# Permissions do not hold root back, so these are real mounts, which only the one process sees.
# The working directory still reaches the folder that a mount hides.
DISKS = {
    "read-only": 'mount --bind "$HOME" "$HOME"; mount -o remount,bind,ro "$HOME"; exec "$@"',
    "full": """cd "$HOME"; mount -t tmpfs -o size=4m tmpfs "$HOME"; cp -a . "$HOME"
        head -c 4m /dev/zero >"$HOME/filler" 2>/dev/null || truncate -s -"$ROOM" "$HOME/filler"
        "$@" && status=0 || status=$?
        rm "$HOME/filler"; rm -rf cache config; cp -a "$HOME/." .; exit $status""",
}
SAYS = {
    "read-only": "Read-only file system; use a disk that can be written",
    "full": "No space left on device; free some disk space",
}
each_disk = pytest.mark.parametrize("disk", DISKS)


class OnDisk(Zinc):
    """The executable, when its home is on such a disk. A full one has `room` bytes left."""

    def __init__(self, zinc, disk, room=0):
        super().__init__(zinc.path, zinc.env | {"ROOM": str(room)})
        Path(self.env["HOME"]).mkdir(exist_ok=True)
        self.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-ec", DISKS[disk], "sh"]
        trial = [*self.prefix, "true"]
        if not shutil.which("unshare") or subprocess.run(trial, env=self.env).returncode:
            pytest.skip("this machine does not let a process have mounts of its own")

    def command(self, *args):
        return [*self.prefix, *super().command(*args)]


def files(zinc, under=""):
    paths = (Path(zinc.env["HOME"]) / under).rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file() and path.suffix != ".lock"}


def kernels(zinc):
    return files(zinc, "cache/zinc/kernels")


# ---- Full and read-only ----


@each_disk
def test_a_model_runs_though_nothing_can_be_remembered(zinc, gpu, ask, answer, disk):
    done = OnDisk(zinc, disk)(*ask, *PROBED)
    assert done.stdout == answer and f"{SAYS[disk]}\n" in done.stderr
    assert "compiled " in OnDisk(gpu, disk)(*ask, *gpu.flags, "--debug").stderr
    assert files(zinc) == {}


@each_disk
def test_what_was_cached_still_serves(gpu, ask, disk):
    gpu(*ask, *gpu.flags)
    before = files(gpu)
    assert "compiled " not in OnDisk(gpu, disk)(*ask, *gpu.flags, "--debug").stderr
    assert files(gpu) == before


@each_disk
def test_the_check_names_the_disk(zinc, disk):
    report = OnDisk(zinc, disk)("check", "--backend", "cpu").stdout
    assert "kernels are compiled at every start" in report and SAYS[disk] in report


@each_disk
def test_installed_models_and_the_default_survive(zinc, hub, model, ask, answer, disk):
    stock(zinc, hub, model)
    for name in ("two", "one"):
        zinc("model", "pull", name)
    zinc("model", "use", "one")
    before, cramped = files(zinc), OnDisk(zinc, disk)
    assert SAYS[disk] in cramped.error("model", "use", "two")
    refusal = cramped.error("model", "pull", "acme/huge:Q8_0")
    assert SAYS[disk] in refusal or (disk == "full" and "XDG_CACHE_HOME" in refusal)
    assert cramped("run", "one", *ask[2:], *PROBED).stdout == answer
    assert {k: v for k, v in files(zinc).items() if k in before} == before
    assert not [path for path in files(zinc) if path.suffix == ".zinc-tmp"]


def test_a_disk_with_room_for_a_model_but_not_its_manifest(zinc, hub, model, model_cache):
    stock(zinc, hub, model)
    zinc("model", "list")  # so that the probes' records take none of the room
    page = resource.getpagesize()
    cramped = OnDisk(zinc, "full", room=-(-model.stat().st_size // page) * page)
    assert SAYS["full"] in cramped.error("model", "pull", "one")
    assert "is not installed" in zinc.error("model", "info", "--model-id", "one")
    zinc("model", "pull", "one")
    assert (model_cache / "models/one/model.gguf").read_bytes() == model.read_bytes()


def test_a_limit_on_the_size_of_files(zinc, ask, answer):
    """The system's answer to that is a signal, which kills a process that does not expect it."""
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    options = {"env": zinc.env, "capture_output": True, "text": True, "preexec_fn": limit}
    done = subprocess.run(zinc.command(*ask, *PROBED), **options)
    assert (done.returncode, done.stdout) == (0, answer) and files(zinc) == {}
    assert "File too large; raise ulimit -f" in done.stderr


# ---- Damaged ----

DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[:-1],
    "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "zeroed": lambda data: bytes(len(data)),
    "noise": lambda data: random.Random(1).randbytes(len(data)),
    "lengthened": lambda data: data + b"\0",
    "a later format": lambda data: data.replace(b"zinc-cache-1", b"zinc-cache-9"),
}


def test_damaged_probes_and_self_tests_are_made_again(zinc, ask, answer):
    zinc(*ask, *PROBED)
    sound = kernels(zinc)
    assert len(sound) == 2 and "ran self" not in zinc(*ask, *PROBED).stderr
    for path, data in sound.items():
        path.write_bytes(DAMAGE["one bit"](data))
    done = zinc(*ask, *PROBED)
    assert done.stdout == answer and "ran self" in done.stderr and kernels(zinc) == sound


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_kernels_are_compiled_again(gpu, ask, damage):
    want, sound = gpu(*ask, *gpu.flags).stdout, kernels(gpu)
    for path, data in sound.items():
        path.write_bytes(DAMAGE[damage](data))
    done = gpu(*ask, *gpu.flags, "--debug")
    assert done.stdout == want and done.stderr.count("compiled ") == len(sound) > 2
    assert kernels(gpu) == sound


def test_damaged_timings_give_way_to_the_defaults(gpu, ask):
    gpu.env["EMULATED_SLOW_THREADS"] = "512"
    flags = [*gpu.flags, "-o", "cuda.tune=timed_columns=256", "-o", "backend.tune=1"]
    gpu("tune", *flags)
    assert "is tuned to" in gpu(*ask, *flags, "--debug").stderr
    ((path, data),) = (item for item in kernels(gpu).items() if b"matvec_threads=" in item[1])
    path.write_bytes(data.replace(b"matvec_threads=", b"matvec_threads=0"))
    assert "is tuned to" not in gpu(*ask, *flags, "--debug").stderr


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink(path, path)])
def test_an_entry_that_is_no_file(gpu, ask, make):
    want = gpu(*ask, *gpu.flags).stdout
    for path in kernels(gpu):
        path.unlink()
        make(path)
    options = {"env": gpu.env, "capture_output": True, "text": True, "timeout": 20}
    assert subprocess.run(gpu.command(*ask, *gpu.flags), check=True, **options).stdout == want


# ---- No HOME ----


@pytest.fixture(params=[{}, {"HOME": "", "XDG_CACHE_HOME": "relative"}], ids=["unset", "empty"])
def homeless(request, zinc, tmp_path, monkeypatch):
    """It may not fall back on the working directory."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    env = {k: v for k, v in zinc.env.items() if k != "HOME" and not k.startswith("XDG_")}
    yield Zinc(zinc.path, env | request.param)
    assert not list((tmp_path / "here").iterdir())


def test_a_file_runs_and_is_served_with_no_home(homeless, model, ask, answer, tmp_path):
    assert homeless(*ask, *PROBED).stdout == answer
    assert "set HOME or XDG_CACHE_HOME" in homeless("check", "--backend", "cpu").stdout
    with contextlib.closing(Server(homeless, tmp_path / "log", model, "-c", 256)) as server:
        assert server.chat().usage.completion_tokens > 0
        assert [row.id for row in server.client.models.list()] == [server.chat().model]
        refusal = server("/v1/models/pull", {"model": "smollm2-135m"})
        assert "set HOME or XDG_CACHE_HOME" in refusal.json["error"]["message"]


def test_what_needs_a_home_asks_for_one(homeless):
    for verb in ("model pull", "model use", "model rm", "run"):
        assert "set HOME or XDG_CACHE_HOME" in homeless.error(*verb.split(), "smollm2-135m")


# ---- Shared ----


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [done.result() for done in [pool.submit(call) for call in calls]]


def test_processes_fill_one_cache_while_it_is_being_deleted(gpu, ask):
    run = functools.partial(gpu, *ask, *gpu.flags)
    want, sound = run().stdout, kernels(gpu)
    wipe = functools.partial(shutil.rmtree, gpu.env["XDG_CACHE_HOME"], ignore_errors=True)
    wipe()
    assert [done.stdout for done in together(*[run] * 4)] == [want] * 4
    assert kernels(gpu) == sound
    wipe()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(run) for _ in range(2)]
        while not all(running.done() for running in runs):
            wipe()
    assert [running.result().stdout for running in runs] == [want] * 2
    assert kernels(gpu).items() <= sound.items()


def test_processes_choose_a_default_at_once(zinc, hub, model):
    install = stock(zinc, hub, model)
    names = [install(name).parent.name for name in ("one", "two")]
    together(*(functools.partial(zinc, "model", "use", x, "--backend", "cpu") for x in names * 2))
    assert zinc("model", "active").stdout.split()[0] in names


def test_processes_with_one_id_do_not_share_a_temporary_file(zinc, hub, model):
    """As in two containers. The shell plays the other, which is still writing."""
    stock(zinc, hub, model)("one")
    script = 'echo theirs >"$XDG_CONFIG_HOME/zinc/active-model.json.$$-0.zinc-tmp"; exec "$@"'
    use = zinc.command("model", "use", "one", "--backend", "cpu")
    subprocess.run(["sh", "-c", script, "sh", *use], env=zinc.env, check=True)
    assert zinc("model", "active").stdout.split()[0] == "one"
    assert [data for path, data in files(zinc).items() if path.suffix == ".zinc-tmp"] == [
        b"theirs\n"
    ]


def test_a_model_that_another_process_removes_goes_on_answering(zinc, hub, model, tmp_path):
    path = stock(zinc, hub, model)("one")
    with contextlib.closing(Server(zinc, tmp_path / "log", "one", "-c", 256)) as server:
        want = server.chat().choices
        shutil.rmtree(path.parent)
        assert server.chat().choices == want
