"""f16 forward attention on Hopper beside Triton and cuDNN, and with other schedules.

`build` needs no GPU. `time` needs PyTorch and Triton, and compiles none of gass's kernels. Every
case has 16384 tokens of 2048 features. Causal ones count half of the operations.
"""

import multiprocessing
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import product

from benchmarks import contest
from benchmarks.contest import Entry
from benchmarks.prebuilt import Variant, name_of
from gass.isa.target import TARGETS
from gass.tile.devices import typical_device
from gass.tile.problems import Attention

TOKENS, FEATURES = 16384, 2048
LENGTHS = (4096, 8192, 16384)
COMPARED_LENGTH = 8192
"""Where the other schedules, and ptxas, are timed too."""
CASES = {
    f"{length} x {head_size}{' causal' * causal}": (length, head_size, causal)
    for head_size, causal, length in product((128, 64), (False, True), LENGTHS)
}
_SOFTMAX_PASSES = ("guard-masks", "guard-scaling", "defer-sums", "take-turns")
_TRITON_SECONDS = 30


def variants(candidates=False):
    for case, (length, head_size, causal) in CASES.items():
        heads = TOKENS // length * FEATURES // head_size
        problem = Attention(heads, length, head_size, causal=causal)
        usual, *others = problem.choices(typical_device(TARGETS["sm_90a"]))
        yield Variant(case, "gass", problem, usual)
        if length == COMPARED_LENGTH:
            yield Variant(case, "ptxas", problem, usual, by_ptxas=True)
            yield Variant(case, "unpipelined", problem, usual.but(schedule="sequential"))
            yield Variant(case, "unspecialised", problem, usual.but(specialise=False))
            for name in _SOFTMAX_PASSES:
                yield Variant(case, f"without {name}", problem, usual.but(disable=(name,)))
        for choice in others:
            if candidates or (length == COMPARED_LENGTH and choice.options.rank):
                yield Variant(case, name_of(choice, usual), problem, choice)


def prepare():
    """Fill Triton's cache from many processes at once. What fails here is reported when timed."""
    from benchmarks.triton_kernels import attention_configs

    kinds = dict.fromkeys(case[1:] for case in CASES.values())
    jobs = [(*kind, config) for kind in kinds for config in attention_configs(*kind)]
    deadline = time.monotonic() + _TRITON_SECONDS
    with multiprocessing.get_context("fork").Pool() as pool:
        for result in [pool.apply_async(_compile_triton, job) for job in jobs]:
            result.wait(max(deadline - time.monotonic(), 0))


def _compile_triton(head_size, causal, config):
    import torch

    from benchmarks.triton_kernels import attention

    arrays = torch.empty(4, 1, 1, 1024, head_size, dtype=torch.float16, device=contest.DEVICE)
    with suppress(Exception):
        attention(*arrays, causal, config, run=False)


def enter(case):
    import torch

    from benchmarks.triton_kernels import attention, attention_configs

    length, head_size, causal = CASES[case]
    shape = (TOKENS // length, FEATURES // head_size, length, head_size)
    q, k, v, out = (torch.randn(shape, device=contest.DEVICE).half() for _ in range(4))
    baselines = {"cuDNN": partial(_cudnn, q, k, v, causal)}
    for config in attention_configs(head_size, causal):
        baselines[f"Triton, {config}"] = partial(attention, q, k, v, out, causal, config)
    operations = (2 if causal else 4) * TOKENS * FEATURES * length
    return Entry([q, k, v], out, _reference(q, k, v, causal), operations, baselines, rounds=15)


def _cudnn(q, k, v, causal):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


def _reference(q, k, v, causal):
    import torch

    length, head_size = q.shape[2:]
    later = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    heads = []
    for queries, keys, values in zip(*(array.flatten(0, 1).float() for array in (q, k, v))):
        scores = (queries * head_size**-0.5) @ keys.T
        if causal:
            scores.masked_fill_(later, -torch.inf)
        heads.append(scores.softmax(-1) @ values)
    return torch.stack(heads)


if __name__ == "__main__":
    sys.exit(contest.main("attention", sys.modules[__name__]))
