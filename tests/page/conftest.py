"""A browser on the chat page. Every test also checks that the page threw nothing, broke no rule of
its Content-Security-Policy, and asked no other host for anything."""

import contextlib
import itertools
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import Zinc
from serving import Server, small_model

PATIENCE_MS = 30000  # only a failing test waits this long
expect.set_options(timeout=PATIENCE_MS)

INSECURE_HOST = "zinc.test"  # the browser resolves it to loopback, yet does not trust it as such

# Gives the page a stream that the test writes to, which an intercepted route cannot.
OPEN_STREAM = """() => {
    const real = window.fetch;
    window.fetch = async (path, options) => {
        if (!path.endsWith("completions")) return real(path, options);
        const stream = new ReadableStream({ start: (controller) => (window.stream = controller) });
        options.signal.onabort = () => window.stream.error(options.signal.reason);
        return new Response(stream.pipeThrough(new TextEncoderStream()));
    };
}"""


def event(delta, finish=None):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n"


END = event({}, "stop") + "data: [DONE]\n\n"


class Chat:
    """One tab."""

    def __init__(self, page):
        self.page = page
        self.requests = []
        self.prompt = page.get_by_role("textbox", name="Message", exact=True)
        self.questions = page.locator(".bubble")
        self.answers = page.locator(".answer")
        self.titles = page.get_by_role("navigation").get_by_role("link")
        self.notices = page.get_by_role("alert")
        page.on("request", self.note)

    def note(self, request):
        if request.url.endswith("/completions"):
            self.requests.append(request.post_data_json)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.prompt.fill(text)
        self.prompt.press("Enter")

    def wait(self):
        self.button("Stop").wait_for(state="hidden")

    def ask(self, text):
        self.send(text)
        self.wait()

    def respond(self, **response):
        self.page.unroute("**/completions")
        self.page.route("**/completions", lambda route: route.fulfill(**response))

    def will_say(self, content, **delta):
        self.respond(body=event(delta) + event({"content": content}) + END)

    def begin_stream(self, text):
        self.page.evaluate(OPEN_STREAM)
        self.send(text)

    def write(self, text):
        self.page.evaluate("(text) => stream.enqueue(text)", text)

    def stream(self, **delta):
        self.write(event(delta))

    def end_stream(self):
        self.write(END)
        self.wait()

    def configure(self, fields):
        self.button("Settings").click()
        for label, value in fields.items():
            self.page.get_by_label(label).fill(value)
        self.button("Done").click()

    def act(self, title, action):
        self.button(f"Actions for {title}").click()
        self.button(action).click()

    def stored(self):
        """The text of each conversation's record, by id."""
        pairs = self.page.evaluate("Object.entries(localStorage)")
        prefix = "zinc.conversation."
        return {key.removeprefix(prefix): text for key, text in pairs if key.startswith(prefix)}


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not path:
        pytest.skip("neither chromium-headless-shell nor chromium is installed")
    rules = (
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[rules, "--no-proxy-server", "--disable-gpu"]
        )


@pytest.fixture(scope="package")
def start(tmp_path_factory):
    """start(ARGUMENTS) starts a server that lasts for these tests."""
    folder, numbers = tmp_path_factory.mktemp("page"), itertools.count()
    with contextlib.ExitStack() as stack:

        def start_one(*args):
            server = Server(Zinc.at_home(folder / "home"), folder / f"{next(numbers)}.log", *args)
            stack.callback(server.close)
            return server

        yield start_one


@pytest.fixture(scope="session")
def model(session_dir):
    return small_model(session_dir / "page.gguf")


@pytest.fixture(scope="package")
def server(start, model):
    return start(model, "-c", 256, "-n", 4, "--allowed-hosts", INSECURE_HOST)


@pytest.fixture
def visit(browser):
    """visit(server) opens a tab. A test's tabs share a profile, made with the first's options."""
    faults, origins, context = [], [], None

    def check_console(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith(tuple(origins)):
            faults.append(request.url)

    def open_tab(server, path="/chat", secure=True, before=None, **options):
        nonlocal context
        if not context:
            context = browser.new_context(**options)
            context.set_default_timeout(PATIENCE_MS)
            context.on("weberror", lambda error: faults.append(error.error))
            context.on("console", check_console)
            context.on("request", check_request)
        origin = f"http://{'127.0.0.1' if secure else INSECURE_HOST}:{server.port}"
        origins.append(origin + "/")
        chat = Chat(context.new_page())
        if before:
            before(chat.page)
        chat.page.goto(origin + path)
        return chat

    yield open_tab
    if context:
        context.close()
    assert not faults


@pytest.fixture
def chat(visit, server):
    chat = visit(server)
    expect(chat.page.get_by_role("status")).to_have_text("Ready")
    return chat
