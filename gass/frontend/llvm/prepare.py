"""From the user's files to one optimised module, as LLVM prints it.

LLVM sees the input twice. First it parses, upgrades and links it. What it prints then has one
spelling for everything, so it is safe to edit by pattern; the edits say how the second visit, the
optimiser's, is to treat it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Final

from gass.errors import CompileError, SourceError
from gass.frontend.encoding import decode
from gass.frontend.llvm import dialects, libdevice, worker
from gass.isa.target import Target
from gass.limits import INTEGER_BITS, VALUE_SCALARS, require_within

_BITCODE_MAGIC: Final = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def linked_text(sources: Sequence[bytes]) -> str:
    header, texts = dialects.retargeted([_text(s, index) for index, s in enumerate(sources)])
    return _linked(header, texts)


def optimise(text: str, target: Target, opt: int) -> str:
    """`text` is as `linked_text` gives it."""
    if not re.search(r"^define [^@]*\bptx_kernel ", text, re.MULTILINE):
        raise CompileError("no kernel: mark one `ptx_kernel`, or list it in !nvvm.annotations")
    _check_type_sizes(text)
    text = libdevice.with_library_calls(_fence_bfloats(_mark_convergent(_inline_everything(text))))
    library = libdevice.definitions_for(text)
    if library:
        library = dialects.retargeted([text])[0] + _inline_everything(library, "linkonce_odr")
    try:
        return worker.ask("optimise", text, library, target.name, 3 if opt else 1)
    except worker.CrashedError:
        # The input has been verified, so the bug is LLVM's: InstCombine, for one, aborts on a
        # `half` that is cast to `bfloat` and compared with zero. Level 0 only inlines.
        return worker.ask("optimise", text, library, target.name, 0)


_LARGE_TYPE = re.compile(r"<(\d{5,}) x |i(?<![-\w.$%@!]i)(\d{4,})(?![-\w.$:])")


def _check_type_sizes(text: str) -> None:
    """Before the optimiser, whose own work grows with these."""
    if _LARGE_TYPE.search(text):
        for lanes, bits in _LARGE_TYPE.findall(re.sub(r'"[^"]*"', "", text)):
            require_within(int(lanes or 0), VALUE_SCALARS, "scalars in one value")
            require_within(int(bits or 0), INTEGER_BITS, "bits in an integer")


def _text(source: bytes, index: int) -> str:
    if not source.startswith(_BITCODE_MAGIC):
        text = decode(source)
        if "\0" in text:
            raise SourceError("this is neither LLVM text nor bitcode", index)
        return text
    try:
        return worker.ask("disassemble", source)
    except CompileError as error:
        raise SourceError(f"damaged bitcode: {str(error).splitlines()[-1]}", index) from None


def _linked(header: str, texts: list[str]) -> str:
    if len(texts) > 1:  # the linker drops a `linkonce` function that nothing has asked for yet
        texts = [re.sub(r"(?m)^define linkonce", "define weak", text) for text in texts]
    try:
        try:
            return worker.ask("link", [header + text for text in texts])
        except worker.RejectedError:
            return worker.ask("link", [header + dialects.in_older_spelling(t) for t in texts])
    except worker.RejectedError as error:
        raise _located(*error.args) from None


def _located(message: str, source: int) -> SourceError:
    if found := re.search(r"<string>:(\d+):(\d+): error: (.*)", message):
        return SourceError(found[3], source, int(found[1]) - 1, int(found[2]))  # less the header
    lines = [line.strip() for line in message.strip().splitlines()]
    return SourceError("invalid IR: " + " ".join(lines[:2])[:200], source)


_DEFINITION = re.compile(
    r"^define (?:(?:private|internal|available_externally|linkonce|weak)(?:_odr)? )?"
    r"(?:dso_local )?(?:hidden |protected )?(?P<head>[^@\n]*)"
    r'(?P<signature>@(?:"[^"]*"|[^(]*)\(.*\)(?: (?:local_)?unnamed_addr)?)(?P<tail>[^()\n]*\{)$',
    re.MULTILINE,
)
_ATTRIBUTE_GROUP = re.compile(r"^attributes #\d+ = \{.*", re.MULTILINE)
_BARS_OPTIMISING = re.compile(r' (?:noinline|optnone|"target-(?:cpu|features)"="[^"]*")(?= )')
_COMDAT = re.compile(r' comdat(?:\(\$(?:"[^"]*"|[^)]*)\))?(?=[^"\n]*\{$)', re.MULTILINE)


def _inline_everything(text: str, linkage: str = "internal") -> str:
    """Have every device function inlined and then dropped, and every kernel kept."""

    def define(match: re.Match[str]) -> str:
        head, signature, tail = match.group("head", "signature", "tail")
        if "ptx_kernel " in head:
            return f"define {head}{signature}{tail}"
        return f"define {linkage} {head}{signature} alwaysinline{tail}"

    def allow(group: re.Match[str]) -> str:
        return _BARS_OPTIMISING.sub("", group[0]).replace("{ }", '{ "gass" }')  # never empty

    if " comdat" in text:
        text = _COMDAT.sub("", text)
    return _ATTRIBUTE_GROUP.sub(allow, _DEFINITION.sub(define, text))


_TO_BFLOAT = re.compile(
    r'^  %(?P<name>"[^"]*"|\S+) = (?P<cast>fptrunc [a-z ]*(?:<\d+ x )?float\b.* to '
    r"(?P<type>bfloat|<\d+ x bfloat>))(?P<rest>.*)",
    re.MULTILINE,
)


def _fence_bfloats(text: str) -> str:
    """InstCombine compares the float itself, with the midpoint of a constant and its neighbour.

    From 2^127 up, the sum for that midpoint overflows, and the comparison is wrong.
    """

    def fenced(match: re.Match[str]) -> str:
        name, cast, type_, rest = match.group("name", "cast", "type", "rest")
        rounded = f"%gass.rounded.{match.start()}"
        fence = f"call {type_} @llvm.arithmetic.fence({type_} {rounded})"
        return f"  {rounded} = {cast}{rest}\n  %{name} = {fence}"

    return _TO_BFLOAT.sub(fenced, text) if "bfloat" in text else text


_COLLECTIVES: Final = (
    "shfl|vote|match|redux|bar|barrier|activemask|elect|setmaxnreg|w?g?mma|(?:ld|st|mov)matrix"
)
_COLLECTIVE = re.compile(rf"(?:\b|\\0[9A])(?:{_COLLECTIVES})\.")
_ASM_CALL = re.compile(r'( asm [a-z ]*"[^"]*", "[^"]*"\(.*\))')
_COLLECTIVE_DECLARATION = re.compile(
    rf"^declare [^@\n]*@llvm\.nvvm\.(?:{_COLLECTIVES})\..*\)(?: \w*unnamed_addr)?", re.MULTILINE
)


def _mark_convergent(text: str) -> str:
    """Without the mark, LLVM may copy a shuffle into both arms of a branch."""
    text = _ASM_CALL.sub(lambda m: m[0] + " convergent" * bool(_COLLECTIVE.search(m[0])), text)
    return _COLLECTIVE_DECLARATION.sub(r"\g<0> convergent", text)
