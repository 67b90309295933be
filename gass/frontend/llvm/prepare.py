"""From the user's files to one optimised module, as LLVM prints it.

LLVM sees the input twice. First it parses, upgrades and links it. What it prints then has one
spelling for everything, so once its strings are masked it is safe to edit by pattern. The edits
say how the second visit, the optimiser's, is to treat it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Final

from gass.errors import CompileError, SourceError
from gass.frontend.encoding import decode
from gass.frontend.llvm import attributes, dialects, libdevice, maths, worker
from gass.frontend.llvm.masking import NAME, Mask
from gass.isa.abi import DRIVER_FUNCTIONS
from gass.isa.target import Target
from gass.limits import INTEGER_BITS, VALUE_SCALARS, require_within

_BITCODE_MAGIC: Final = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")


def linked_text(sources: Sequence[bytes]) -> str:
    mask = Mask()
    codes = [mask.hide(_text(source, index)) for index, source in enumerate(sources)]
    header, codes = dialects.retargeted(codes, mask)
    codes = [dialects.hide_old_atomics(code, mask) for code in _keep_linkonce(codes, mask)]

    def link(codes: list[str]) -> str:
        return worker.ask("link", [header + mask.restore(code) for code in codes])

    try:
        try:
            text = link(codes)
        except worker.RejectedError:
            text = link([dialects.in_older_spelling(code, mask) for code in codes])
    except worker.RejectedError as error:
        raise _located(*error.args) from None
    return dialects.define_old_atomics(text)


def optimise(text: str, target: Target, opt: int, warn: Callable[[str], None]) -> str:
    """`text` is as `linked_text` gives it."""
    mask = Mask()
    code = mask.hide(text)
    if not re.search(r"^define[^@]* ptx_kernel ", code, re.MULTILINE):
        raise CompileError("no kernel: mark one `ptx_kernel`, or list it in !nvvm.annotations")
    _check_type_sizes(code)
    attributes.check_module(code, mask)
    # Inlined code takes its caller's denormal mode. If the modes differ, LLVM picks what to inline.
    force = len(set(attributes.denormal_modes(code, mask))) < 2
    code = _inline_everything(_resolve_linkage(code), mask, force=force)
    code = _mark_convergent(_with_generic_allocas(code), mask)
    code = _fence_bfloats(maths.with_library_calls(maths.with_approximate_roots(code, mask)))
    if library := libdevice.definitions_for(code):
        library = mask.restore(_inline_everything(mask.hide(library), mask, "linkonce_odr"))
        library = dialects.retargeted([code], mask)[0] + library
    job = "optimise", mask.restore(code), library, target.name
    try:
        return worker.ask(*job, 3 if opt else 1)
    except worker.CrashedError as crash:
        # The input has been verified, so the bug is LLVM's: InstCombine, for one, aborts on a
        # `half` that is cast to `bfloat` and compared with zero. Level 0 only inlines.
        inlined = worker.ask(*job, 0)
        warn(f"the code is slower, since LLVM's optimiser crashed: {crash.last_words}")
        return inlined


_LARGE_TYPE = re.compile(r"<(\d{5,}) x |i(?<![-\w.$%@!]i)(\d{4,})(?![-\w.$:])")


def _check_type_sizes(code: str) -> None:
    """Before the optimiser, whose own work grows with these."""
    for lanes, bits in _LARGE_TYPE.findall(code):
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


_LINKONCE = re.compile(rf"(?:(?<![-\w.$%@!])define|@({NAME})\s*=)\s+linkonce")
_DECLARED_VARIABLE = re.compile(rf"@({NAME})\s*=\s*extern")


def _keep_linkonce(codes: list[str], mask: Mask) -> list[str]:
    """The linker drops a `linkonce` definition that only a later file asks for, but no weak one."""
    if len(codes) == 1:
        return codes
    declared = {mask.unquote(name) for code in codes for name in _DECLARED_VARIABLE.findall(code)}

    def weakened(match: re.Match[str]) -> str:
        wanted = not match[1] or mask.unquote(match[1]) in declared
        return match[0].removesuffix("linkonce") + "    weak" if wanted else match[0]

    return [_LINKONCE.sub(weakened, code) for code in codes]


def _located(message: str, source: int) -> SourceError:
    if found := re.search(r"<string>:(\d+):(\d+): error: (.*)", message):
        return SourceError(found[3], source, int(found[1]) - 1, int(found[2]))  # less the header
    lines = [line.strip() for line in message.strip().splitlines()]
    return SourceError("invalid IR: " + " ".join(lines[:2])[:200], source)


_HOST_WRITES = re.compile(
    r"^(@\S+ =) (?:internal|linkonce(?:_odr)?)(?= .* externally_initialized )", re.MULTILINE
)
_WEAK_REFERENCE = re.compile(
    r"^(?:(@\S+) = extern_weak (?!.*addrspace\(3\) (?:global|constant))"
    rf"|declare[^@\n]* extern_weak [^@\n]*(@{NAME})).*",
    re.MULTILINE,
)


def _resolve_linkage(code: str) -> str:
    """Nothing more will be linked, but the host may use what the kernels do not."""
    code = _HOST_WRITES.sub(r"\1", code)
    absent: set[str] = set()

    def dropped(line: re.Match[str]) -> str:
        name = line[1] or line[2]
        if name[1:] in DRIVER_FUNCTIONS or name.startswith(("@__nv_", "@llvm.")):
            return line[0]
        absent.add(name)
        return ""

    code = _WEAK_REFERENCE.sub(dropped, code) if " extern_weak " in code else code
    return (
        re.sub(f"@{NAME}", lambda n: "null" if n[0] in absent else n[0], code) if absent else code
    )


_LOCAL_ALLOCA = re.compile(r"^  (%\S+) = (alloca .*, align \d+), addrspace\(5\)(.*)", re.MULTILINE)
_LOCAL_LIFETIME = re.compile(r"^  .*call void @llvm\.lifetime\.\w+\.p5\(.*", re.MULTILINE)


def _with_generic_allocas(code: str) -> str:
    """NVPTX's own lowering of an `alloca` in the local space leaves pointers of the wrong type."""

    def cast(match: re.Match[str]) -> str:
        name, alloca, rest = match.groups()
        generic = f"%gass.alloca.{match.start()}"
        local = f"addrspacecast ptr {generic} to ptr addrspace(5)"
        return f"  {generic} = {alloca}{rest}\n  {name} = {local}"

    if ", addrspace(5)" not in code:
        return code
    return _LOCAL_LIFETIME.sub("", _LOCAL_ALLOCA.sub(cast, code))  # these take only an `alloca`


_DEFINITION = re.compile(
    r"^define(?: (?:private|internal|available_externally|linkonce|weak)(?:_odr)?)?"
    r"(?: dso_local)?(?: hidden| protected)?(?: dllexport)?(?P<head> [^@\n]*)"
    r"(?P<signature>@.*\)(?: (?:local_)?unnamed_addr)?)(?P<tail>[^()\n]*\{)$",
    re.MULTILINE,
)
_ATTRIBUTE_GROUP = re.compile(r"^attributes #\d+ = \{.*", re.MULTILINE)
_COMDAT = re.compile(r" comdat(?:\([^)]*\))?(?=.*\{$)", re.MULTILINE)


def _inline_everything(code: str, mask: Mask, linkage: str = "internal", force: bool = True) -> str:
    """Have every device function inlined and then dropped, and every kernel kept."""
    targets = "|".join(map(mask.quote, ("target-cpu", "target-features")))

    def define(match: re.Match[str]) -> str:
        head, signature, tail = match.group("head", "signature", "tail")
        if " ptx_kernel " in head:
            return f"define{head}{signature}{tail}"
        return f"define {linkage}{head}{signature}{' alwaysinline' * force}{tail}"

    def allow(group: re.Match[str]) -> str:
        allowed = re.sub(rf' (?:noinline|optnone|(?:{targets})="\d+")(?= )', "", group[0])
        return allowed.replace("{ }", f"{{ {mask.quote('gass')} }}")  # never empty

    return _ATTRIBUTE_GROUP.sub(allow, _DEFINITION.sub(define, _COMDAT.sub("", code)))


_TO_BFLOAT = re.compile(
    r"^  %(?P<name>\S+) = (?P<cast>fptrunc [a-z ]*(?:<\d+ x )?float\b.* to "
    r"(?P<type>bfloat|<\d+ x bfloat>))(?P<rest>.*)",
    re.MULTILINE,
)


def _fence_bfloats(code: str) -> str:
    """InstCombine compares the float itself, with the midpoint of a constant and its neighbour.

    From 2^127 up, the sum for that midpoint overflows, and the comparison is wrong.
    """

    def fenced(match: re.Match[str]) -> str:
        name, cast, type_, rest = match.group("name", "cast", "type", "rest")
        rounded = f"%gass.rounded.{match.start()}"
        fence = f"call {type_} @llvm.arithmetic.fence({type_} {rounded})"
        return f"  {rounded} = {cast}{rest}\n  %{name} = {fence}"

    return _TO_BFLOAT.sub(fenced, code) if "bfloat" in code else code


_COLLECTIVES: Final = (
    "shfl|vote|match|redux|bar|barrier|activemask|elect|setmaxnreg|w?g?mma|(?:ld|st|mov)matrix"
)
_COLLECTIVE = re.compile(rf"(?:\b|\\0[9AD])(?:{_COLLECTIVES})\.")
_ASM_CALL = re.compile(r' asm [a-z ]*("\d+"), "\d+"\((?:(?! \[ "\d+"\().)*\)')
_COLLECTIVE_DECLARATION = re.compile(
    rf"^declare [^@\n]*@llvm\.nvvm\.(?:{_COLLECTIVES})\..*\)(?: \w*unnamed_addr)?", re.MULTILINE
)


def _mark_convergent(code: str, mask: Mask) -> str:
    """Without the mark, LLVM may copy a shuffle into both arms of a branch."""

    def marked(call: re.Match[str]) -> str:
        return call[0] + " convergent" * bool(_COLLECTIVE.search(mask.unquote(call[1])))

    return _COLLECTIVE_DECLARATION.sub(r"\g<0> convergent", _ASM_CALL.sub(marked, code))
