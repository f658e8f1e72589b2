"""Bytes as text. Every reader of users' text files comes through here."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterable, Iterator

from beam_pipelines.errors import UsageError
from beam_pipelines.questions import Choice, choice, question

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_MOST_CHOICES = 4


def decoded(blocks: Iterable[bytes], name: str, code_page: str | None = None) -> Iterator[str]:
    """The text of the file `name`, which is in Unicode or else in `code_page`.

    A few accents are too little to tell code pages apart, so the user is asked for one.
    """
    decoder = None
    for block in blocks:
        if decoder is None and block.isascii() and b"\0" not in block:
            yield block.decode()  # Plain ASCII says nothing about the rest.
            continue
        if decoder is None:
            import chardet

            found = chardet.detect(block, include_encodings=_UNICODE, no_match_encoding="ascii")["encoding"]
            encoding = found if found not in (None, "ascii") else code_page or "utf-8"
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            yield decoder.decode(block)
        except UnicodeError:
            raise unknown_code_page(f"{name} is not {code_page or 'UTF-8'} text.", block) from None
    if decoder and decoder.getstate()[0]:
        raise unknown_code_page(f"{name} is not {code_page or 'UTF-8'} text, or is cut short.", block)


def as_text(data: bytes, name: str, code_page: str | None = None) -> str:
    return "".join(decoded([data], name, code_page))


def ascii_of(data: bytes) -> str:
    """The ASCII in a part of a file in any encoding, which is enough to recognise a format by."""
    return data.replace(b"\0", b"").decode("ascii", "ignore")


def stored_text(value: bytes | str) -> str:
    """A name that a packed file stores. Bytes that are not UTF-8 are kept, as they are in file names."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def unknown_code_page(problem: str, data: bytes, also: str = "cp1252") -> UsageError:
    """Offers the likeliest code pages for `data`, each with the words that it would give."""
    import chardet

    lines = b"\n".join([line for line in data.split(b"\n") if not line.isascii()][:200])
    likely = [guess["encoding"] for guess in chardet.detect_all(lines, ignore_threshold=True)]
    choices: dict[str, Choice] = {}
    for encoding in filter(None, [*likely[:1], also, *likely[1:]] if likely[0] else []):
        with contextlib.suppress(LookupError, UnicodeError):
            text = lines.decode(encoding)
            words = re.search(r"\w{0,12}[^\x00-\x7f][\w ]{0,24}", text)
            if words and not re.search("[\x80-\x9f]", text):  # Nobody types these control codes.
                name = codecs.lookup(encoding).name
                offer = choice("--label_encoding", name, gives=f'reads "{words[0]}"')
                choices[text] = offer if encoding == also else choices.get(text, offer)
    return question(f"{problem} Its encoding is not certain.", list(choices.values())[:_MOST_CHOICES])
