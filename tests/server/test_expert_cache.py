"""A tiny expert cache on the CUDA emulator, under batching, cancellation and faults."""

import contextlib

import numpy as np
import pytest

from emulation import Emulated
from expert_caching import small_mixture
from serving import CHAT, ENDLESS, Server, receive
from variants import float64_logits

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
