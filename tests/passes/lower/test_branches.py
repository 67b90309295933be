from gass.passes.lower.branches import lower_branches
from tests.support.flow_text import Flow


def lowered(text):
    return Flow(text, state="physical").run(lower_branches)


def test_the_next_block_is_reached_by_falling_through():
    flow = lowered("branch P0, a, b; a: NOP; branch !P1, entry, a; b: NOP; exit")
    assert flow.text("entry") == ["@!P0 BRA PT, b", "fallthrough a"]
    assert flow.text("a") == ["NOP", "@!P1 BRA PT, entry", "BRA PT, a"]
    assert flow.text("b") == ["NOP", "EXIT PT"]


def test_empty_blocks_and_bare_exits_are_bypassed():
    flow = lowered("""
        branch P0, hop, loop
        hop: jump done
        loop: NOP; branch P1, done, back
        back: jump loop
        done: exit
    """)
    assert flow.order() == "entry loop"
    assert flow.text("entry") == ["@P0 EXIT PT", "fallthrough loop"]
    assert flow.text("loop") == ["NOP", "@!P1 BRA PT, loop", "EXIT PT"]


def test_an_endless_empty_loop_survives():
    flow = lowered("NOP; jump a; a: jump b; b: jump a")
    (loop,) = flow.function.blocks[1:]
    assert loop.successors() == [loop]


def test_bssy_names_the_instruction_after_its_bsync():
    flow = lowered("""
        B0 = BSSY join; branch P0, a, join
        a: NOP; jump join
        join: R0 = MOV R2; BSYNC B0; R2 = MOV R3; exit
    """)
    (after,) = flow.all("BSSY")[0].srcs
    assert flow.text("join") == ["R0 = MOV R2", "BSYNC B0", f"fallthrough {after.name}"]
    assert flow.text(after.name) == ["R2 = MOV R3", "EXIT PT"]


def test_lanes_exit_before_the_others_go_back_to_a_barrier():
    text = "jump loop; loop: BAR.SYNC 0; {} P0, loop, done; done: exit"
    assert lowered(text.format("branch")).text("loop")[1:] == ["@!P0 EXIT PT", "BRA PT, loop"]
    assert lowered(text.format("branch.uniform")).text("loop")[1:] == [
        "@P0 BRA PT, loop",
        "EXIT PT",
    ]
