"""Changes that keep an input's syntax, and so get past the first check."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

NUMBERS = [0, 1, 2, -1, 64, 65, 2**20, 2**24, 2**31 - 1, 2**31, 2**32, 2**63 - 1, 2**63, 2**64 - 1]
TEXTS = ["", ".", "..", "/", "\0", "\x1b[2J", "\u202e", "\ud800", "</script>", "[/b]", "x" * 3000]
ODDITIES = [None, True, 0.5, float("nan"), 10**400, [], {}, [[]], [0] * 65]
WORDS = [
    *(b"( ) [ ] { } , : <= /* */ :E(4) - . \\ 0 L True None".split()),
    *(b"'O' '>c16' '<f1' '|V2' 'S0' '2f4' ('<i4',()) ('>i2','u1,u1') [('a','?')]".split()),
    b" " * 3000,
    b"(" * 101,
    b"1," * 64,
    b"9" * 50,
    b"0x" + b"f" * 4000,
]


def in_tokens(data: bytes, rng: Random) -> bytes:
    """Replaces, repeats or drops a word, a number or a sign."""
    tokens = re.findall(rb"(?s)'[^']*'|[0-9]+|\w+| +|.", data) or [b""]
    at = rng.randrange(len(tokens))
    number, word = str(rng.choice(NUMBERS)).encode(), rng.choice(WORDS)
    tokens[at] = rng.choice([b"", number, word, tokens[at] + word, rng.choice(tokens)])
    return b"".join(tokens)


def in_fields(data: bytes, rng: Random) -> bytes:
    """Overwrites a little-endian number, or cuts the end off or adds to it."""
    at, width = rng.randrange(len(data) + 1), rng.choice([1, 2, 4, 8])
    if rng.random() < 0.1:
        return rng.choice([data[:at], data + data[at:], data + bytes(width)])
    near = int.from_bytes(data[at : at + width], "little") + rng.randint(-64, 64)
    number = rng.choice([near, rng.choice(NUMBERS)]) % 256**width
    return data[:at] + number.to_bytes(width, "little") + data[at + width :]


def in_json(data: bytes, rng: Random) -> bytes:
    """Replaces, repeats, renames or drops one value."""
    try:
        document = json.loads(data)
        places = list(_places(document))
        container, key = rng.choice(places)
    except (ValueError, RecursionError, IndexError):
        return in_tokens(data, rng)
    value, choice = container[key], rng.random()
    if choice < 0.1:
        del container[key]
    elif choice < 0.25 and isinstance(container, list):
        container.insert(rng.randrange(len(container)), value)
    elif choice < 0.25:
        container[rng.choice(TEXTS)] = container.pop(key)
    elif choice < 0.35:
        container[key] = rng.choice(ODDITIES)
    elif choice < 0.7 and type(value) in (int, str):
        container[key] = rng.choice(NUMBERS if type(value) is int else TEXTS)
    else:
        alike = [other[at] for other, at in places if type(other[at]) is type(value)]
        container[key] = json.loads(json.dumps(rng.choice(alike)))
    return json.dumps(document, separators=(",", ":")).encode()


def in_header(
    mutate: Callable[[bytes, Random], bytes], start: int, width: int
) -> Callable[[bytes, Random], bytes]:
    """Mutates a header that follows its length, of `width` bytes at `start`, and corrects that."""

    def mutated(data: bytes, rng: Random) -> bytes:
        if rng.random() < 0.2:
            return in_fields(data, rng)
        end = start + width + int.from_bytes(data[start : start + width], "little")
        header = mutate(data[start + width : end], rng)[: 256**width - 1]
        return data[:start] + len(header).to_bytes(width, "little") + header + data[end:]

    return mutated


def _places(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
