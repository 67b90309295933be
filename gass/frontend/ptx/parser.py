"""Parses PTX: a module's directives, its functions, and their statements.

The parser knows no opcodes. An instruction is a name and some operands, and whether that means
anything is found out when it is translated. Every directive is read to its end, and one that is
not in these tables is an error.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import Final

from gass.frontend.ptx import declarations
from gass.frontend.ptx.constants import read_count
from gass.frontend.ptx.lexer import END, Tokens, is_directive, is_name
from gass.frontend.ptx.operands import Operands
from gass.frontend.ptx.scopes import Scopes
from gass.frontend.ptx.syntax import (
    NOUNROLL,
    Instruction,
    Label,
    Position,
    Routine,
    Storage,
    Term,
    Unit,
)
from gass.limits import VALUE_SCALARS

_LINKAGES: Final = (".visible", ".extern", ".weak", ".common")
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(\d+)[af]?")
_PLATFORM_OPTIONS: Final = ("texmode_unified", "texmode_independent", "debug", "map_f64_to_f32")
"""These concern textures, debug data, and chips with no doubles, so ptxas's code is the same."""

# What may follow the parameters, and how many numbers each takes at most.
_KERNEL_DIRECTIVES: Final = {
    **dict.fromkeys([".maxntid", ".reqntid", ".reqnctapercluster"], 3),
    **dict.fromkeys([".minnctapersm", ".maxnctapersm", ".maxnreg", ".local_maxnreg"], 1),
    **{".maxclusterrank": 1, ".explicitcluster": 0, ".blocksareclusters": 0},
}
_FUNCTION_DIRECTIVES: Final = {
    ".noreturn": 0,
    **dict.fromkeys([".abi_preserve", ".abi_preserve_control", ".local_maxnreg"], 1),
}
"""All are hints about a calling convention, and gass has none."""

_CALLS_PER_LOCATION: Final = 64
"""Of more, the outermost are kept, so that the work stays linear."""
_PARAMETER_LISTS_SINCE: Final = (1, 4)
_SUBNORMALS_SINCE: Final = 20
_FLUSHED_ON_SM_1X = re.compile(
    r"(add|sub|mul|fma|mad|div|abs|neg|min|max|rcp|r?sqrt|sin|cos|lg2|ex2|setp?|slct|cvt)"
    r"(?!.*\.ftz)(?=.*\.f32)"
)


class Parser:
    def __init__(self, tokens: Tokens, names: dict[str, Term] | None = None) -> None:
        self.tokens = tokens
        self._scopes = Scopes(names or {})
        self._declarations = declarations.Declarations(tokens, self._scopes)
        self._operands = Operands(tokens, self._scopes)
        self._unit = Unit(held_functions=self._declarations.held_functions)
        self._version = _PARAMETER_LISTS_SINCE
        self._flushes = False
        self._all_rolled = False
        self._files: dict[int, str] = {}
        self._positions: tuple[Position, ...] = ()
        self._inlining: dict[Position, tuple[Position, ...]] = {}
        """What the latest `.loc` at each position said."""
        self._body_parameters: list[Term] = []
        self._aliases: list[tuple[str, str, int]] = []
        self._in_module: dict[str, Callable[[], None]] = {
            ".target": self._target,
            ".address_size": self._address_size,
            ".pragma": self._module_pragma,
            ".file": self._file,
            ".alias": self._alias,
        }
        self._in_body: dict[str, Callable[[], None]] = {
            ".loc": self._location,
            ".target": self._target,
        }

    # Modules

    def module(self) -> Unit:
        tokens, unit = self.tokens, self._unit
        tokens.expect(".version")
        if not (version := re.fullmatch(r"(\d+)\.(\d+)", tokens.peek())):
            raise tokens.unexpected("a version, such as 8.0")
        self._version = int(version[1]), int(version[2])
        tokens.next()
        while (word := tokens.peek()) is not END:
            if word in self._in_module:
                self._in_module[tokens.next()]()
            elif _is_debug_data(word):
                tokens.next()
            else:
                self._definition()
        for alias, name, token in self._aliases:
            if not isinstance(function := unit.definitions.get(name), Routine):
                raise tokens.error(f"'{name}' is not a function that this file defines", token)
            self._define(alias, function, token)
        return unit

    def _definition(self) -> None:
        tokens = self.tokens
        linkage = tokens.next() if tokens.peek() in _LINKAGES else ""
        start, word = tokens.at, tokens.peek()
        if word in (".entry", ".func"):
            routine = self._routine(linkage)
            if tokens.accept("{"):
                self._body(routine)
                self._define(routine.name, routine, routine.token)
            self._scopes.close()
        elif word in declarations.STARTS:
            for declared in self._declarations.statement(linkage):
                if isinstance(declared, Storage) and linkage != ".extern":
                    self._define(declared.name, declared, start)
                    self._unit.linkages[declared.name] = linkage
        else:
            raise tokens.error(f"'{tokens.next()}' is not supported here")

    def _define(self, name: str, defined: Routine | Storage, token: int) -> None:
        if self._unit.definitions.setdefault(name, defined) is not defined:
            raise self.tokens.error(f"'{name}' is defined twice", token)

    def _target(self) -> None:
        tokens = self.tokens
        while True:
            if architecture := _ARCHITECTURE.fullmatch(name := tokens.name()):
                self._unit.architectures.append((name, int(architecture[1]), tokens.at - 1))
                self._flushes = int(architecture[1]) < _SUBNORMALS_SINCE
            elif name not in _PLATFORM_OPTIONS:
                raise tokens.error(f"the target '{name}' is not supported")
            if not tokens.accept(","):
                return

    def _address_size(self) -> None:
        if read_count(self.tokens) != 64:
            raise self.tokens.error("only 64-bit addresses are supported")

    def _module_pragma(self) -> None:
        self._all_rolled |= self._says_nounroll()

    def _says_nounroll(self) -> bool:
        """Read the rest of a `.pragma`. By definition, none changes what a program means."""
        hints = [self.tokens.string()]
        while self.tokens.accept(","):
            hints.append(self.tokens.string())
        self.tokens.expect(";")
        return "nounroll" in hints

    def _file(self) -> None:
        """An index, a name, and perhaps a time and a size."""
        index = read_count(self.tokens)
        name = self.tokens.string()
        if self.tokens.peek()[0] == '"':  # LLVM may give the directory first
            name = posixpath.join(name, self.tokens.string())
        self._files[index] = name
        if self.tokens.accept(","):
            self._counts(2)

    def _alias(self) -> None:
        tokens = self.tokens
        alias = tokens.name()
        tokens.expect(",")
        self._aliases.append((alias, tokens.name(), tokens.at - 1))
        tokens.expect(";")

    def _counts(self, most: int) -> list[int]:
        counts: list[int] = []
        while len(counts) < most and (not counts or self.tokens.accept(",")):
            counts.append(read_count(self.tokens))
        return counts

    # Functions

    def _routine(self, linkage: str) -> Routine:
        """All up to the body, if there is one. The caller closes the parameters' scope."""
        tokens = self.tokens
        routine = self._signature(tokens.next() == ".entry")
        if linkage not in ("", ".extern") or tokens.peek() == "{":
            self._unit.linkages[routine.name] = linkage or self._unit.linkages.get(routine.name, "")
        # A prototype needs no semicolon, so any directive that could start something may follow.
        word = tokens.peek()
        starts = (*_LINKAGES, ".entry", ".func", *declarations.STARTS, *self._in_module, "{", END)
        if not (tokens.accept(";") or word in starts or _is_debug_data(word)):
            if is_directive(word):
                raise tokens.error(f"'{word}' is not supported on '{routine.name}'", tokens.at)
            raise tokens.unexpected("'{'")
        return routine

    def _signature(self, is_kernel: bool) -> Routine:
        tokens = self.tokens
        if tokens.accept(".attribute"):
            self._declarations.attributes()
        self._scopes.open()
        results = self._declarations.parameters()
        routine = Routine(tokens.name(), tokens, tokens.at - 1, is_kernel, results=results)
        routine.parameters, routine.rolled = self._declarations.parameters(), self._all_rolled
        known = _KERNEL_DIRECTIVES if is_kernel else _FUNCTION_DIRECTIVES
        while True:
            if is_kernel and tokens.accept(".pragma"):
                routine.rolled |= self._says_nounroll()
            elif (directive := tokens.peek()) in known:
                routine.directives[directive] = self._counts(known[tokens.next()])
            else:
                return routine

    def _body(self, routine: Routine) -> None:
        self._positions, self._inlining, self._body_parameters = (), {}, []
        routine.files = self._files
        routine.body = self.statements("}")
        self.tokens.expect("}")
        if routine.is_kernel and self._version < _PARAMETER_LISTS_SINCE:
            routine.parameters += self._body_parameters

    # Statements

    def statements(self, closer: str) -> list[Instruction | Label]:
        tokens, words, depth = self.tokens, self.tokens.words, 0
        body: list[Instruction | Label] = []
        while (word := words[start := tokens.at]) != closer or depth:
            if is_name(word):
                body += self._label() if words[start + 1] == ":" else [self._instruction(start)]
            elif tokens.accept("@"):
                body.append(self._instruction(start, self._operands.guard()))
            elif word in declarations.STARTS:
                declared = self._declarations.statement()
                self._body_parameters += declared if word == ".param" else []
            elif word == ".func" or word in _LINKAGES:
                self._inner_prototype()
            elif tokens.next() == "{":
                depth += 1
                self._scopes.open()
            elif word == "}" and depth:
                depth -= 1
                self._scopes.close()
            elif word == ".pragma":
                if self._says_nounroll():
                    body.append(Instruction(NOUNROLL, [], None, start, self._positions))
            elif word in self._in_body:
                self._in_body[word]()
            elif word[0] == ".":
                raise tokens.error(f"'{word}' is not supported here")
            elif word != ";":
                raise tokens.error(f"expected an instruction, not '{word}'")
        return body

    def _inner_prototype(self) -> None:
        if not self.tokens.accept(".func"):
            self.tokens.next()
            self.tokens.expect(".func")
        self._signature(False)
        self._scopes.close()

    def _location(self) -> None:
        """`inlined_at` names only the nearest call. An earlier `.loc` says where that one is."""
        tokens, position = self.tokens, self._position()
        calls: tuple[Position, ...] = ()
        if tokens.accept(","):
            tokens.expect("function_name")
            tokens.next()
            if tokens.accept("+"):
                read_count(tokens)
            tokens.expect(",")
            tokens.expect("inlined_at")
            call = self._position()
            calls = self._inlining.get(call, (call,))[-_CALLS_PER_LOCATION:]
        self._positions = self._inlining[position] = (position, *calls)

    def _position(self) -> Position:
        return Position(read_count(self.tokens), read_count(self.tokens), read_count(self.tokens))

    def _label(self) -> list[Label]:
        """A place in the code; or nothing, if the label names a table or a prototype."""
        tokens, label = self.tokens, Label()
        if not self._scopes.declare_label(name := tokens.next(), label):
            raise tokens.error(f"the label '{name}' is defined twice")
        tokens.expect(":")
        if tokens.accept(".branchtargets"):
            label.targets = self._label_list()
        elif tokens.accept(".calltargets"):
            self._label_list()  # a hint: a call may reach any function whose address is taken
        elif tokens.accept(".callprototype"):
            label.prototype = self._signature(False)
            self._scopes.close()
        else:
            return [label]
        tokens.expect(";")
        return []

    def _label_list(self) -> list[Term]:
        tokens = self.tokens
        names: list[str] = []
        while True:
            names.append(tokens.name())
            if tokens.accept("<"):
                if (count := read_count(tokens)) > VALUE_SCALARS:
                    raise tokens.error(f"a range may have at most {VALUE_SCALARS} labels")
                names[-1:] = [f"{names[-1]}{number}" for number in range(count)]
                tokens.expect(">")
            if not tokens.accept(","):
                return [*map(self._scopes.lookup, names)]

    def _instruction(self, start: int, guard: Term = None) -> Instruction:
        name = self.tokens.dotted_name()
        if name.startswith("call"):
            operands = self._operands.of_call()
        else:
            name, operands = self._operands.of_instruction(name)
        if self._flushes and _FLUSHED_ON_SM_1X.match(name):
            name = name.replace(".f32", ".ftz.f32", 1)
        return Instruction(name, operands, guard, start, self._positions)


def _is_debug_data(token: str) -> bool:
    """A whole `.section`. ptxas takes each as debug data, whatever its name."""
    return token.startswith(".section") and token.endswith("}")
