"""Disassembling ptxas's cubins, and assembling the text again."""

import re
from dataclasses import replace

import pytest

import gass
from gass.asm.assembler import assemble
from gass.asm.listing import disassemble
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.errors import CompileError
from gass.runtime.launch import launch
from tools import corpus
from tools.support.nvidia import baseline_of

# Between them: pointers in data, a jump table, calls, tensor cores, odd immediates, a 3-D grid.
CASES = ["device_globals", "interpreter", "calls", "hgemm_wmma", "immediates", "stencil7"]
ARCHES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"]


def vendor_image(name, arch):
    return read_cubin(baseline_of(corpus.case(name), arch))


def check_runs(name, arch, cubin):
    case = corpus.case(name)
    run, expected = case.recorded(arch)
    launch(cubin, case.kernel, run.grid, run.block, run.args, run.shared_bytes, device="sim")
    case.assert_same(run.args, expected)


@pytest.mark.parametrize(
    ("name", "arch"), [(n, arch) for n in CASES for arch in ARCHES if corpus.case(n).ir(arch)]
)
def test_round_trip_changes_nothing(name, arch):
    image = vendor_image(name, arch)
    assembly = assemble(disassemble(image, warn=pytest.fail))
    assert assembly.warnings == ()
    assert assembly.cubin == write_cubin(image)


@pytest.mark.parametrize("name", ["saxpy", "device_globals"])
@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_the_compilers_listing_assembles_to_its_cubin(name, arch):
    module = gass.compile(corpus.case(name).ir(arch), arch)
    assert assemble(module.sass).cubin == module.cubin


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_a_jump_table_follows_an_edit(arch):
    text = disassemble(vendor_image("interpreter", arch))
    edited = text.replace("    /*0010*/", "    NOP\n" * 3 + "    /*0010*/")
    check_runs("interpreter", arch, assemble(edited))


@pytest.mark.parametrize("name", ["ieee_f64", "interpreter", "reduce_shuffle"])
@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_control_codes_can_be_left_to_gass(name, arch):
    """Return addresses must follow too, since instructions may be added."""
    text = disassemble(vendor_image(name, arch)).replace("    /*0010*/", "    NOP\n    /*0010*/")
    bare = re.sub(r"\.reuse|\byield\b|\b(stall|wait|read|write)=[\d,]+", "", text)
    check_runs(name, arch, assemble(bare))


def test_a_function_whose_address_is_in_data_may_not_move():
    text = disassemble(vendor_image("calls", "sm_86"))
    with pytest.raises(CompileError, match="has moved to 0x"):
        assemble(text.replace("    /*0010*/", "    NOP ; stall=1\n    /*0010*/"))


@pytest.mark.parametrize("word", [0x000FE2000000000000000000000079FF, (1 << 128) - 1])
def test_an_unknown_word_survives_with_a_warning(word):
    image = vendor_image("saxpy", "sm_86")
    kernel = image.kernels["saxpy"]
    kernel.code = kernel.code[:16] + word.to_bytes(16, "little") + kernel.code[32:]
    warnings = []
    assembly = assemble(disassemble(image, warn=warnings.append))
    assert read_cubin(assembly.cubin).kernels["saxpy"] == kernel
    assert "raw word" in warnings[0]
    assert "raw word" in assembly.warnings[0]


@pytest.mark.parametrize("name", ['a "name" // with\nsurprises; $(1) é', "SM"])
def test_odd_names_survive(name):
    image = vendor_image("saxpy", "sm_86")
    image.kernels = {name: replace(image.kernels["saxpy"], name=name)}
    assert read_cubin(assemble(disassemble(image)).cubin) == image


def test_source_lines_are_shown_where_they_change():
    text = disassemble(vendor_image("saxpy", "sm_86"), {"saxpy": [7, 7, None, 9]})
    assert re.findall(r"// line (\d+)\s+/\*(\w+)", text) == [("7", "0000"), ("9", "0030")]
