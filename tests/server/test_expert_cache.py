"""A tiny expert cache on the CUDA emulator, under batching, cancellation and faults, and the
memory of weights that are streamed instead."""

import contextlib
import re
from pathlib import Path

import numpy as np
import pytest

from emulation import Emulated
from expert_caching import small_mixture
from serving import CHAT, ENDLESS, Server, receive
from variants import Variant, float64_logits

FLAGS = ["--parallel", 3, "-c", 2000, "-t", 2, "-o", "scheduler.step_tokens=8"]
FLAGS += [
    "-o",
    "offload.expert_cache=50",
    "-o",
    "cuda.tune=experts_few_rows=4,experts_bus_mb=20000",
]
ANSWER = 6


def ask(server, prompt, token):
    """The bias fixes the answer, and is no part of its logprobs."""
    fields = {"max_tokens": ANSWER, "temperature": 0, "logprobs": 0, "logit_bias": {token: 100}}
    return server.send("/v1/completions", {"prompt": prompt, **fields})


def check(model, folder, prompt, token, reply):
    (ids := folder / "ids").write_text(" ".join(map(str, prompt + [token] * (ANSWER - 1))))
    logits = float64_logits(model, ids)[-ANSWER:]
    want = logits[:, token] - np.log(np.exp(logits).sum(axis=1))
    assert reply.json["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(want, abs=1e-2)


def test_requests_together(session_zinc, tmp_path):
    machine, model = Emulated(session_zinc, "sm_89"), small_mixture(tmp_path)
    requests = [([(n * i + 1) % 500 for i in range(n)], 60 + n) for n in (2, 7, 11, 19)]
    with contextlib.closing(
        Server(machine, tmp_path / "log", model, *machine.flags, *FLAGS)
    ) as server:
        endless = server.send(CHAT, ENDLESS | {"stream": True})
        endless.getresponse().readline()
        sent = [ask(server, *request) for request in requests]
        for i, request in enumerate(requests):
            check(model, tmp_path, *request, receive(sent[i]))
            endless.close()
        server.wait_for_load(0)
        names = ("uses", "hits", "cpu_uses", "uploads", "upload_bytes")
        uses, hits, cpu, uploads, size = (server.metric(f"expert_{x}_total") for x in names)
        assert min(hits, cpu, uploads) > 0 and hits + cpu <= uses
        assert size == uploads * 3 * 128 * 64 * 4


def test_it_goes_on_after_a_missed_deadline(zinc, tmp_path):
    """The planted fault makes the kernel give up on the second request that it posts."""
    right = "if (load_fresh(progress + ZN_PROGRESS_GAVE_UP)) limit = 0;"
    machine = Emulated(zinc, "sm_89", find=right, replace=right + "if (posted == 2) limit = 0;")
    model, request = small_mixture(tmp_path), ([1, 2, 3], 70)
    flags = [*machine.flags, *FLAGS, "--parallel", 1, "-o", "scheduler.step_tokens=1"]
    with contextlib.closing(Server(machine, tmp_path / "log", model, *flags)) as server:
        assert (
            "for the CPU to compute an expert"
            in receive(ask(server, *request)).error(500)["message"]
        )
        check(model, tmp_path, *request, receive(ask(server, *request)))


@pytest.mark.parametrize(
    ("architecture", "sizes", "setting"),
    [
        ("qwen3", {"ff": 8192}, "layers"),
        ("qwen3moe", {"experts": 8, "experts_used": 2, "expert_ff": 1024}, "expert_layers"),
    ],
)
def test_streaming_leaves_the_file_out_of_memory(zinc, tmp_path, architecture, sizes, setting):
    """The CPU has the one copy of these matrices, which are nearly the whole file."""
    model = Variant.of(architecture, layers=2, **sizes).write(tmp_path / "model.gguf")
    machine = Emulated(zinc, "sm_89", hollow=1)
    flags = ["-c", 64, "--debug", "-o", f"offload.{setting}=2", "-o", "offload.stream_tokens=8"]
    with contextlib.closing(
        Server(machine, tmp_path / "log", model, *machine.flags, *flags)
    ) as server:
        sent = server.send("/v1/completions", {"prompt": list(range(20)), "max_tokens": 1})
        assert receive(sent).json["usage"]["prompt_tokens"] == 20
        maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    assert "): streamed " in (tmp_path / "log").read_text()
    kib = re.findall(rf"{re.escape(str(model))}\n.*?^Rss: +(\d+)", maps, re.DOTALL | re.MULTILINE)
    assert kib and 1024 * sum(map(int, kib)) < model.stat().st_size / 2
