"""Every attribute, flag and annotation is honoured, or is listed here as safe to ignore.

Anything else is refused. Inlining and optimising lose some of these, so `check_module` looks before
the optimiser does. The parser checks the keywords of the instructions and variables that it meets.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Final

from gass.errors import CompileError
from gass.frontend.llvm.masking import NAME, Mask
from gass.frontend.llvm.metadata import module_flags, nvvm_annotations
from gass.frontend.llvm.syntax import plain_name

# What a rule reads, or what LLVM's linker and optimiser act on. A `*` stands for anything.
HONOURED: Final = {
    "keyword": """
        ptx_kernel byval align alignstack addrspace global constant externally_initialized
        private internal external extern_weak weak weak_odr linkonce linkonce_odr common
        available_externally comdat convergent noduplicate strictfp null_pointer_is_valid
        nobuiltin builtin sideeffect
        volatile atomic syncscope unordered monotonic acquire release acq_rel seq_cst
        eq ne ugt uge ult ule sgt sge slt sle oeq ogt oge olt ole one ord ueq une uno true false
        xchg add sub and nand or xor max min umax umin fadd fsub fmax fmin fmaximum fminimum
        uinc_wrap udec_wrap usub_cond usub_sat""",
    "attribute": """
        nvvm.maxntid nvvm.reqntid nvvm.minctasm nvvm.maxnreg nvvm.cluster_dim
        denormal-fp-math denormal-fp-math-f32 nvptx-f32ftz no-builtins no-builtin-*""",
    "module flag": "nvvm-reflect-ftz nvvm-reflect-prec-sqrt",
    "annotation": "kernel managed",
    "metadata": "nvvm.annotations",
    "variable": "llvm.used llvm.compiler.used",
    "operand bundle": "",
}

# What no program can tell the absence of, by the reason.
IGNORED: Final = {
    "a fact or a permission: code that makes no use of it is still right": {
        "keyword": """
            nsw nuw nusw exact disjoint nneg samesign inbounds inrange
            fast nnan ninf nsz arcp contract afn reassoc
            noalias nonnull noundef dereferenceable dereferenceable_or_null captures nofpclass
            range readnone readonly writeonly writable initializes returned immarg elementtype
            dead_on_unwind dead_on_return memory mustprogress willreturn noreturn norecurse
            nocallback nofree nosync nounwind speculatable nocreateundeforpoison
            nodivergencesource allocalign allockind allocptr allocsize vscale_range
            unnamed_addr local_unnamed_addr argmemonly inaccessiblememonly""",
        "attribute": """
            nvvm.grid_constant uniform-work-group-size unsafe-fp-math approx-func-fp-math
            no-infs-fp-math no-nans-fp-math no-signed-zeros-fp-math no-trapping-math
            less-precise-fpmad reciprocal-estimates correctly-rounded-divide-sqrt-fp-math
            alloc-family alloc-variant-zeroed modular-format llvm.assume nvptx-libcall-callee""",
        "module flag": "nvvm-reflect-prec-div StrictVTablePointers* Virtual?Function?Elim",
        "metadata": "nvvmir.version nvvm.internalize.after.link",
        "operand bundle": "jl_roots",
    },
    "a wish about speed or size": {
        "keyword": """
            alwaysinline inlinehint noinline optnone optsize minsize optdebug optforfuzzing
            hot cold nomerge jumptable noimplicitfloat nooutline""",
        "attribute": """
            target-cpu target-features tune-cpu min-legal-vector-width prefer-vector-width
            no-jump-tables disable-tail-calls inline-max-stacksize function-inline-* nooutline
            use-sample-profile profile-sample-accurate sample-profile-*""",
        "module flag": "CG?Profile ProfileSummary",
    },
    "a calling convention or a stack layout: gass compiles both sides of every call": {
        "keyword": """
            ptx_device ccc fastcc coldcc tailcc swiftcc spir_func
            signext zeroext noext inreg sret byref nest swiftself noredzone uwtable personality
            unwind inteldialect ssp sspreq sspstrong""",
        "attribute": """
            frame-pointer stackrealign no-realign-stack probe-stack stack-probe-size
            no-stack-arg-probe stack-protector-buffer-size warn-stack-size use-soft-float thunk""",
        "module flag": """
            frame-pointer uwtable wchar_size min_enum_size target-abi override-stack-alignment
            probe-stack stack-probe-size stack-protector-guard*""",
    },
    "for a host's linker or loader: a cubin is linked whole": {
        "keyword": "dso_local hidden protected dllexport dllimport nonlazybind code_model",
        "module flag": """
            PIC?Level PIE?Level Code?Model Large?Data?Threshold SDK?Version RtLibUseGOT
            SemanticInterposition direct-access-external-data ThinLTO UnifiedLTO
            EnableSplitLTOUnit MaxTLSAlign cf-protection-* Unique?Source?File?Identifier""",
    },
    "for debuggers, for instrumentation that is turned off, or for the front end itself": {
        "keyword": """
            noprofile skipprofile nocf_check nosanitize_bounds nosanitize_coverage
            disable_sanitizer_instrumentation no_sanitize_address no_sanitize_hwaddress""",
        "attribute": """
            no-inline-line-tables dontcall-warn kernel omp_* julia.* enzyme* xla.* sycl-*
            polly.*""",
        "module flag": """
            Debug?Info?Version Dwarf?Version DWARF64 CodeView* debug-info-* openmp* julia.*""",
        "variable": "llvm.global.annotations llvm.embedded.* llvm.cmdline",
    },
}
_FEATURES: Final = {
    "clusters": "nvvm.maxclusterrank nvvm.blocksareclusters",
    "textures and surfaces": "texture surface sampler rdoimage wroimage rdwrimage",
    "global constructors and destructors": "llvm.global_ctors llvm.global_dtors",
}


@cache
def _known(kind: str) -> re.Pattern[str]:
    names = " ".join(table.get(kind, "") for table in (HONOURED, *IGNORED.values())).split()
    return re.compile("|".join(map(re.escape, names)).replace(r"\*", ".*").replace(r"\?", " "))


@cache
def require_known(kind: str, name: str) -> None:
    if name and _known(kind).fullmatch(name):
        return
    for feature, names in _FEATURES.items():
        if name in names.split():
            raise CompileError(f"{feature} are not supported ('{name}')")
    raise CompileError(f"the {kind} '{name}' is not supported")


def require_known_keywords(words: Iterable[str]) -> None:
    """Numbers, strings, names and brackets are passed over."""
    for word in words:
        if word[0].isalpha():
            require_known("keyword", word)


def flushed_types(attributes: Mapping[str, str]) -> frozenset[str]:
    """The types whose subnormals a function flushes. The hardware can for no others."""
    usual = attributes.get("denormal-fp-math", "")
    single = "preserve-sign" if attributes.get("nvptx-f32ftz") == "true" else usual
    modes = {"f16": usual, "f32": attributes.get("denormal-fp-math-f32", single)}
    for mode in modes.values():
        if mode.partition(",")[0] not in ("", "ieee", "dynamic", "preserve-sign"):
            raise CompileError(f"the denormal mode '{mode}' is not supported")
    return frozenset(kind for kind, mode in modes.items() if mode.startswith("preserve-sign"))


_HEADER = re.compile(rf"^define (?P<before>[^@\n]*)(?P<name>@{NAME})(?P<after>.*)", re.MULTILINE)
_GROUP = re.compile(r"^attributes (#\d+) = \{(.*)\}", re.MULTILINE)
_QUOTING_INSTRUCTION = re.compile(r'^  .* "\d.*', re.MULTILINE)
_ASM = re.compile(r' asm [a-z ]*"\d+", "\d+"')
_STRING = re.compile(r' ("\d+")(?:=("\d+")|(\())?')
_WORD = re.compile(r"(?<![-\w.$%@!#=])[a-z]\w*")
_ARGUMENTS = re.compile(r"(?<=\w)\((?:[^()]|\([^()]*\))*\)")
_TYPE = re.compile(r"i\d+|ptr|half|bfloat|float|double|void|x|vscale|token|target|\w*fp\d+|null")
_RESERVED_VARIABLE = re.compile(r"^@(llvm\.[\w.]+) = (?!appending global \[0 x)", re.MULTILINE)
_NVVM_METADATA = re.compile(r"^!(nvvm[-\w.$]*) = ", re.MULTILINE)


def check_module(code: str, mask: Mask) -> None:
    """`code` is a whole module, as LLVM prints it, and masked."""
    if "\nmodule asm " in code:
        raise CompileError("`module asm` is not supported")
    for kind, names in {
        "variable": _RESERVED_VARIABLE.findall(code),
        "metadata": _NVVM_METADATA.findall(code),  # LangRef lets a back end drop any other
        "module flag": module_flags(code, mask),
    }.items():
        for name in names:
            require_known(kind, name)
    for subject, key in nvvm_annotations(code, mask):
        try:
            require_known("annotation", key)
        except CompileError as error:
            raise CompileError(f"in '{plain_name(subject)}': {error}") from None
    for pattern in (_HEADER, _GROUP, _QUOTING_INSTRUCTION):
        for line in pattern.finditer(code):
            try:
                _check_line(line, mask)
            except CompileError as error:
                name = plain_name(mask.restore(_function_of(line)))
                raise CompileError(f"in '{name}': {error}") from None


def _check_line(line: re.Match[str], mask: Mask) -> None:
    if line.re is _QUOTING_INSTRUCTION:
        text = "" if "@llvm.assume(" in line[0] else _ASM.sub("", line[0])
    else:
        text = f" {line['before']} {line['after']}" if line.re is _HEADER else line[2]
        words = _WORD.findall(_ARGUMENTS.sub("", text))
        require_known_keywords(word for word in words if not _TYPE.fullmatch(word))
    for key, _, is_bundle in _STRING.findall(text):
        require_known("operand bundle" if is_bundle else "attribute", mask.unquote(key))
    if line.re is _GROUP:
        flushed_types(_strings(text, mask))


def _strings(text: str, mask: Mask) -> dict[str, str]:
    return {mask.unquote(key): mask.unquote(value) for key, value, _ in _STRING.findall(text)}


def _function_of(line: re.Match[str]) -> str:
    """The function that a line is in, or the first to use the attribute group that it defines."""
    code, at = line.string, line.start()
    if line.re is _GROUP and (use := re.search(rf" {line[1]}\b", code)):
        at = use.start()
    start = max(code.rfind(f"\n{word}", 0, at + 8) for word in ("define ", "declare "))
    found = re.compile(f"@{NAME}").search(code, max(start, 0))
    return found[0] if found else "@?"


def denormal_modes(code: str, mask: Mask) -> Iterator[frozenset[str]]:
    """What each function flushes, less those that ask to be inlined and so to take any mode."""
    groups = dict(_GROUP.findall(code))
    for header in _HEADER.finditer(code):
        text = " ".join(groups[number] for number in re.findall(r" (#\d+)", header["after"]))
        if " alwaysinline " not in text:
            yield flushed_types(_strings(text, mask))
