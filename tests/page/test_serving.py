"""How the page is served, and `zinc chat`. These need no browser."""

import contextlib
import socket

import pytest

from harness import REPO, Zinc
from serving import Server, until

TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def test_every_file_is_served_without_a_key(start, model):
    server = start(model, "-o", "server.api_key=secret")
    folder = REPO / "frontends/server/page"
    files = {f"/page/{file.name}": file for file in folder.iterdir()}
    for path, file in (files | dict.fromkeys(["/", "/chat"], folder / "index.html")).items():
        reply = server(path)
        assert (reply.status, reply.text) == (200, file.read_text())
        assert reply.headers["Content-Type"].split(";")[0] == TYPES[file.suffix]
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none';")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Cache-Control"] == "no-cache"
    again = server("/chat", headers={"If-None-Match": reply.headers["ETag"]})
    assert (again.status, again.text) == (304, "")
    assert server("/chat", headers={"If-None-Match": '"older"'}).status == 200
    for path in ("/page/none.js", "/page/../page.c", "/page/", "/other"):
        assert server(path).error(404)["code"] == "not_found"
    described = server("/v1/capabilities", headers={"x-api-key": "secret"}).json
    assert described["capabilities"]["browser_ui"] is True


class ZincChat(Zinc):
    def command(self, *args):
        return super().command("chat", *args[1:])


@pytest.fixture
def launch(tmp_path, model):
    """Runs `zinc chat` with only the given openers, each of which notes its arguments."""
    with contextlib.ExitStack() as stack:

        def start(openers, browser, *args):
            for name, status in openers.items():
                script = tmp_path / name
                script.write_text(f'#!/bin/sh\necho "$@" >>"$0.seen"\nexit {status}\n')
                script.chmod(0o755)
            zinc = ZincChat.at_home(tmp_path / "home")
            zinc.env |= {"PATH": str(tmp_path), "BROWSER": browser}
            server = Server(zinc, tmp_path / "log", model, *args)
            stack.callback(server.close)
            return server, f"http://127.0.0.1:{server.port}/chat"

        yield start


@pytest.mark.parametrize(
    ("openers", "browser", "used", "arguments"),
    [
        ({"mine": 0, "xdg-open": 0}, "absent:mine --tab", "mine", "--tab URL"),
        ({"mine": 0}, "mine %s $HOME;", "mine", "URL $HOME;"),
        ({"xdg-open": 0, "open": 0}, "", "xdg-open", "URL"),
        ({"xdg-open": 3, "open": 0}, "", "open", "URL"),
    ],
)
def test_chat_opens_the_page(launch, tmp_path, openers, browser, used, arguments):
    server, url = launch(openers, browser)
    seen = tmp_path / f"{used}.seen"
    assert until(lambda: seen.exists() and seen.read_text()) == arguments.replace("URL", url) + "\n"
    assert server("/chat").status == 200
    assert "cannot start a browser" not in server.log


def test_chat_with_no_browser_to_start_warns_and_serves(launch):
    server, url = launch({}, "")
    server.logged(f"warn.*cannot start a browser; open {url} ")
    assert server("/health").status == 200


def test_no_browser_only_prints_the_address(launch, tmp_path):
    server, url = launch({"mine": 0}, "mine", "--no-browser")
    server.logged(f"the chat page is at {url}\n")
    server.close()
    assert not (tmp_path / "mine.seen").exists()


def test_chat_takes_port_9090_by_default(zinc, model):
    with socket.socket() as holder:
        try:
            holder.bind(("127.0.0.1", 9090))
        except OSError:
            pytest.skip("another program has port 9090")
        assert "127.0.0.1 port 9090" in zinc.error("chat", model, "--no-browser")
