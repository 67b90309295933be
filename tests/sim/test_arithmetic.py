"""Arithmetic as ptxas compiles it gives what the PTX manual says, worked out here exactly."""

import math
import random
from fractions import Fraction
from functools import cache, partial

import numpy as np
import pytest

from tests.sim.harness import from_ptx, row_kernel, run_rows, run_sass

FORMATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
TO_INTEGER = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
NAN = "any NaN"


def width(kind):
    return 1 + sum(FORMATS[kind]) if kind in FORMATS else int(kind[1:])


def signed(value, bits=32):
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def decode(kind, bits):
    """Every value of every type is exact as a Python number."""
    if kind not in FORMATS:
        return signed(bits, width(kind)) if kind[0] == "s" else bits
    exponent_bits, fraction_bits = FORMATS[kind]
    exponent, fraction = divmod(bits % (1 << width(kind) - 1), 1 << fraction_bits)
    if exponent == (1 << exponent_bits) - 1:
        size = math.nan if fraction else math.inf
    else:
        scale = max(exponent, 1) + 1 - (1 << exponent_bits - 1) - fraction_bits
        size = math.ldexp(fraction + (bool(exponent) << fraction_bits), scale)
    return -size if bits >> width(kind) - 1 else size


def encode(kind, value, mode="rn"):
    if value != value:
        return NAN
    exponent_bits, fraction_bits = FORMATS[kind]
    negative = value < 0 or (value == 0 and math.copysign(1, value) < 0)
    sign, infinity = negative << width(kind) - 1, (1 << exponent_bits) - 1 << fraction_bits
    if value in (0, math.inf, -math.inf):
        return sign | (infinity if value else 0)
    exact, least = Fraction(value), 2 - (1 << exponent_bits - 1)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent = max(exponent - (abs(exact) < Fraction(2) ** exponent), least)
    units = abs(TO_INTEGER[mode](exact / Fraction(2) ** (exponent - fraction_bits)))
    overflows = mode in ("rn", "rm" if negative else "rp")
    return sign | min((exponent - least << fraction_bits) + units, infinity - (not overflows))


def fma(mode, a, b, c):
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    if exact := Fraction(a) * Fraction(b) + Fraction(c):
        return exact
    signs = (math.copysign(1, a) * math.copysign(1, b) < 0, math.copysign(1, c) < 0)
    return -0.0 if (any(signs) if mode == "rm" else all(signs)) else 0.0


def divide(a, b):
    if a and b and math.isfinite(a) and math.isfinite(b):
        return Fraction(a) / Fraction(b)
    with np.errstate(all="ignore"):
        return float(np.float64(a) / b)


def to_integer(kind, mode, nan, value):
    bits = width(kind)
    low = -(1 << bits - 1) if kind[0] == "s" else 0
    if value != value:
        return nan
    return max(low, min(low + (1 << bits) - 1, TO_INTEGER[mode](max(-1e30, min(1e30, value)))))


def extreme(pick, a, b):
    numbers = [x for x in (a, b) if x == x] or [a]
    return pick(numbers, key=lambda x: (x, math.copysign(1, x)))


def flushed(value):
    return math.copysign(0.0, value) if abs(value) < 2.0**-126 else value


def flushed_product(a, b):
    with np.errstate(all="ignore"):
        product = flushed(a) * flushed(b)
        tiny = abs(np.float32(product * 2.0**64)) < 2.0**-62  # rounded with exponent to spare
        return math.copysign(0.0, product) if tiny else float(np.float32(product))


def as_byte(value):
    return to_integer("s8", "rn", 0, value) & 255


def permuted(a, b, selector):
    picked = [
        ((b << 32 | a) >> 8 * (selector >> 4 * i & 7) & 255, selector >> 4 * i & 8)
        for i in range(4)
    ]
    return sum(
        (255 * (byte >> 7) if sign else byte) << 8 * i for i, (byte, sign) in enumerate(picked)
    )


def parts(word, bits, sign):
    return [decode(f"{sign}{bits}", word >> at & (1 << bits) - 1) for at in range(0, 32, bits)]


def field(a, position, length):
    position, length = position & 255, length & 255
    return signed(a >> position, length) if length else 0


def float_rows():
    """(instruction, result type, source types, meaning, rounding mode)"""
    for mode in TO_INTEGER:
        neutral = 0.0 if mode == "rm" else -0.0
        for t in ("f32", "f64"):
            yield f"fma.{mode}.{t}", t, [t] * 3, partial(fma, mode), mode
            yield f"add.{mode}.{t}", t, [t] * 2, partial(fma, mode, 1.0), mode
            yield f"mul.{mode}.{t}", t, [t] * 2, partial(fma, mode, c=neutral), mode
            yield f"div.{mode}.{t}", t, [t] * 2, divide, mode


def conversions():
    pairs = "f32:f64 f16:f32 f16:f64 f32:s32 f32:u64 f32:s64 f64:s64 f64:u64 f16:s16"
    for mode in TO_INTEGER:
        for to, of in (pair.split(":") for pair in pairs.split()):
            yield f"cvt.{mode}.{to}.{of}", to, [of], lambda a: a, mode
        for to, of in (
            ("s32", "f32"),
            ("u32", "f64"),
            ("s64", "f32"),
            ("u64", "f64"),
            ("s16", "f16"),
        ):
            nan = 1 << width(to) - 1 if "64" in to + of else 0
            yield f"cvt.{mode}i.{to}.{of}", to, [of], partial(to_integer, to, mode, nan), mode


def others():
    single, word, long = ["f32"], ["u32"], ["u64"]
    for name, result, sources, meaning in (
        ("fma.rn.f16", "f16", ["f16"] * 3, partial(fma, "rn")),
        ("fma.rn.bf16", "bf16", ["bf16"] * 3, partial(fma, "rn")),
        (
            "fma.rn.relu.f16",
            "f16",
            ["f16"] * 3,
            lambda *v: 0.0 if fma("rn", *v) <= 0 else fma("rn", *v),
        ),
        ("add.rn.sat.f32", "f32", single * 2, lambda a, b: min(a + b, 1.0) if a + b > 0 else 0.0),
        ("mul.rn.ftz.f32", "f32", single * 2, flushed_product),
        ("min.f32", "f32", single * 2, partial(extreme, min)),
        ("max.f64", "f64", ["f64"] * 2, partial(extreme, max)),
        ("min.f64", "f64", ["f64"] * 2, partial(extreme, min)),
        ("max.f16", "f16", ["f16"] * 2, partial(extreme, max)),
        (
            "max.NaN.f32",
            "f32",
            single * 2,
            lambda a, b: extreme(max, a, b) if a == a and b == b else math.nan,
        ),
        (
            "max.xorsign.abs.f32",
            "f32",
            single * 2,
            lambda a, b: extreme(max, abs(a), abs(b)) * math.copysign(1, a) * math.copysign(1, b),
        ),
        ("set.ltu.f32.f32", "f32", single * 2, lambda a, b: float(not a >= b)),
        ("set.ne.u32.f64", "u32", ["f64"] * 2, lambda a, b: -(a < b or a > b)),
        ("set.le.u32.f16", "u32", ["f16"] * 2, lambda a, b: -(a <= b)),
        ("cvt.rn.bf16.f32", "bf16", single, lambda a: a),
        ("cvt.f64.f32", "f64", single, lambda a: a),
        ("cvt.f32.f16", "f32", ["f16"], lambda a: a),
        (
            "cvt.rni.f32.f32",
            "f32",
            single,
            lambda a: math.copysign(round(a), a) if math.isfinite(a) else a,
        ),
        ("sqrt.rn.f32", "f32", single, lambda a: math.sqrt(a) if a >= 0 else math.nan),
        ("sqrt.rn.f64", "f64", ["f64"], lambda a: math.sqrt(a) if a >= 0 else math.nan),
        ("sub.s64", "u64", long * 2, lambda a, b: a - b),
        ("mad.lo.s64", "u64", long * 3, lambda a, b, c: a * b + c),
        ("mul.hi.s64", "u64", ["s64"] * 2, lambda a, b: a * b >> 64),
        ("mul.hi.u64", "u64", long * 2, lambda a, b: a * b >> 64),
        ("mad.hi.s32", "u32", ["s32"] * 3, lambda a, b, c: (a * b >> 32) + c),
        ("mad.wide.s32", "u64", ["s32", "s32", "s64"], lambda a, b, c: a * b + c),
        ("min.s64", "u64", ["s64"] * 2, min),
        ("max.u32", "u32", word * 2, max),
        ("add.sat.s32", "u32", ["s32"] * 2, lambda a, b: to_integer("s32", "rn", 0, a + b)),
        ("sad.s32", "u32", ["s32"] * 3, lambda a, b, c: abs(a - b) + c),
        (
            "cvt.pack.sat.s8.s32.b32",
            "u32",
            ["s32"] * 3,
            lambda a, b, c: c << 16 | as_byte(a) << 8 | as_byte(b),
        ),
        ("abs.s32", "u32", ["s32"], abs),
        ("shl.b64", "u64", long + word, lambda a, n: a << min(n, 64)),
        ("shr.s64", "u64", ["s64", "u32"], lambda a, n: a >> n),
        ("shr.u64", "u64", long + word, lambda a, n: a >> n),
        ("shr.s32", "u32", ["s32", "u32"], lambda a, n: a >> n),
        ("shf.l.wrap.b32", "u32", word * 3, lambda a, b, n: (b << 32 | a) << n % 32 >> 32),
        ("shf.r.clamp.b32", "u32", word * 3, lambda a, b, n: (b << 32 | a) >> min(n, 32)),
        ("bfe.s32", "u32", ["s32", "u32", "u32"], field),
        ("bmsk.wrap.b32", "u32", word * 2, lambda a, b: (1 << b % 32) - 1 << a % 32),
        ("bmsk.clamp.b32", "u32", word * 2, lambda a, b: (1 << min(b, 32)) - 1 << min(a, 32)),
        ("szext.wrap.s32", "u32", word * 2, lambda a, n: field(a, 0, n % 32)),
        ("bfind.s32", "u32", ["s32"], lambda a: max(a, ~a).bit_length() - 1),
        ("clz.b64", "u32", long, lambda a: 64 - a.bit_length()),
        ("popc.b64", "u32", long, int.bit_count),
        ("brev.b32", "u32", word, lambda a: int(f"{a:032b}"[::-1], 2)),
        ("prmt.b32", "u32", word * 3, permuted),
        ("prmt.b32.f4e", "u32", word * 3, lambda a, b, c: (b << 32 | a) >> c % 4 * 8),
        (
            "dp4a.s32.u32",
            "u32",
            word * 3,
            lambda a, b, c: int(np.dot(parts(a, 8, "s"), parts(b, 8, "u"))) + c,
        ),
        (
            "dp2a.hi.u32.s32",
            "u32",
            word * 3,
            lambda a, b, c: int(np.dot(parts(a, 16, "u"), parts(b, 8, "s")[2:])) + c,
        ),
    ):
        yield name, result, sources, meaning, "rn"


TABLE = {row[0]: row[1:] for row in (*float_rows(), *conversions(), *others())}


def entry(name):
    return name.replace(".", "_")


@cache
def image(arch):
    kernels = []
    for name, (result, sources, *_) in TABLE.items():
        body = f"{name} %x, " + ", ".join(f"%{letter}" for letter in "abc"[: len(sources)])
        kernels.append(row_kernel(entry(name), body, [*map(width, sources)], [width(result)]))
    return from_ptx("".join(kernels), arch)


def sample(rng, kind):
    """Bits that favour edges, ties and cancellation: long runs of ones and zeros."""

    def runs(bits):
        mask = (1 << rng.randint(0, bits)) - (1 << rng.randint(0, bits))
        return rng.choice([rng.getrandbits(bits), mask, ~mask, 0, rng.randrange(70)]) % (1 << bits)

    if kind not in FORMATS:
        return runs(width(kind))
    exponent_bits, fraction_bits = FORMATS[kind]
    top = (1 << exponent_bits) - 1
    near_one = [top // 2 + rng.randint(-spread, spread) for spread in (1, 1, 12, min(70, top // 2))]
    exponent = rng.choice([0, 1, top - 1, top, rng.randrange(top), *near_one])
    return (rng.getrandbits(1) << exponent_bits | exponent) << fraction_bits | runs(fraction_bits)


def check(name, arch, count=256, **options):
    result, sources, meaning, mode = TABLE[name]
    rng = random.Random(name)
    rows = [[sample(rng, kind) for kind in sources] for _ in range(count)]
    if name.startswith("fma"):  # cancel the product's leading bits
        for row in rows[::4]:
            product = encode(result, -decode(result, row[0]) * decode(result, row[1]))
            row[2] = row[2] if product is NAN else product
    for row, (got,) in zip(rows, run_rows(image(arch), entry(name), rows, **options)):
        value = meaning(*map(decode, sources, row))
        if result in FORMATS:
            got = NAN if math.isnan(decode(result, got)) else got
            assert got == encode(result, value, mode), [*map(hex, row)]
        else:
            assert got == value % (1 << width(result)), [*map(hex, row)]


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize("name", TABLE)
def test_instruction(name, arch):
    check(name, arch)


@pytest.mark.parametrize(
    ("function", "exact", "error"),
    [
        ("rcp", np.reciprocal, lambda y: np.spacing(y.astype("f4"))),
        ("rsqrt", lambda x: x**-0.5, lambda y: y * 2**-22.9),
        ("ex2", np.exp2, lambda y: 2 * np.spacing(y.astype("f4"))),
        ("lg2", np.log2, lambda y: 2**-22 * np.maximum(np.abs(y), 1)),
        ("sin", np.sin, lambda y: 2**-19.9),
    ],
)
def test_perturbation_changes_results_within_their_error(function, exact, error):
    kernel = from_ptx(row_kernel("k", f"{function}.approx.ftz.f32 %x, %a", [32], [32]), "sm_86")
    x = np.linspace(0.1, 3, 256, dtype="f4")
    plain, perturbed, again = (
        np.array(run_rows(kernel, "k", x.view("u4")[:, None], perturb=seed), "u4").view("f4")[:, 0]
        for seed in (None, 7, 7)
    )
    assert (plain != perturbed).sum() > 32
    assert (perturbed == again).all()
    y = exact(x.astype(float))
    assert (np.abs(perturbed - y) <= error(y)).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("MOV R5, 0x7f800000; FADD R4, R5, -R5", 0x7FFFFFFF),
        ("MOV R5, 0xffc00001; FMUL R4, R5, 1", 0x7FFFFFFF),
        ("MOV R5, 0x7f800000; FMUL.FMZ R4, R5, RZ", 0),
        ("MOV R5, 0x40400000; FMUL.D4 R4, R5, R5", 0x40100000),
        ("MOV R5, 0x7c003c00; HADD2 R4, R5, -R5.H1_H1", 0x7FFFFC00),
        ("MOV R6, RZ; MOV R7, 0x7ff00000; DMUL R6, R6, RZ; MOV R4, R7", 0xFFF80000),
        ("MOV R5, -0x1; IADD3 RZ, P0, P1, R5, R5, R5; IADD3.X R4, RZ, RZ, RZ, P0, P1", 2),
        ("IADD3 RZ, P0, RZ, -RZ, RZ; IADD3.X R4, RZ, ~RZ, RZ, P0, !PT", 0),
        ("MOV R5, 0x3; LEA R4, -R5, 0x20, 0x2", 20),
        ("MOV R5, 0x80000000; LEA.HI.SX32 R4, R5, RZ, 0x4", 0xFFFFFFF8),
        ("MOV R5, 0x5500; R2P PR, R5.B1, 0x7f; MOV R4, -0x1; P2R.B2 R4, PR, R4, 0x1f", 0xFFF5FFFF),
    ],
)
def test_machine_details(body, expected):
    assert set(run_sass(body)) == {expected}


@pytest.mark.parametrize("table", range(0, 256, 17))
def test_a_truth_table_is_its_own_result(table):
    body = f"MOV R5, 0xf0; MOV R6, 0xaa; LOP3.LUT R4, R5, 0xcc, R6, {table ^ 0x1B:#x}, !PT"
    assert run_sass(body)[0] & 0xFF == table ^ 0x1B


def test_eight_bit_floats():
    body = "cvt.rn.satfinite.e4m3x2.f32 %x, %a, %b; cvt.rn.f16x2.e4m3x2 %y, %x"
    kernel = from_ptx(row_kernel("k", body, [32, 32], [16, 32]), "sm_90")
    pairs = np.array([[1.0625, -1e9], [3 * 2.0**-10, 1.1875]] * 16, "f4")
    got = np.array(run_rows(kernel, "k", pairs.view("u4"), outputs=2), "u4")[:2]
    assert got[:, 0].tolist() == [0x38FE, 0x023A]
    assert got[:, 1].copy().view("f2").tolist() == [-448, 1, 1.25, 2.0**-8]
