"""The instruction table against NVIDIA's tools: what ptxas writes, and what nvdisasm reads."""

import io
import random

import pytest
from elftools.elf.elffile import ELFFile

from gass.isa.codec import RAW, codec_for
from gass.isa.target import TARGETS
from tools.check_fields import disagreements, sample_words
from tools.corpus import cases
from tools.support.nvidia import baseline_of
from tools.support.provoke import INPUTS, provoked

ARCHS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90a"]
NEED_SM_80 = {"bf16_gelu", "half_math", "hgemm_mma", "warp_partial"}


def words_of(cubins):
    """The distinct words of the cubins' code."""
    words = {}
    for cubin in cubins:
        for section in ELFFile(io.BytesIO(cubin)).iter_sections():
            if section.name.startswith(".text."):
                code = section.data()
                for at in range(0, len(code), 16):
                    words[int.from_bytes(code[at : at + 16], "little")] = None
    return list(words)


def assert_read_as_nvdisasm_reads(target, words):
    """Every word comes back exactly. One of each shape also goes through the text, being slower."""
    codec, shapes = codec_for(target), {}
    for word in words:
        instr = codec.decode(word)
        assert instr.op != RAW, hex(word)
        assert codec.encode(instr) == word
        operands = [
            (operand.regs[0].fixed, operand.neg, operand.abs, operand.select)
            if operand.regs
            else type(operand)
            for operand in instr.defs + instr.srcs
        ]
        shapes[word & 0xFFF, instr.mods, *operands] = word
    assert list(disagreements(target, shapes.values())) == []


@pytest.mark.parametrize("arch", ARCHS)
def test_the_baseline_builds_of_the_corpus(arch):
    plain = arch.removesuffix("a")
    built = [case for case in cases(arch=plain) if plain != "sm_75" or case.name not in NEED_SM_80]
    words = words_of(baseline_of(case, plain) for case in built)
    assert len(words) > 10_000
    assert_read_as_nvdisasm_reads(TARGETS[arch], words)


@pytest.mark.parametrize("arch", ARCHS)
def test_the_rest_of_ptx(arch):
    words = words_of([*(provoked(arch, inputs) for inputs in INPUTS), provoked(arch, "vector", 0)])
    assert len({word & 0xFFF for word in words}) > 200
    assert_read_as_nvdisasm_reads(TARGETS[arch], words)


@pytest.mark.parametrize("arch", ARCHS)
def test_every_field_of_every_form(arch):
    target = TARGETS[arch]
    assert list(disagreements(target, sample_words(target))) == []


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90a"])
def test_no_flipped_bit_is_lost(arch):
    """A neighbour of a good word is another instruction or is raw, but always comes back."""
    target, rng = TARGETS[arch], random.Random(0)
    codec, raw, flips = codec_for(target), 0, 0
    for word in rng.sample(list(sample_words(target)), 1000):
        for bit in rng.sample(range(128), 12):
            instr = codec.decode(word ^ 1 << bit, 0x100)
            assert codec.encode(instr, 0x100) == word ^ 1 << bit, (hex(word), bit)
            raw, flips = raw + (instr.op == RAW), flips + 1
    assert 0 < raw < flips


def test_warpgroup_instructions_need_the_specific_target():
    word = next(sample_words(TARGETS["sm_90a"], ["HGMMA"]))
    assert codec_for(TARGETS["sm_90a"]).decode(word).op == "HGMMA"
    instr = codec_for(TARGETS["sm_90"]).decode(word)
    assert instr.op == RAW
    assert instr.srcs[0].value == word
