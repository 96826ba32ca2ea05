"""What the soak's clients ask, and how each answer is compared with the judge's."""

import http.client
import json
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from serving import CHAT, PATIENCE, Reply, Server, receive
from soak_models import CONTEXT, EMBEDDER, RERANKER, SEER, WRITERS
from variants import float64_logits
from vision import asking, pixels, png

PATH = {"type": "string", "maxLength": 6}
# What must agree in two replies, wherever it stands in them.
COMPARED = {"content", "text", "delta", "reasoning_content", "name", "arguments", "partial_json"}
COMPARED |= {"logprob", "token_logprobs", "finish_reason", "stop_reason"}
COMPARED |= {"embedding", "embeddings", "relevance_score", "done_reason"}
COUNTS = {"prompt_tokens", "completion_tokens", "output_tokens", "prompt_eval_count", "eval_count"}
N_EXPERTS, N_USED = 8, 2  # of expert_caching.small_mixture
ANSWER, ROUTER_MARGIN = 4, 0.02
LOGPROB_LIMIT = 1e-2  # for an f16 KV cache on a GPU, as in server/test_expert_cache.py
BAD: list[tuple[str, Any, int]] = [
    (CHAT, b'{"messages": [', 400),
    (CHAT, b"\xff\xfe" * 4000, 400),
    (CHAT, {"messages": 7}, 400),
    (CHAT, {"messages": [{"role": "user", "content": "a b " * CONTEXT}]}, 400),
    (CHAT, {"messages": [{"role": "user", "content": "a"}], "model": "absent"}, 404),
    (CHAT, {"messages": [{"role": "user", "content": "a"}], "json_schema": {"$ref": "#/x"}}, 400),
    ("/v1/completions", {"prompt": [1 << 30]}, 400),
    ("/v1/messages", {"messages": [{"role": "nobody"}]}, 400),
    ("/v1/absent", {}, 404),
]


def essence(reply: Reply) -> dict[str, str]:
    """What a reply says, without its ids and times, or where a stream was cut into events."""
    assert reply.status == 200, reply.text
    found: dict[str, str] = defaultdict(str)

    def visit(key: str, value: Any) -> None:
        assert key != "error" or value is None, reply.text
        if isinstance(value, dict):
            for item in value.items():
                visit(*item)
        elif isinstance(value, list):
            for element in value:
                visit(key, element)
        elif (key in COMPARED or key in COUNTS) and value not in (None, ""):
            found[key] += value if isinstance(value, str) else f"{value} "

    events = re.findall(r"^(?:data: )?(\{.*)$", reply.text, re.MULTILINE)
    visit("", [json.loads(text) for text in events])
    assert found.keys() & COUNTS and found.keys() - COUNTS, reply.text
    return found


def send(server: Server, path: str, body: Any) -> http.client.HTTPConnection:
    """Unlike the server's own method, this keeps no list of connections."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, PATIENCE)
    connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode())
    return connection


class Client:
    """It may take each request to another server, where only the disk has its conversation."""

    server: Server

    def __init__(self, seed: str, judge: Server) -> None:
        self.random = random.Random(seed)
        self.judge = judge
        self.history: list[dict[str, str]] = []

    def words(self, most: int) -> str:
        size = self.random.randint(most // 2, most)
        return "".join(self.random.choices("abcdefghij  .", k=size))

    def request(self, model: str, **fields: Any) -> dict[str, Any]:
        return {
            "model": model,
            "messages": [{"role": "user", "content": self.words(40)}],
            "max_tokens": self.random.randint(1, 40),
            "temperature": self.random.choice([0, 1]),
            "seed": self.random.randrange(1 << 30),
            "logprobs": self.random.random() < 0.7,
            "stream": self.random.random() < 0.5,
            "stream_options": {"include_usage": True},
        } | fields

    def ask(self, path: str, body: dict[str, Any]) -> dict[str, str]:
        got = essence(receive(send(self.server, path, body)))
        want = essence(receive(send(self.judge, path, body)))
        assert got == want, f"{path} {body}\n  got {got}\n  but alone {want}"
        return got

    def turn(self, model: str) -> None:
        if not 0 < len(self.history) < 6:
            self.history = [{"role": "system", "content": "Everyone shares this prefix. " * 5}]
        self.history.append({"role": "user", "content": self.words(30)})
        said = self.ask(CHAT, self.request(model, messages=self.history))
        self.history.append({"role": "assistant", "content": said["content"][:12]})

    def long_prompt(self, model: str) -> None:
        body = self.request(model, prompt=self.words(CONTEXT - 250), logprobs=1, ignore_eos=True)
        self.ask("/v1/completions", body | {"max_tokens": 200})

    def tool_call(self, model: str) -> None:
        name = f"tool_{self.random.randrange(1 << 20)}"
        schema = {"type": "object", "properties": {"path": PATH}, "required": ["path"]}
        function = {"name": name, "parameters": schema | {"additionalProperties": False}}
        body = self.request(model, tools=[{"type": "function", "function": function}])
        body |= {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 300}
        said = self.ask(CHAT, body | {"thinking_budget": 4})
        assert said["name"] == name and list(json.loads(said["arguments"])) == ["path"], said

    def other_api(self, model: str) -> None:
        usual: dict[str, Any] = {"model": model, "temperature": 0}
        usual |= {"stream": self.random.random() < 0.5}
        messages = [{"role": "user", "content": self.words(80)}]
        options = {"temperature": 0, "num_predict": 16}
        bodies: dict[str, dict[str, Any]] = {
            "/v1/messages": {"messages": messages, "max_tokens": 16},
            "/v1/responses": {"input": messages, "max_output_tokens": 16},
            "/api/chat": {"messages": messages, "options": options},
        }
        path = self.random.choice(list(bodies))
        self.ask(path, usual | bodies[path])

    def image(self, model: str) -> None:
        """One image is everyone's and has a cached prefix, and the other is new."""
        sides = [self.random.randint(1, 70) for _ in range(2)]
        files = [png(pixels(40, 30)), png(pixels(sides[0], sides[1], self.random.randrange(99)))]
        messages = asking(*files[self.random.randrange(2) :], self.words(10))
        self.ask(CHAT, self.request(SEER, messages=messages, logprobs=True, max_tokens=4))

    def texts(self) -> list[str]:
        return [self.words(60) for _ in range(self.random.randint(1, 12))]

    def embed(self, model: str) -> None:
        path = self.random.choice(["/v1/embeddings", "/api/embed"])
        self.ask(path, {"model": EMBEDDER, "input": self.texts(), "truncate": True})

    def rerank(self, model: str) -> None:
        body = {"model": RERANKER, "query": self.words(10), "documents": self.texts()}
        self.ask("/v1/rerank", body | {"truncate": True})

    def disconnect(self, model: str) -> None:
        """In the upload, at once, or in the answer."""
        body = self.request(model, stream=True, ignore_eos=True, max_tokens=500)
        moment = self.random.randrange(3)
        if moment == 0:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.port, PATIENCE)
            connection.request("POST", CHAT, b'{"messages', {"Content-Length": "999"})
        else:
            connection = send(self.server, CHAT, body)
        if moment == 2:
            with connection.getresponse() as response:
                assert response.status == 200
                response.read(self.random.randrange(1500))
        connection.close()

    def bad_request(self, model: str) -> None:
        path, body, status = self.random.choice(BAD)
        body = {"model": model} | body if isinstance(body, dict) else body
        reply = receive(send(self.server, path, body))
        assert reply.status == status and reply.json["error"]["message"], reply.text

    def act(self, server: Server, model: str, strays: float) -> str:
        self.server = server
        if self.random.random() < strays:
            model = self.random.choice(list(WRITERS))
        weights = {self.turn: 12, self.long_prompt: 2, self.tool_call: 4, self.other_api: 4}
        weights |= {self.image: 3, self.embed: 2, self.rerank: 2}
        weights |= {self.disconnect: 6, self.bad_request: 4}
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(model)
        return action.__name__


def experts_request(rng: random.Random, model: Path) -> tuple[dict[str, Any], Any]:
    """A bias fixes its answer, whose logprobs the float64 reference gives. Where a router nearly
    ties, rounding chooses the expert, so no such request is made."""
    (dump := model.with_name("dump")).mkdir(exist_ok=True)
    while True:
        prompt, token = rng.choices(range(500), k=rng.randint(2, 12)), rng.randrange(128)
        (dump / "ids").write_text(" ".join(map(str, prompt + [token] * (ANSWER - 1))))
        logits = float64_logits(model, dump / "ids", dump)[-ANSWER:]
        routers = [np.fromfile(path, "<f4") for path in dump.glob("*.router_logits.f32")]
        ranked = np.sort(np.concatenate(routers).reshape(-1, N_EXPERTS))
        if (ranked[:, -N_USED] - ranked[:, -N_USED - 1]).min() > ROUTER_MARGIN:
            break
    body = {"prompt": prompt, "max_tokens": ANSWER, "temperature": 0, "logprobs": 0}
    want = logits[:, token] - np.log(np.exp(logits).sum(axis=1))
    return body | {"logit_bias": {token: 100}}, want


def ask_experts(server: Server, body: dict[str, Any], want: Any, abandons: bool) -> str:
    if abandons:
        send(server, "/v1/completions", body | {"max_tokens": 50}).close()
        return "experts_abandoned"
    got = essence(receive(send(server, "/v1/completions", body)))["token_logprobs"].split()
    assert np.abs(np.array(got, float) - want).max() < LOGPROB_LIMIT, f"{body}: {got}, not {want}"
    return "experts"
