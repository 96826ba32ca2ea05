#!/usr/bin/env python3
"""A long run of servers on loopback, against clients that do everything at once.

Three servers have the models of soak_models.py on the mock GPU, in pools so small that requests are
preempted and prefixes spill, and share one small disk cache:

    steady      keeps every model loaded
    crowded     has room for two, so it unloads one for most requests
    restarted   is stopped or killed, with answers under way, every few rounds

The mock computes on the reference path, where a request's logits are the same in any batch. So each
answer, logprobs included, must equal that of a judge: a server that runs one request at a time,
with no cache and no drafts. A fourth server, "experts", has an expert cache on the CUDA emulator.
That moves the last bits, so its logprobs need only be near those of the float64 reference.

Clients work in rounds. After each the servers must be idle and hold no pages, and the run sleeps to
keep to its share of a core. It needs Linux's /proc.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import Any

sys.path.append(str(Path(__file__).parent / "models"))

from emulation import Emulated
from expert_caching import small_mixture
from harness import Zinc
from serving import CHAT, ENDLESS, MOCK, PATIENCE, Server
from soak_clients import Client, ask_experts, experts_request, send
from soak_models import CONTEXT, MODELS, WRITERS, write_models

ROUNDS_PER_MODEL = 4  # in the last of which a few clients ask for the others
CYCLE = ROUNDS_PER_MODEL * len(WRITERS)
SHARES = {"steady": 4, "crowded": 1, "restarted": 1}  # of the clients' requests
EXPERT_CLIENTS = 3
DISK_CACHE_BYTES = 8 << 20
SHORT_HISTORY = "speculation.lookup_history=2048"  # A longer ring would still be filling.
SETTLING_SECONDS = 1.5  # an idle server returns its free memory within a second
MEMORY_SLACK_KIB = 1024
WARM_UP_REQUESTS = 1500  # to all servers; until then, the steady one's caches are filling
# The report has these, to show that the run did what it is meant to.
COUNTERS = ["cache_hits", "pauses", "cache_restored_bytes", "disk_cache_read_bytes"]
COUNTERS += ["expert_hits", "expert_cpu_uses", "expert_uploads"]


class Servers:
    def __init__(self, zinc: Zinc, folder: Path) -> None:
        self.zinc, self.folder = zinc, folder
        self.running: dict[str, Server] = {}
        self.counts: Counter[str] = Counter()
        self.drafting_ini, self.plain_ini = write_models(zinc, folder)
        self.mixture = small_mixture(folder)
        self.past_cpu_seconds = 0.0

    def start(
        self, name: str, settings: list[str], *flags: object, zinc: Zinc | None = None
    ) -> None:
        options = [f"-o={setting}" for setting in settings]
        self.running[name] = Server(
            zinc or self.zinc, self.folder / f"{name}.log", *flags, *options
        )

    def start_on_mock(self, name: str, n_models: int) -> None:
        settings = [f"scheduler.kv_tokens={CONTEXT}", "scheduler.cache_ram_mib=1"]
        settings += ["scheduler.step_tokens=128", f"server.max_models={n_models}"]
        settings += [f"scheduler.disk_cache={DISK_CACHE_BYTES >> 10}K"]
        settings += [f"scheduler.disk_cache_dir={self.folder / 'disk'}"]
        settings += [SHORT_HISTORY]
        # Each of glibc's arenas creeps up to its own threads' peak, which looks like a leak.
        env = self.zinc.env | {"MALLOC_ARENA_MAX": "1"}
        flags = [*MOCK, "--parallel", 16, "--config", self.drafting_ini]
        self.start(name, settings, *flags, zinc=Zinc(self.zinc.path, env))

    def start_all(self) -> None:
        alone = ["scheduler.prefix_cache=0", "server.parallel=1", "cpu.reference=1"]
        alone += ["speculation.lookup=0", "speculation.mtp=0", f"server.max_models={len(MODELS)}"]
        self.start("judge", alone, "--config", self.plain_ini)
        for name in SHARES:
            self.start_on_mock(name, 2 if name == "crowded" else len(MODELS))
        machine = Emulated(self.zinc, "sm_89")
        cached = ["offload.expert_cache=50", "scheduler.step_tokens=8", "scheduler.cache_ram_mib=1"]
        cached += [SHORT_HISTORY]
        flags = [*machine.flags, "-c", 64, "--parallel", EXPERT_CLIENTS]
        self.start("experts", cached, self.mixture, *flags, zinc=machine)

    def count(self, name: str) -> None:
        """Adds the counters of a server that is about to end."""
        server = self.running[name]
        stats = server("/stats").json
        self.counts.update({counter: stats[f"{counter}_total"] for counter in COUNTERS})
        drafted = re.findall(
            r'drafted_tokens_total{drafter="(\w+)"} (\d+)', server("/metrics").text
        )
        self.counts.update({f"drafted_by_{drafter}": int(n) for drafter, n in drafted})
        self.counts[f"loads_by_{name}"] += server.log.count(" is ready")

    def restart(self, model: str, kills: bool) -> None:
        """A stop must let the answers end. Either may come while prompts are being written."""
        self.count("restarted")
        server = self.running.pop("restarted")
        with contextlib.closing(server):
            body = ENDLESS | {"model": model, "stream": True, "max_tokens": 200}
            answers = [send(server, CHAT, body).getresponse() for _ in range(2)]
            self.past_cpu_seconds += cpu_seconds(server)
            if kills:
                server.kill()
            else:
                server.process.terminate()
            for answer in answers:
                with answer:
                    assert kills or answer.read().endswith(b"data: [DONE]\n\n")
            assert kills or server.process.wait(PATIENCE) == 0, server.log
        self.counts["kills" if kills else "stops"] += 1
        self.start_on_mock("restarted", len(MODELS))

    def busy_seconds(self) -> float:
        own = time.process_time() + self.past_cpu_seconds
        return own + sum(map(cpu_seconds, self.running.values()))

    def check(self) -> None:
        for server in self.running.values():
            check_idle(server)
        blocks = (self.folder / "disk/prompts").iterdir()
        assert sum(path.stat().st_size for path in blocks) <= DISK_CACHE_BYTES

    def sample(self) -> dict[str, int]:
        """The crowded server is measured with no model, since it may have any two."""
        assert self.running["crowded"]("/v1/models/unload", {}).status == 200
        time.sleep(SETTLING_SECONDS)
        return {
            f"{name} {what}": amount
            for name in ("steady", "crowded", "experts")
            for what, amount in holdings(self.running[name]).items()
        }

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for server in self.running.values():
                stack.callback(server.close)


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def holdings(server: Server) -> dict[str, int]:
    process = Path(f"/proc/{server.process.pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return {
        "resident_kib": int(status["VmRSS"].split()[0]),
        "threads": int(status["Threads"]),
        "descriptors": len(list((process / "fd").iterdir())),
    }


def check_idle(server: Server) -> None:
    """A request that was abandoned at once may arrive late, so this allows the server some time."""
    deadline = time.monotonic() + PATIENCE
    held = ["requests_running", "requests_waiting", "requests_paused"]
    held += ["kv_used_tokens", "kv_window_used_tokens", "recurrent_used_states"]
    held += ["disk_cache_pending_writes"]
    while True:
        stats: dict[str, int] = server("/stats").json
        if not any(stats[name] for name in held):
            break
        assert time.monotonic() < deadline, f"with no clients, the server has {stats}"
        time.sleep(0.05)
    assert not re.search(r'status="5', metrics := server("/metrics").text), metrics
    assert not re.search(r"^error.*|the drafter is not used", server.log, re.MULTILINE), server.log[
        -4000:
    ]


def check_flat(samples: list[dict[str, int]]) -> dict[str, list[int]] | None:
    """After the first quarter of the samples, the median of the later half may be no higher than
    that of the earlier. None if there are too few to tell."""
    warm = samples[len(samples) // 4 :]
    if len(warm) < 6:
        return None
    halves = warm[: len(warm) // 2], warm[len(warm) // 2 :]
    figures = {}
    for name in samples[0]:
        slack = MEMORY_SLACK_KIB if name.endswith("resident_kib") else 0
        early, late = figures[name] = [median_low(x[name] for x in half) for half in halves]
        assert late <= early + slack, f"{name} grew from {early} to {late}"
    return figures


def soak(zinc: Zinc, folder: Path, seconds: float, n_clients: int, share: float, seed: int) -> Any:
    """Runs for that long, and on to the end of a model's rounds. Returns what happened."""
    servers, rng, samples = Servers(zinc, folder), random.Random(seed), []
    with contextlib.closing(servers), ThreadPoolExecutor(n_clients + EXPERT_CLIENTS) as pool:
        servers.start_all()
        clients = [Client(f"{seed} {i}", servers.running["judge"]) for i in range(n_clients)]
        began, cpu_before = time.monotonic(), servers.busy_seconds()
        for number in itertools.count():
            tenure, step = divmod(number, ROUNDS_PER_MODEL)
            model = list(WRITERS)[tenure % len(WRITERS)]
            strays = 0.3 * (step == ROUNDS_PER_MODEL - 1)
            for_experts = [experts_request(rng, servers.mixture) for _ in range(EXPERT_CLIENTS)]
            actions = []
            for client in clients:
                (name,) = rng.choices(list(SHARES), list(SHARES.values()))
                actions.append(pool.submit(client.act, servers.running[name], model, strays))
            for request in for_experts:
                server, abandons = servers.running["experts"], rng.randrange(3) == 0
                actions.append(pool.submit(ask_experts, server, *request, abandons))
            servers.counts.update(action.result() for action in actions)
            servers.check()
            if step == 1:
                servers.restart(model, kills=tenure % 2 == 0)
            busy = servers.busy_seconds() - cpu_before
            time.sleep(max(0, began + busy / share - time.monotonic()))
            elapsed = time.monotonic() - began
            if number % CYCLE == CYCLE - 1 and number * n_clients >= WARM_UP_REQUESTS:
                samples.append(servers.sample())
                print(f"{elapsed:.0f} s, {number + 1} rounds: {samples[-1]}", file=sys.stderr)
            if elapsed >= seconds and strays:
                break
        for name in (*SHARES, "experts"):
            servers.count(name)
    totals = {"seconds": round(elapsed), "cpu_seconds": round(busy, 1), "rounds": number + 1}
    return totals | {"counts": servers.counts, "early_and_late": check_flat(samples)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=1200, help="how long to run")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--share", type=float, default=1 / 3, help="of a core, for all processes")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="zinc-soak-") as folder:
        zinc = Zinc.at_home(Path(folder, "home"))
        report = soak(zinc, Path(folder), args.seconds, args.clients, args.share, args.seed)
    print(json.dumps(report))
    if not report["early_and_late"]:
        print("the run was too short to judge growth; give it more --seconds", file=sys.stderr)


if __name__ == "__main__":
    main()
