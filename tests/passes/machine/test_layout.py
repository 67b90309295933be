from gass.passes.machine.layout import lay_out_blocks
from tests.support.flow_text import Flow


def order(text):
    return Flow(text).run(lay_out_blocks).order()


def test_a_loop_is_contiguous_and_falls_out_at_its_latch():
    text = """
        jump loop
        loop: branch %d, found, latch
        join: work 1; exit
        latch: branch %u, loop, missed
        found: work 1; jump join
        missed: work 1; jump join
    """
    assert order(text) == "entry loop latch missed found join"


def test_rare_paths_and_traps_go_last():
    text = """
        jump loop
        loop: branch.unlikely %d, slow, latch
        slow: branch %e, trap, slower
        trap: BPT.TRAP 1; exit
        slower: work 1; jump latch
        latch: branch.likely %u, loop, after
        after: work 1; exit
    """
    assert order(text).startswith("entry loop latch after slow ")


def test_a_loop_that_tests_at_the_top_is_rotated():
    text = "jump test; test: branch %u, body, after; body: work 1; jump test; after: work 1; exit"
    assert order(text) == "entry body test after"
