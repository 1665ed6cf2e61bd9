"""No text from a model or a tool makes one of our parsers slow, or makes it raise what its caller does not expect."""

import json
import random
import signal
from contextlib import contextmanager, suppress

import pytest

from timeward.activities.models.refusals import refusal_of, refused
from timeward.activities.tools.edits import nearest
from timeward.core.classify import retry_after
from timeward.core.duration import parse_duration
from timeward.core.errors import InvalidInputError
from timeward.core.mask import Mask
from timeward.core.reading import read_as
from timeward.core.scrub import scrub, without_frames
from timeward.core.secrets import guessed_secrets, looks_secret
from timeward.core.template import fill, fill_header, fill_url
from timeward.core.terminal import inert, render
from timeward.core.typed import parse_answer, parse_arguments

CHARS = 100_000
CPU_SECONDS = 3
"""A linear parser needs a thirtieth of this for `CHARS`, and a quadratic one far more."""
PIECES = [
    *"\n\r\b\t :/@.-_=;,'\"{}[]()\\a1%$",
    *("```", "```json\n", "\x1b[", "\x1b]", "\x1b", "\x1b[200G", "\x1b[1K", "\x1b[A", "\ud800", "é", "    "),
    *("://", "postgres://", "u:", "password=", "Server=", "Host=a ", "; a=", ".internal", "10.", "fd00:", "::", "a."),
    *('File "', '", line 1', "  at ", ".js:1", ":1", "Traceback (most recent call last):\n", "secret-", '{"a":'),
]


def in_a_stream(text):
    mask = Mask([b"secret-secret-value", b"a" * 40 + b"b"])
    data = text.encode(errors="replace")
    for at in range(0, len(data), 4096):
        mask.feed(data[at : at + 4096])


PARSERS = {
    "answer": parse_answer,
    "arguments": parse_arguments,
    "complaint": lambda text: refused(refusal_of({"error": {"message": text, "code": text}}, 400)),
    "duration": parse_duration,
    "looks_secret": lambda text: looks_secret("A", text, "B"),
    "nearest": lambda text: nearest(text, text[:2000] + "?"),
    "reading": lambda text: read_as({"type": "object", "additionalProperties": {"type": "array"}}, {"a": text}),
    "frames": without_frames,
    "header": lambda text: fill_header("{a}", {"a": text}, {}),
    "inert": inert,
    "mask": Mask([b"secret-value"]).text,
    "placeholders": lambda text: fill(text, {"a": "b"}),
    "render": render,
    "retry_after": lambda text: retry_after({"retry-after": text}, now=0),
    "scrub": scrub,
    "secrets": lambda text: guessed_secrets("OTEL_TOKEN", text),
    "stream": in_a_stream,
    "url": lambda text: fill_url("http://host/{a}?b={a}", {"a": text}, {}),
}
FOUND = [
    "```" + "\n" * 8000,
    "```json" + " \n" * 50_000,
    "[" * CHARS,
    json.dumps("x" * CHARS)[:-1],
    " " * CHARS + "at",
    "a." * 50_000,
    "x" * 50_000 + "\x1b[1K" * 12_000,
]


@contextmanager
def capped(text):
    def give_up(*_):
        pytest.fail(f"over {CPU_SECONDS} s for {text[:60]!r}…{text[-30:]!r}")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def pumped(luck):
    """A short start, a short middle that is repeated, and a short end: the shape that makes a pattern backtrack."""
    start, middle, end = ("".join(luck.choices(PIECES, k=luck.randint(least, 3))) for least in (0, 1, 0))
    return start + middle * (CHARS // len(middle)) + end


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_is_quick_whatever_it_reads(name):
    luck = random.Random(name)
    for text in (*FOUND, *(pumped(luck) for _ in range(60))):
        with capped(text), suppress(ValueError, InvalidInputError):
            PARSERS[name](text)
