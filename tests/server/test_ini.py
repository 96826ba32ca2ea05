"""The ini file. `zinc run` shows what was read: its model and the length of its answer."""

import re
import shutil
import socket

import pytest

from harness import REPO

CLEAN = "; zinc\n[model]\npath = módel.gguf\nkv_type = f32\n\n[sampling]\nmax_tokens = 3\n"
SAVED_AS = {
    "clean": CLEAN.encode(),
    "with a version": f"Version = 1\n{CLEAN}".encode(),
    "bom": CLEAN[7:].encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "no last newline": CLEAN.rstrip().encode(),
    "indented": CLEAN.replace("\n", " \n\t ").encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0").encode(),
    "quotes": re.sub(r"= (.*)", r'= "\1" ; why', CLEAN).encode(),
    "curly quotes": re.sub(r"= (.*)", r"= “\1”", CLEAN).encode(),
    "comments": re.sub(r"(.)\n", r"\1 # why\n", CLEAN).encode(),
    "colons": CLEAN.replace(" =", ":").encode(),
    "capitals": CLEAN.upper().replace("MÓDEL.GGUF", "módel.gguf").encode(),
    "dashes and spaces": CLEAN.replace("_", "-").replace("[", "[ ").replace("]", " ]").encode(),
    "long lines": CLEAN.replace("zinc", "x " * 5000).replace("mód", "./" * 400 + "mód").encode(),
}


@pytest.fixture
def ini(tmp_path, model):
    shutil.copy(model, tmp_path / "módel.gguf")
    return tmp_path / "zinc.ini"


def generated(zinc, *args, **options):
    flags = ["--raw", "--temp", 0, "--backend", "cpu", "-t", 1, "-c", 64]
    log = zinc("run", *args, *flags, stdin="hello", **options).stderr
    return int(re.search(r"Generated (\d+) tokens", log)[1])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it(zinc, ini, form):
    ini.write_bytes(SAVED_AS[form])
    assert generated(zinc, "--config", ini) == 3


def test_a_quoted_value_keeps_what_looks_like_a_comment(zinc, ini):
    (ini.parent / "módel.gguf").rename(ini.parent / "a ;b #c")
    ini.write_text(CLEAN.replace("módel.gguf", "'a ;b #c'"))
    assert generated(zinc, "--config", ini) == 3


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[server]\n\nprot = 1", ":3: unknown setting 'server.prot'; the nearest is 'server.port'"),
        ("[sever]\nport = 1", ":2: unknown setting 'sever.port'; the nearest is 'server.port'"),
        ("version = 2\nport = 1", ":1: this zinc reads only files of version 1; update it"),
        ("port = 1", ":1: unknown setting 'port'; the nearest is 'server.port'"),
        ("[server]\r\nport = 80000", ":2: server.port must be a whole number from 0 to 65535"),
        ("[model.a]\ncontxt = 1", ":2: unknown setting 'model.contxt'; the nearest is 'model.cont"),
        ("[model.a]\nserver.port = 1", ":2: server.port cannot differ by model"),
        ("[model.a]\ncuda.portable = 1", ":2: cuda.portable cannot differ by model"),
        ("[model.a]\nsampling.topk = 1", ":2: unknown setting 'sampling.topk'; the nearest is 'sa"),
        ("[model.a]\nmodel.context = x", ":2: model.context must be a whole number"),
        ("[model.a]\nmodel.context = 1", "[model.a] names no model"),
        ("[server]\nallowed_origins = *", ":2: server.allowed_origins has no wildcard"),
        ("[server]\nallowed_hosts = a, *.b", ":2: server.allowed_hosts has no wildcard"),
        ("[model.a]\ncontext = 1", "[model.a] names no model"),
        ("[server]\napi_key sesame\nprot = 1", ":2: expected [section], key = value"),
        ('[server]\napi_key = "sesame', ":2: a value that starts with a quote must end with one"),
        ("[server]\napi_key = #sesame", ":2: api_key has only a comment"),
        ("[server]\napi_key =\t;sesame", ":2: api_key has only a comment"),
        ("[server] api_key = sesame", ":1: only a comment may follow [section]"),
        ("[server]\napi_key sesame==", ":2: expected [section], key = value"),
        ("[server]\napi_key\xa0sesame==", ":2: expected [section], key = value"),
        ("[server]\napi_key =\n  sesame==", ":3: unknown setting, not shown"),
        ("[vulkan]\napi_key = sesame", ":2: unknown setting 'vulkan.api_key'; the nearest is 'ser"),
        ("[auth]\napi_key = sesame", ":2: unknown setting 'auth.api_key'; the nearest is 'server."),
        ("[cuda]\napikey = sesame", ":2: unknown setting 'cuda.apikey'; the nearest is 'server.a"),
        ("[hip]\nserver.api_key = sesame", ":2: unknown setting 'hip.server.api_key'"),
        ("[metal]\ntemperature = 0", ":2: unknown setting 'metal.temperature'; the nearest is 's"),
        ("[http]\nport = 1", ":2: unknown setting 'http.port'; the nearest is 'server.port'"),
        ("[server\nport = 1", ":1: expected [section]"),
        (f"[model.{'x' * 50}]", ":1: a section's name may have 48 bytes"),
        ("[server]\0", "is not text"),
    ],
)
def test_a_mistake_is_located(zinc, ini, text, says):
    ini.write_text(text)
    error = zinc.error("serve", "--config", ini, status=2)
    assert says in error and "sesame" not in error


def test_where_the_file_is_found_and_what_beats_it(zinc, ini, model, tmp_path):
    own = tmp_path / "home/config/zinc/zinc.ini"
    own.parent.mkdir(parents=True)
    own.write_text("[model]\npath = ~/missing.gguf\n[sampling]\nmax_tokens = 2\n[log]\ndebug = 0")
    assert str(tmp_path / "home/missing.gguf") in zinc.error("run", stdin="hello")
    assert generated(zinc, model) == generated(zinc, "-m", model) == 2
    assert generated(zinc, model, "-n", 1, "-q", env={"ZINC_DEBUG": "1"}) == 1
    ini.write_text(CLEAN)
    assert generated(zinc, "--config", ini) == 3
    assert "absent.ini" in zinc.error("version", "--config", tmp_path / "absent.ini")


def test_a_misplaced_key_stops_a_server_that_has_no_model(serve, ini):
    ini.write_text("[vulkan]\napi_key = sesame")
    with pytest.raises(AssertionError, match=f"{ini}:2: unknown setting"):
        serve("--config", ini)


@pytest.mark.parametrize("link", ["zinc/zinc.ini", "zinc"])
def test_a_dangling_link_is_an_error(zinc, tmp_path, link):
    path = tmp_path / "home/config" / link
    path.parent.mkdir(parents=True)
    path.symlink_to(tmp_path / "unmounted")
    assert "zinc.ini is a dangling link" in zinc.error("version")


def test_an_empty_key_is_a_warning(serve, ini):
    ini.write_text("[server]\napi_key =")
    assert "api_key is empty" in serve("--config", ini).log
    assert "api_key is empty" not in serve().log
    assert "api_key is empty" in serve(env={"ZINC_SERVER_API_KEY": ""}).log
    ini.write_text("[server]\napi_key = sesame")
    assert serve("--config", ini, env={"ZINC_SERVER_API_KEY": ""})("/stats").status == 401


def test_a_modules_section_reaches_it(zinc, ini):
    ini.write_text(CLEAN + "[CPU]\nisa = z80\n")
    assert "z80" in zinc.error("run", "--config", ini, "--backend", "cpu", stdin="a", status=2)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[auth]\ntoken = sesame", "unknown setting 'auth.token'"),
        ("[model a]\npath = a", "unknown setting 'model a.path'"),
        ("[cpu]\nisaa = 1", "cpu.isaa is not a setting"),
        ("[cpu]\nisa = z80", "z80"),
    ],
)
def test_a_mistake_that_shows_when_the_backend_opens_is_located(zinc, ini, text, says):
    ini.write_text(CLEAN + text)
    error = zinc.error("serve", "--config", ini, "--backend", "cpu", "-p", 0, status=2)
    assert f"{ini}:9: " in error and says in error and "sesame" not in error


def test_an_ipv6_host_may_have_brackets(zinc, ini):
    """To find a port taken, the server must have tried that very address."""
    try:
        holder = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    with holder:
        ini.write_text(CLEAN + f"[server]\nhost = [::1]\nport = {holder.getsockname()[1]}")
        assert "choose another --port" in zinc.error("serve", "--config", ini, "--backend", "cpu")


def test_the_example_has_every_setting_at_its_default(zinc, ini):
    example = (REPO / "conf/zinc.ini").read_text()
    shown = {}
    for section, body in re.findall(r"^\[(\w+)\]\n([^[]*)", example, re.M):
        shown |= {f"{section}.{k}": v for k, v in re.findall(r"^;(\w+) = ?(.*)", body, re.M)}
    rows = re.findall(r"^\| `(\S+)` \|.*?\|.*?\| (.*?) \|", zinc("help", "settings").stdout, re.M)
    assert len(rows) > 30 and dict(rows).items() <= shown.items()
    ini.write_text(re.sub(r"^;(?=\S)", "", example, flags=re.M))
    assert zinc("version", "--config", ini).stdout
