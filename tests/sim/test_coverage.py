"""The simulator knows every form in the instruction table, or refuses it by name."""

import io
import re

import pytest

from gass.cubin.image import Kernel
from gass.isa.codec import codec_for
from gass.isa.operands import Const
from gass.isa.target import target_named
from gass.sim.binding import Binding
from gass.sim.faults import Fault
from gass.sim.machine import LaunchState, Machine
from gass.sim.memory import Memory
from gass.sim.ops import OPERATIONS, TRANSFERS
from tools.check_fields import sample_words

# Clusters, reducing copies, wgmma on bits, textures, a minimum of three halves, and what no
# public document or compiled PTX explains.
REFUSED = re.compile(
    r"(BGMMA|REDAS|STAS|RPCMOV|UBLKRED|UTMAREDG|UCGABAR_\w+|VHMNMX|a copy between blocks)"
    r"|TEX|TLD4?|TXD|TXQ|SULD|SUST"
    r"|the modifier \.(IM2COL|MULTICAST) on U\w+"
    r"|the modifier (\.I(L|S|SL) on LDC|\.OOB on HFMA2|\.TMASK on SYNCS)"
    r"|the other result of (U?FLO|QSPC|VABSDIFF4?)"
    r"|the special register .*"
    r"|flushing bfloats"
    r"|this atomic on floating-point numbers"
    r"|this form of [IF]2IP"
)


@pytest.mark.parametrize("arch", ["sm_86", "sm_90a"])
def test_every_form_binds(arch):
    target, refused = target_named(arch), set()
    memory = Memory(target)
    memory.reserve_bank(0, 8)
    memory.commit(1, 32, 0, 0)
    launch = LaunchState(target, Kernel("k", b"", 257), (1, 1, 1), (32, 1, 1), None, io.StringIO())
    machine = Machine(launch, memory, {}, 1)
    for word in sample_words(target):
        instr = codec_for(target).decode(word, 0)
        instr.srcs = [
            Const(0, 0, src.neg, src.abs, src.select) if isinstance(src, Const) else src
            for src in instr.srcs
        ]
        binding, builder = Binding(machine, instr, 0), (OPERATIONS | TRANSFERS).get(instr.op)
        if builder is None:
            refused.add(instr.op)
            continue
        try:
            builder(binding)
            binding.finish()
        except Fault as fault:
            refused.add(str(fault).removeprefix("the simulator does not model "))
    assert [what for what in sorted(refused) if not REFUSED.fullmatch(what)] == []
