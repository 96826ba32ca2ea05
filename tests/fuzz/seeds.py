"""Each fuzzer's first inputs, and the words that it may insert."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fuzz import chat_seeds, companion_seeds, file_seeds, folder_seeds, request_seeds
from harness import REPO


@dataclass(frozen=True)
class Target:
    inputs: Callable[[Path], Iterator[bytes]]  # may put files that they need in the folder
    sources: str  # patterns of the files whose short string literals are its words
    longest: int
    more_words: str = ""

    def words(self) -> list[str]:
        paths = [path for pattern in self.sources.split() for path in REPO.glob(pattern)]
        code = re.sub(r"#include.*|'\\?.'", "", "".join(path.read_text() for path in paths))
        literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)
        short = (x for x in literals if 0 < len(x) < 48 and x.count(" ") < 2 and "%" not in x)
        words = {x.replace('\\"', '"').replace("\\n", "\n") for x in short}
        return sorted(words | set(self.more_words.split()))


TARGETS = {
    "gguf": Target(file_seeds.gguf, "core/gguf/*.c core/models/**/*.c", 16384),
    "companion": Target(
        companion_seeds.companion,
        "core/vision/**/*.c core/models/drafters/*.c core/models/adapters.c core/graph/lora.c",
        8192,
    ),
    "safetensors": Target(folder_seeds.safetensors, "core/convert/*.c", 16384),
    "tokenizer": Target(
        file_seeds.tokenizer, "core/text/tokenizer/*.c", 1024, "▁ <|im_start|> 'LL"
    ),
    "jinja": Target(
        chat_seeds.jinja,
        "core/text/jinja/*.c core/chat/markup.c",
        1024,
        "{% %} {{ }} {%- -%} messages 9223372036854775807 1e308 99999 %s %d %r {} {0} [::-1]",
    ),
    "schema": Target(
        chat_seeds.schema, "core/grammar/*.c", 2048, r"(?: (?= (?! [^ {2,} \d \W \u00e9 #/$defs/"
    ),
    "reply": Target(
        chat_seeds.reply,
        "core/chat/reply/*.c core/chat/markup.c",
        1024,
        r"STOP \ud83d \u00 1e5 ` ``` ~~~",
    ),
    "request": Target(
        request_seeds.request,
        "frontends/server/**/*.c core/chat/markup.c core/chat/repair/*.c",
        4096,
    ),
    "image": Target(file_seeds.image, "core/image/*.c", 2048, "tRNS eXIf ANMF ALPH"),
    "ini": Target(file_seeds.ini, "core/base/settings*.c", 2048, "[model. = ; # “ ” 1e9 nan ~/"),
    "manifest": Target(folder_seeds.manifest, "catalog/ollama.c catalog/modelfile.c", 2048, "../"),
    "disk_cache": Target(file_seeds.disk_cache, "core/state/block_folder.c", 35),
}
