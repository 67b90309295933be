"""What a campaign exercised: selection rules, instruction forms, spilling and divergence."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final
from unittest.mock import patch

import gass
from gass.isa.forms import FORMS
from gass.isa.instruction import Instr
from gass.passes import select
from gass.passes.select.select import RULES  # by way of the module that fills it
from gass.passes.select.selector import Rule
from gass.sim.warp import Warp

_SPELLED: Final = re.compile(r'"([A-Z][A-Z0-9]+)[."{]')


@dataclass
class Coverage:
    kernels: Counter[str] = field(default_factory=Counter)
    """How many were "checked", "simulated", "spilled" and "diverged"."""
    rules: Counter[tuple[str, str]] = field(default_factory=Counter)
    forms: Counter[str] = field(default_factory=Counter)
    """By opcode and modifiers."""

    def add(self, other: Coverage) -> None:
        self.kernels += other.kernels
        self.rules += other.rules
        self.forms += other.forms

    @contextmanager
    def counting_rules(self) -> Iterator[None]:
        def counted(key: tuple[str, str], rule: Rule) -> Rule:
            def apply(selector: Any, instr: Instr) -> Any:
                self.rules[key] += 1
                return rule(selector, instr)

            return apply

        with patch.dict(RULES, {key: counted(key, rule) for key, rule in RULES.items()}):
            yield

    def count(self, module: gass.Module) -> None:
        self.kernels["spilled"] += sum(k.spill_bytes > 0 for k in module.kernels.values())
        self.forms.update(i.name for function in module._ir.functions for i in function.instrs())

    @contextmanager
    def watching_warps(self) -> Iterator[None]:
        """Count one simulated kernel, and whether a branch really split a warp in it."""
        split, diverged = Warp.split, False

        def watched(warp: Warp, paths: Iterable[Any]) -> None:
            nonlocal diverged
            before = warp.mask
            split(warp, paths)
            diverged |= warp.mask != before

        with patch.object(Warp, "split", watched):
            yield
        self.kernels.update(simulated=1, diverged=diverged)

    def share(self, what: str, of: str = "checked") -> float:
        return self.kernels[what] / max(1, self.kernels[of])

    def missed_rules(self) -> list[str]:
        return [f"{op}:{type_}" for op, type_ in RULES if (op, type_) not in self.rules]

    def missed_opcodes(self) -> list[str]:
        """Of those that the selection rules spell."""
        sources = Path(select.__file__).parent.glob("*.py")
        spelled = {op for path in sources for op in _SPELLED.findall(path.read_text())}
        emitted = {name.partition(".")[0] for name in self.forms}
        return sorted(spelled & {form.op for form in FORMS} - emitted)

    def report(self) -> str:
        missed, opcodes = self.missed_rules(), {name.partition(".")[0] for name in self.forms}
        lines = [
            f"emitted: {self.forms.total()} instructions,"
            f" of {len(opcodes)} opcodes in {len(self.forms)} spellings",
            f"opcodes not emitted: {' '.join(self.missed_opcodes()) or 'none'}",
            f"selection rules applied: {len(RULES) - len(missed)} of {len(RULES)}",
            f"rules not applied: {' '.join(missed) or 'none'}",
            f"kernels that spill: {self.share('spilled'):.0%}",
        ]
        if self.kernels["simulated"]:
            lines.append(f"kernels that diverge: {self.share('diverged', 'simulated'):.0%}")
        return "\n".join(lines)
