"""Source files as text, however an editor saved them."""

import codecs

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode(source: bytes) -> str:
    """The text of `source`, with no byte-order mark and with Unix line ends."""
    if source.startswith(_WIDE_MARKS):
        text = source.decode("utf-16", "replace")
    else:
        text = source.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").rstrip("\0")
