"""Generated text for comparing tokenizers, and small vocabularies made from it."""

import itertools
import json
import random
from collections import Counter
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

import synth_gguf

Json = dict[str, Any]

PROSE = (
    "The quick brown fox isn't here; they've said I'LL go, we'd stay and she's O'Neil's. "
    "Grüße aus Köln, señor! Привет, мир. Καλημέρα مرحبا שלום नमस्ते दुनिया สวัสดี Việt Nam "
    "e\u0301cole A\u030angstro\u0308m ǅungla ʰello it'ſ İstanbul"
)
CODE = [
    "def getHTTPCode(self, x=0x1F):\n    return {'a': [1, 2.5e-3]}\n",
    "for (int i = 0; i < n; ++i) {\n\tsum += a[i] * b[i]; // dot\n}\n",
    '<a href="https://example.org/a/b?c=1&d=2">link</a>/\n/',
    "SELECT COUNT(*) FROM t WHERE id>=10 AND name<>'x';\r\n",
    "$price = ~$x ^ $y | 1000000;",
]
WIDE = [
    "你好，世界。",
    "東京都に行きます",
    "カタカナ",
    "안녕하세요",
    "１２３４",
    "٣٤٥",
    "½²Ⅷ",
    "𠀋𝒳",
]
EMOJI = ["😀", "👩\u200d👩\u200d👧", "🇯🇵", "❤\ufe0f", "👍🏽", "→≠∑", "\ufffd"]
# U+180E, U+200B and U+001C look like whitespace to some libraries, but are not.
SPACES = [*" \t\n\r\x0b\x0c\x85\xa0\u1680\u2003\u2028\u3000\u180e\u200b\x1c", " ", "\n", "\r\n"]


def mixed_text(size: int, seed: int = 1) -> str:
    """About `size` characters of code, prose, CJK, emoji, numbers and runs of whitespace."""
    rng = random.Random(seed)
    words = PROSE.split()
    makers = [
        lambda: " ".join(rng.choices(words, k=rng.randint(1, 8))),
        lambda: rng.choice(words).upper() + rng.choice(words),
        lambda: rng.choice(CODE),
        lambda: rng.choice(WIDE),
        lambda: rng.choice(EMOJI),
        lambda: str(rng.getrandbits(rng.randint(1, 50))),
        lambda: "".join(rng.choice(SPACES) * rng.randint(1, 5) for _ in range(rng.randint(1, 3))),
        lambda: "".join(chr(rng.randrange(0x180)) for _ in range(rng.randint(1, 6))),
    ]
    parts: list[str] = []
    while size > 0:
        parts.append(rng.choice(makers)())
        size -= len(parts[-1])
    return "".join(parts)


def _bpe_model(first: list[str], text: str, size: int) -> Json:
    """`first`, then the text's commonest substrings, each with every merge that makes it.

    They ignore word boundaries, so that any wrong split changes the ids.
    """
    counts = Counter(text[i : i + n] for n in range(1, 6) for i in range(len(text) - n))
    common = [piece for piece, _ in counts.most_common(size) if piece not in first]
    vocab = {token: i for i, token in enumerate((first + common)[:size])}
    splits = ([token[:i], token[i:]] for token in vocab for i in range(1, len(token)))
    merges = [pair for pair in splits if pair[0] in vocab and pair[1] in vocab]
    return {"type": "BPE", "vocab": vocab, "merges": merges}


def added_token(number: int, content: str, special: bool = True) -> Json:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": number, "content": content, "special": special} | flags


def byte_level_steps(*patterns: str) -> Json:
    """The pre-tokenizer that splits by these patterns, or with none by GPT-2's."""
    split = {"type": "Split", "behavior": "Isolated", "invert": False}
    steps: list[Json] = [split | {"pattern": {"Regex": pattern}} for pattern in patterns]
    options = {"add_prefix_space": False, "trim_offsets": False, "use_regex": not patterns}
    return {"type": "Sequence", "pretokenizers": [*steps, {"type": "ByteLevel"} | options]}


def byte_level(size: int) -> Json:
    """The content of a tokenizer.json."""
    stand_ins = itertools.count(256)
    letters = [chr(b if 32 < b < 127 or 160 < b != 173 else next(stand_ins)) for b in range(256)]
    text = "".join(letters[byte] for byte in mixed_text(20_000, seed=2).encode())
    model = _bpe_model(letters, text, size)
    return {"version": "1.0", "model": model, "pre_tokenizer": byte_level_steps()}


def sentencepiece(size: int, span_words: bool) -> Json:
    """The same laid out as Llama 2's, but with no step yet that marks spaces."""
    specials = ["<unk>", "<s>", "</s>"]
    first = [*specials, *(f"<0x{byte:02X}>" for byte in range(256))]
    model = _bpe_model(first, (PROSE + " ".join(CODE)).replace(" ", "▁"), size)
    if not span_words:
        merges = [pair for pair in model["merges"] if "▁" not in "".join(pair).lstrip("▁")]
        made = {"".join(pair) for pair in merges}
        kept = [
            token for token in model["vocab"] if token in made or token in first or not token[1:]
        ]
        model |= {"vocab": {token: i for i, token in enumerate(kept)}, "merges": merges}
    model |= {"unk_token": "<unk>", "byte_fallback": True}
    added = [added_token(i, token) for i, token in enumerate(specials)]
    return {"version": "1.0", "model": model, "added_tokens": added}


def hugging_face_ids(tokenizer: Json, text: str) -> list[int]:
    return list(Tokenizer.from_str(json.dumps(tokenizer)).compile().encode(text).ids)


def write_vocabulary(path: Path, keys: synth_gguf.Meta) -> Path:
    """A GGUF file with no tensors. Names without a dot are under tokenizer.ggml."""
    named = {key if "." in key else f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    synth_gguf.write(path, named, [], seed=0)
    return path
