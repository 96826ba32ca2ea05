"""Text reaches zinc whole, however it was saved or piped, or is refused by its encoding."""

import os
import socket
import subprocess

import pytest

TEXT = "The café's gate code is 7731.\nÇa va? 😀\n"
SAVED_AS = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-16 with no mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
}
LINE_ENDS = {
    "notepad": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "cr": TEXT.replace("\n", "\r").encode(),
    "dos": TEXT.replace("\n", "\r\n").encode() + b"\x1a",
}
NOT_TEXT = {
    "line 2 has the byte 0xE9, as Latin-1": b"one\ncaf\xe9\n",
    "line 2 has a NUL byte": "日本語".encode("utf-16-le") + b"\n\0",
    "starts as UTF-16LE, but byte 5 is not": "a\ud83dbc".encode("utf-16", "surrogatepass"),
}
GREEDY = ["-n", 12, "--temp", 0, "--backend", "cpu", "-t", 1]


@pytest.fixture
def run(session_zinc, tiny_model):
    """Returns the prompt's length and the answer, which together tell prompts apart."""

    def answer(*args, **options):
        command = session_zinc.command("run", tiny_model(), *GREEDY, *args)
        options = options or {"stdin": subprocess.DEVNULL}
        done = subprocess.run(command, env=session_zinc.env, capture_output=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stderr.split(b"Prefill: ")[1].split()[0], done.stdout

    return answer


@pytest.fixture
def read(session_zinc, tiny_model, tmp_path):
    """read(COMMAND, BYTES) gives the command a file of those bytes."""
    path = tmp_path / "text"
    (tmp_path / "vars").write_text("{}")
    commands = {
        "tokenize": ["tokenize", tiny_model(), "--file", path],
        "perplexity": ["perplexity", tiny_model(), "--backend", "cpu", "-t", 1, "--file", path],
        "template": ["template", "--vars", tmp_path / "vars", "--template", path],
    }

    def result(name, data, status=0):
        path.write_bytes(data)
        return session_zinc(*commands[name], status=status)

    return result


@pytest.mark.parametrize("form", SAVED_AS | LINE_ENDS)
def test_a_piped_prompt_as_people_save_it(run, form):
    assert run(input=(SAVED_AS | LINE_ENDS)[form]) == run(TEXT.rstrip())


@pytest.mark.parametrize("command", ["tokenize", "perplexity", "template"])
def test_a_file_as_people_save_it(read, command):
    want = read(command, TEXT.encode()).stdout
    for form, data in (SAVED_AS if command == "tokenize" else SAVED_AS | LINE_ENDS).items():
        assert read(command, data).stdout == want, form


@pytest.mark.parametrize("says", NOT_TEXT)
def test_what_is_not_text_is_refused(read, session_zinc, tiny_model, says):
    assert says in read("perplexity", NOT_TEXT[says], status=1).stderr
    command = session_zinc.command("run", tiny_model(), "Why?", *GREEDY)
    done = subprocess.run(command, env=session_zinc.env, input=NOT_TEXT[says], capture_output=True)
    assert done.returncode == 1 and says in done.stderr.decode()


def test_tokenize_keeps_every_byte(read):
    done = read("tokenize", b"a\0\r\n\xe9")
    assert done.stdout.split() == list(map(str, b"a\0\r\n\xe9"))
    assert "is not UTF-8 at byte 5" in done.stderr


@pytest.mark.parametrize("flag", ["--prompt", "--system-prompt"])
def test_an_argument_in_latin_1_is_refused(zinc, tiny_model, flag):
    command = ["run", tiny_model(), *GREEDY, flag, os.fsdecode(b"caf\xe9")]
    assert "is not UTF-8 at byte 4" in zinc.error(
        *command, stdin="a" * (flag != "--prompt"), status=2
    )


def test_a_pipe_and_a_prompt_both_reach_the_model(run, tmp_path):
    piped, question = b"The gate code is 7731.\n", "What is the gate code?"
    want = run(f"The gate code is 7731.\n\n{question}")
    assert run(question, input=piped) == run("--prompt", question, input=piped) == want
    (tmp_path / "note").write_bytes(piped)
    with open(tmp_path / "note") as file:
        assert run(question, stdin=file) == want
    ours, theirs = socket.socketpair()  # as Node.js starts a child
    with ours, theirs:
        ours.sendall(piped)
        ours.shutdown(socket.SHUT_WR)
        assert run(question, stdin=theirs) == want
    assert run("b", "--raw", input=b"a\r\n") == run("a\r\nb", "--raw")


def test_blank_lines_at_the_end_are_no_part_of_a_message(run):
    assert run(input=b" a \nb\n\n \t\n") == run(" a \nb")


def test_no_input_leaves_the_prompt_alone(run):
    with open(os.devnull, "w") as unreadable:  # as under nohup
        assert run("hello", stdin=unreadable) == run("hello", input=b"") == run("hello")


def test_a_silent_pipe_is_explained_and_waited_for(session_zinc, tiny_model, run):
    command = session_zinc.command("run", tiny_model(), "Why?", "-q", *GREEDY)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=session_zinc.env, **pipes) as process:
        assert b"waiting for standard input" in process.stderr.readline()
        assert process.communicate(b"Late.")[0] == run("Late.\n\nWhy?")[1]
