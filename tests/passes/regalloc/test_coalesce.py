from tests.passes.regalloc.programs import allocated, parsed

LOAD = "L0:\n(%0:R %1:R %2:R %3:R) = LDG\n%4:P = ISETP\n"


def copies(text):
    return len(allocated(parsed(f"{LOAD}{text}\nexit")))


def test_aligned_parts_of_a_tuple_are_free():
    assert copies("STG (%2 %3), (%0 %1 %2)") == 0


def test_only_the_elements_in_conflict_are_copied():
    assert copies("STG (%0 %1 %2 %0)\nSTS %0") == 1
    assert copies("STG (%1 %0)\nSTG (%0 %1)") == 2
    assert copies("STG (%0 RZ)") == 1
    assert copies("STG (RZ RZ)") == 0


def test_nearby_uses_share_their_copies():
    assert copies("STG (%1 %0)\nSTG (%1 %0)\nSTG (%1 %0)") == 2


def test_a_kept_value_is_copied_only_if_it_lives_on():
    assert copies("@%4 %5:R = FADD keep %0\nSTS %5") == 0
    assert copies("@%4 %5:R = FADD keep %0\nSTS %5, %0") == 1


def test_plain_copies_vanish():
    assert copies("%5:R = copy %0\nSTS %5, %0") == 0


def test_a_cold_tuple_does_not_force_bad_banks_on_a_hot_loop():
    phis = "".join(f"%1{at}:R = phi L0, 0, L1, %2{at}\n" for at in range(4))
    fmas = "".join(f"%2{at}:R = FFMA %0, %3{at}, %1{at}\n" for at in range(4))
    function = parsed(
        f"L0:\n%0:R = S2R\njump L1\nL1:\n{phis}(%30:R %31:R %32:R %33:R) = LDS\nFMUL %0\n{fmas}"
        "%1:P = ISETP\nbranch %1, L1, L2\nL2:\nSTG (%20 %21 %22 %23)\nexit"
    )
    added = allocated(function)
    loop = function.blocks[1].instrs
    assert not set(added) & set(loop)
    for instr in (instr for instr in loop if instr.op == "FFMA"):
        assert instr.srcs[1].index % 2 != instr.srcs[2].index % 2
        assert instr.defs == instr.srcs[2:]


def test_a_uniform_tuple_is_formed_where_its_values_are_defined():
    function = parsed(
        "L0:\n(%0:UR %1:UR) = UIMAD\n%2:P = ISETP\nbranch %2, L1, L2\n"
        "L1:\nSTG (%0 %1)\nSTG (%1 %0)\nSTG (%0 URZ)\njump L2\nL2:\nexit"
    )
    added = allocated(function)
    assert added
    assert set(added) <= set(function.blocks[0].instrs)
