"""Source files as text, however an editor saved them."""

import codecs
import re

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PTX_START = re.compile(r"(?:\s|//.*|#.*|/\*(?s:.*?)\*/)*+\.[a-z]")
_MIR_START = re.compile(r"(?:\s|//.*)*+gass-mir\b|; gass-mir ")
_LONGEST_PREAMBLE = 1 << 16


def decode(source: bytes) -> str:
    """The text of `source`, with no byte-order mark and with Unix line ends."""
    if source.startswith(_WIDE_MARKS):
        text = source.decode("utf-16", "replace")
    else:
        text = source.decode("utf-8-sig", "replace")
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    return text.rstrip("\0")


def is_ptx(source: bytes) -> bool:
    """PTX starts with a directive, which neither LLVM text nor bitcode does."""
    return _PTX_START.match(decode(source[:_LONGEST_PREAMBLE])) is not None


def is_mir(source: bytes) -> bool:
    return _MIR_START.match(decode(source[:_LONGEST_PREAMBLE])) is not None
