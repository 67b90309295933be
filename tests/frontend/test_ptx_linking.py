"""Several PTX files link as nvlink links them, and every variable reaches the cubin."""

import pytest

import gass
from gass.cubin.reader import read_cubin
from tests.frontend.spellings import HEADER, module, result
from tools.support import nvidia


def gives(linkage, value):
    return f"{linkage} .func (.reg .b32 y) get() {{ mov.b32 y, {value}; }}"


ADDS_TO_V = ".visible .func add() { red.global.add.u32 [v], 10; }"
READS_V = ".extern .func add(); @@ call add; ld.global.u32 r, [v];"
CALLS_GET = "@@ call (r), get;"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (".weak .global .u32 v = 1;" + READS_V, ".weak .global .u32 v = 2;" + ADDS_TO_V, 11),
        (".weak .global .u32 v = 1;" + READS_V, ".visible .global .u32 v = 2;" + ADDS_TO_V, 12),
        (".common .global .u32 v;" + READS_V, ".weak .global .u32 v = 2;" + ADDS_TO_V, 12),
        (".global .u32 v = 1;" + READS_V, ".visible .global .u32 v = 2;" + ADDS_TO_V, 1),
        (
            ".common .global .u32 v;" + READS_V + "st.global.u32 [v+8], 1;",
            ".common .global .u32 v[3];" + ADDS_TO_V,
            10,
        ),
        (gives(".weak", 1) + CALLS_GET, gives(".visible", 2), 2),
        (gives(".visible", 1) + CALLS_GET, gives(".weak", 2), 1),
        (gives("", 1) + CALLS_GET, gives(".visible", 2), 1),
        (
            gives(".weak", 1) + ".global .u64 T = get; @@ ld.u64 d0, [T]; call (r), d0, T;",
            gives(".visible", 2),
            2,
        ),
        ("add.u32 r, r, 1;", ".weak .entry k(.param .u64 buffer) { trap; }", 6),
    ],
    ids=range(10),
)
def test_each_name_has_one_definition(first, second, expected):
    assert result(gass.compile([module(first), HEADER + second])) == expected


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (gives(".visible", 1), gives(".visible", 2), "'get' is defined twice"),
        (".visible .global .u32 v;", ".visible .global .u32 v;", "'v' is defined twice"),
        ("", ".entry k() {}", "'k' is defined twice"),
        (".weak .global .u32 v;", ".weak .global .u64 v;", "'v' differs"),
        (".common .global .u64 v;", ".visible .global .u32 v;", "'v' differs"),
        (".weak .const .u32 v;", ".visible .global .u32 v;", "'v' differs"),
    ],
)
def test_definitions_that_conflict(first, second, message):
    with pytest.raises(gass.CompileError, match=message):
        gass.compile([module(first + "@@"), HEADER + second])


UNUSED = f"""{gives("", 1)}
.global .u64 function = get;
.global .attribute(.managed) .u32 flag = 7;
.const .u16 table[5];
.extern .global .u32 elsewhere;
.global .u64 pointers[] = {{generic(table), elsewhere}};
.global .u8 packed[] = {{0xFF00(flag + 1)}};
@@ .shared .u32 flag; st.shared.u32 [flag], 1;"""


def test_variables_that_only_the_host_uses_are_as_ptxas_has_them():
    def facts(cubin):
        variables = read_cubin(cubin).variables.items()
        return {n: (v.space, v.size, v.managed, v.pointers, v.address_bytes) for n, v in variables}

    compiled = gass.compile(module(UNUSED))
    assert facts(compiled.cubin) == facts(nvidia.baseline_from_ptx(module(UNUSED), "sm_86"))
    assert facts(compiled.cubin)["flag"][2]
    assert gass.assemble(compiled.sass).cubin == compiled.cubin
    assert gass.compile(compiled.mir).cubin == compiled.cubin


def test_a_module_of_variables_alone_reopens():
    compiled = gass.compile(HEADER + ".const .u32 a, b = a + 4;")
    assert read_cubin(compiled.cubin).variables["b"].data == b"\4\0\0\0"
    assert gass.assemble(compiled.sass).cubin == compiled.cubin
    assert gass.compile(compiled.mir).cubin == compiled.cubin


def test_more_variables_than_the_address_bank_holds():
    compiled = gass.compile(module(".global .u32 v<8200>; @@ atom.global.add.u32 r, [v8199], 1;"))
    assert len(compiled._image.variables) == 8200
    assert result(compiled) == 0
