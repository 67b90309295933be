"""Parses an instruction's operands."""

from __future__ import annotations

import re
from typing import Final

from gass.frontend.ptx.constants import read_constant, read_integer, widened
from gass.frontend.ptx.lexer import Tokens, is_name
from gass.frontend.ptx.scopes import Scopes
from gass.frontend.ptx.syntax import Free, Not, Offset, Register, Storage, Term

_LANES: Final = {letter: lane for names in ("xyzw", "rgba") for lane, letter in enumerate(names)}
_SPECIAL_VECTORS: Final = frozenset(
    f"%{name}"
    for index in ("tid", "ctaid", "clusterid")
    for name in (index, f"n{index}", "cluster_ctaid", "cluster_nctaid")
)
_SELECTED = re.compile(r"(.*)\.([bh]\d+)")  # some bytes or halves, in a video instruction
_ENDS: Final = frozenset(",;}])")


class Operands:
    def __init__(self, tokens: Tokens, scopes: Scopes) -> None:
        self._tokens, self._scopes = tokens, scopes

    def of_instruction(self, name: str) -> tuple[str, list[Term]]:
        """The operands, and the name with any modifiers that stand for something in them."""
        if name[0] == "v" and not name.startswith("vote"):
            return self._of_video(name)
        operands = self.terms(";")
        for index, term in enumerate(operands):
            if type(term) is Register:
                continue
            if isinstance(term, Offset) and term.is_element and name.startswith(("ld", "st")):
                operands[index] = term = term._replace(bracketed=True)
            elif isinstance(term, int) and name.endswith(".b128"):
                operands[index] = widened(term)
            _note_exposure(term)
        return name, operands

    def _of_video(self, name: str) -> tuple[str, list[Term]]:
        """`-a.h0` becomes `a`, and the modifiers `.negate_a` and `.a=h0`."""
        tokens, operands = self._tokens, []
        for letter in "dabc":
            if tokens.peek() == "-" and is_name(tokens.peek_second()):
                tokens.next()
                name += f".negate_{letter}"
            term = self.term()
            if isinstance(term, Free) and (selected := _SELECTED.fullmatch(term.name)):
                term = self._scopes.lookup(selected[1])
                name += f".{letter}={selected[2]}"
            operands.append(term)
            if not tokens.accept(","):
                break
        tokens.expect(";")
        return name, operands

    def terms(self, closer: str) -> list[Term]:
        tokens, words = self._tokens, self._tokens.words
        resolved, lookup = self._scopes.resolved, self._scopes.lookup
        terms: list[Term] = []
        at, after = tokens.at, ","
        if words[at] == closer:
            at, after = at + 1, closer
        while after == ",":
            word, after = words[at], words[at + 1]
            # Most operands are a lone register, which needs none of `term`'s questions.
            term = resolved.get(word) or (lookup(word) if word[0] == "%" else None)
            if type(term) is Register and after in _ENDS:
                at += 2
            else:
                tokens.at = at
                term = self.term()
                at, after = tokens.at + 1, words[tokens.at]
            terms.append(term)
        tokens.at = at - 1
        if after != closer:
            raise tokens.unexpected(f"',' or '{closer}'")
        tokens.at = at
        return terms

    def guard(self) -> Term:
        negated = self._tokens.accept("!")
        predicate = self._scopes.lookup(self._tokens.name())
        return Not(predicate) if negated else predicate

    def term(self) -> Term:
        tokens, token = self._tokens, self._tokens.peek()
        if token[0].isdigit():
            return read_constant(tokens)
        if token == "[":
            tokens.next()
            return self._memory()
        if is_name(token):
            term = self._named()
            return term if tokens.peek() in _ENDS else self._with_suffix(term)
        if tokens.accept("{"):
            return self.terms("}")
        if token == "!" and is_name(tokens.peek_second()):
            return self.guard()
        return read_constant(tokens)

    def of_call(self) -> list[Term]:
        """Here parentheses make a list, not an expression."""
        tokens = self._tokens
        operands: list[Term] = []
        while not operands or tokens.accept(","):
            operands.append(self.terms(")") if tokens.accept("(") else self.term())
        tokens.expect(";")
        return operands

    def _named(self) -> Term:
        term = self._scopes.lookup(self._tokens.dotted_name())
        if type(term) is not Free:
            return term
        name, _, selector = term.name.partition(".")
        whole = self._scopes.lookup(name) if selector else term
        if isinstance(whole, Free) and name in _SPECIAL_VECTORS:
            whole = [term._replace(name=f"{name}.{axis}") for axis in "xyzw"]
        if not selector:
            return whole
        lane = _LANES.get(selector, len(_LANES))
        return whole[lane] if isinstance(whole, list) and lane < len(whole) else term

    def _with_suffix(self, term: Term) -> Term:
        tokens = self._tokens
        if tokens.accept("|"):
            return [term, self._named()]
        if tokens.peek() in ("+", "-"):
            return Offset(term, read_integer(tokens))
        if not tokens.accept("["):
            return term
        if not isinstance(term, Storage):
            raise tokens.error("only a variable can have an index")
        index = self._named() if is_name(tokens.peek()) else None
        count = 0 if index and tokens.peek() == "]" else read_integer(tokens)
        tokens.expect("]")
        return Offset(term, count * term.scalar_bytes, is_element=True, subscript=index)

    def _memory(self) -> Offset:
        tokens, inner = self._tokens, self.term()
        rest = self.terms("]") if tokens.accept(",") else []
        if not rest:
            tokens.expect("]")
        # This adds the offset of the table of `.unified` variables, which gass never has.
        tokens.accept(".unified")
        coordinates = [x for term in rest for x in (term if isinstance(term, list) else [term])]
        if not isinstance(inner, Offset):
            return Offset(inner, 0, True, coordinates)
        return Offset(
            inner.base, inner.offset, True, coordinates, inner.is_element, inner.subscript
        )


def _note_exposure(term: Term) -> None:
    if isinstance(term, Offset) and (term.subscript or not term.bracketed):
        term = term.base
    if isinstance(term, Storage):
        term.exposed = True
