"""A stand-in for Hugging Face on the loopback interface, with a CDN on a second port."""

import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, quote, unquote, urlsplit

COMMIT = "c0ffee" * 6 + "c0de"
EMPTY_GGUF = b"GGUF\3" + bytes(19)


def is_large(name: str) -> bool:
    return name.endswith((".gguf", ".safetensors"))


def git_digest(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def digest(name: str, data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_digest(data)


@dataclass
class Request:
    method: str
    host: str
    target: str
    name: str  # the file's path in its repository, "summary" or "tree"
    start: int
    end: int | None  # the range's last byte
    authorization: str | None


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, object] = field(default_factory=dict)


# A reply to send, a status, or a change to the proper reply. "stall" sends half and waits.
Fault = Reply | int | str | Callable[[Reply], Reply]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        hub: Hub = self.server.hub  # type: ignore[attr-defined]
        url = urlsplit(self.path)
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(/tree)?.*", url.path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/(resolve|cdn)/[^/]+/(.*)", url.path)
        name = unquote(file[3]) if file else "tree" if api and api[2] else "summary"
        first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
        start, end = int(first), int(last) if last else None
        sender = self.headers["Host"], self.path, name, start, end, self.headers["Authorization"]
        hub.requests.append(Request(self.command, *sender))
        planned = hub.faults.get(name) if self.command == "GET" else None
        fault = planned.pop(0) if planned else None
        if self.headers["Authorization"] in hub.expired:
            reply = Reply(401, headers={"X-Error-Message": "OAuth token has expired"})
        elif api:
            reply = hub.describe(api[1], name, int(parse_qs(url.query).get("page", ["0"])[0]))
        elif file and name in hub.repos.get(file[1], {}):
            wanted = (0, None) if fault == "no range" else (start, end)
            reply = hub.serve(file[1], name, file[2] == "cdn", *wanted)
        else:
            reply = Reply(404)
        with contextlib.suppress(ConnectionError):
            self.send(hub, reply, fault)

    do_HEAD = do_GET

    def send(self, hub: "Hub", reply: Reply, fault: Fault | None) -> None:
        if isinstance(fault, int | Reply):
            reply = fault if isinstance(fault, Reply) else Reply(fault, b"refused")
        elif callable(fault):
            reply = fault(reply)
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        half = len(reply.body) // 2
        self.wfile.write(reply.body[:half])
        if fault == "stall":
            hub.go_on.wait(60)
        if fault != "drop":
            self.wfile.write(reply.body[half:])

    def log_message(self, *args: Any) -> None:
        pass


class Hub:
    """Fill in `repos`; each GET of a name then meets the next of its `faults`, if any is left."""

    def __init__(self) -> None:
        self.repos: dict[str, dict[str, bytes]] = {}
        self.faults: dict[str, list[Fault]] = {}
        self.requests: list[Request] = []
        self.summary: dict[str, Any] = {"sha": COMMIT}
        self.listed: dict[str, dict[str, Any]] = {}  # replaces members of a file's listing
        self.expired: set[str] = set()  # values of Authorization
        self.has_api = True
        self.page_size = 1000
        self.redirect_to: str | None = None  # for large files
        self.go_on = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.cdn = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)

    def __enter__(self) -> Self:
        for server in self.servers:
            server.hub = self  # type: ignore[attr-defined]
            threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        return self

    def __exit__(self, *error: object) -> None:
        self.go_on.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self) -> list[tuple[str, int]]:
        """Each GET of a file, with its first byte."""
        gets = (r for r in self.requests if r.method == "GET" and "/api/" not in r.target)
        return [(r.name, r.start) for r in gets]

    def describe(self, repo: str, what: str, page: int) -> Reply:
        if not self.has_api:
            return Reply(403, b"not served")
        if repo not in self.repos:
            return Reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if what == "summary":
            return Reply(200, json.dumps(self.summary).encode())
        items = [self.item(name, data) for name, data in self.repos[repo].items()]
        end = (page + 1) * self.page_size
        reply = Reply(200, json.dumps(items[end - self.page_size : end]).encode())
        if end < len(items):
            address = f"{self.url}/api/models/{repo}/tree/{COMMIT}?page="
            reply.headers["Link"] = f'<{address}0>; rel="first", <{address}{page + 1}>; rel="next"'
        return reply

    def item(self, name: str, data: bytes) -> dict[str, Any]:
        item = {"type": "file", "path": name, "size": len(data), "oid": git_digest(data)}
        if is_large(name):
            item |= {"oid": git_digest(b""), "lfs": {"oid": digest(name, data), "size": len(data)}}
        return item | self.listed.get(name, {})

    def serve(self, repo: str, name: str, from_cdn: bool, start: int, end: int | None) -> Reply:
        data = self.repos[repo][name]
        etag = f'"{digest(name, data)}"'
        headers: dict[str, object] = {"X-Repo-Commit": COMMIT, "ETag": etag}
        if from_cdn:
            headers = {"ETag": f'"{"0" * 64}"'}
        elif self.redirect_to is not None and is_large(name):
            location = f"{self.redirect_to}/{repo}/cdn/{COMMIT}/{quote(name)}?signature=secret"
            linked = {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(data)}
            return Reply(302, b"found", {"X-Repo-Commit": COMMIT} | linked)
        if not start and end is None:
            return Reply(200, data, headers)
        part = data[start : None if end is None else end + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(data)}"
        return Reply(206, part, headers)
