"""The real CUDA module, when its device is lost. tests/abi and tests/vulkan lose theirs too."""

import contextlib

import pytest

from emulation import Emulated
from serving import CHAT, ENDLESS, PATIENCE, Server

LOST = "the device is lost, so start zinc again, or use --backend cpu"


def test_in_the_middle_of_an_answer(zinc, gpu, ask):
    whole = gpu(*ask, *gpu.flags).stdout
    done = Emulated(zinc, "sm_89", hollow=1, steps=7)(*ask, *gpu.flags, status=1)
    assert done.stderr.endswith(LOST + "\n")
    assert 1 < len(done.stdout) < len(whole) and whole.startswith(done.stdout[:-1])


def test_every_stream_hears_of_it(gpu, model, tmp_path):
    gpu.env["EMULATED_UNPLUGGED"] = str(tmp_path / "unplugged")
    gpu.env["EMULATED_SLOW_THREADS"] = "256"
    flags = [*gpu.flags, "--parallel", 2, "-c", 30000]
    with contextlib.closing(Server(gpu, tmp_path / "log", model, *flags)) as server:
        connections = [server.send(CHAT, ENDLESS | {"stream": True}) for _ in range(3)]
        server.wait_for_load(2, 1)
        (tmp_path / "unplugged").touch()
        endings = [x.getresponse().read().decode().split("\n\n")[-2] for x in connections]
        assert sum(LOST in ending for ending in endings) == 2
        assert sum("shutting_down" in ending for ending in endings) == 1
        assert server.process.wait(PATIENCE) == 1 and server.log.endswith(LOST + "\n")


@pytest.mark.parametrize("has_answered", [False, True])
def test_while_the_server_is_idle(gpu, model, tmp_path, has_answered):
    """A step of a new shape meets the loss while it is recorded, before anything is queued."""
    gpu.env["EMULATED_UNPLUGGED"] = str(tmp_path / "unplugged")
    flags = [*gpu.flags, "-c", 256, "-o", "scheduler.prefix_cache=0"]
    with contextlib.closing(Server(gpu, tmp_path / "log", model, *flags)) as server:
        if has_answered:
            server.chat()
        (tmp_path / "unplugged").touch()
        assert LOST in server(CHAT, ENDLESS).error(500)["message"]
        assert server.process.wait(PATIENCE) == 1
