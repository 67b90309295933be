"""`gass report`: what the page says, for each kind of input, and that it is only a page."""

from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.cubin.image import Kernel
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.isa.target import TARGETS
from gass.passes.analysis.occupancy import occupancy_of
from gass.report.code import Code
from gass.report.page import render
from tests.support.markdown import ROOT
from tools.corpus import case
from tools.support.nvidia import baseline_of, baseline_ptx

SAXPY = case("saxpy").ir("sm_86")
LOOP = """.sass 1
.target sm_86
.kernel k
    MOV R0, RZ ; stall=5
    LDS R2, [R0] ; stall=2 write=1
again:
    FFMA R4, R2, R4, R6 ; stall=1 wait=1
    FFMA R5, R0, R8, R5 ; stall=3
    ISETP.NE.AND P0, PT, R0, RZ, PT ; stall=2
    LDS R2, [R0] ; stall=11 write=1
    @P0 BRA again ; stall=5
    STS [R0], R4 ; stall=1
    EXIT ; stall=5
"""
HURRIED = LOOP.replace("RZ ; stall=5", "RZ ; stall=4")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.rows, self.row = [], "", {}, None
        self.feed(html)
        ids = [attributes["id"] for _, attributes in self.elements if "id" in attributes]
        links = {attributes["href"] for _, attributes in self.elements if "href" in attributes}
        assert len(ids) == len(set(ids)) and links <= {f"#{each}" for each in ids}
        assert not {"script", "link", "img", "iframe"} & {name for name, _ in self.elements}
        assert "url(" not in html and "@import" not in html

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))
        if name == "tr":
            self.row = dict(attributes).get("id")

    def handle_data(self, data):
        self.text += data
        self.rows[self.row] = self.rows.get(self.row, "") + data


def run(*args, status=0):
    result = CliRunner().invoke(main, ["report", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def page_of(text):
    return Page(render("test", read_cubin(gass.assemble(text, verify=False).cubin)))


def test_control_codes_are_explained():
    page = page_of(LOOP)
    assert "stall: LDS 0010 reads R0, ready 5 cycles after this" in page.rows["k0-0000"]
    assert "awaited by FFMA 0020" in page.rows["k0-0050"]
    assert "waits for LDS 0010, LDS 0050 to finish" in page.rows["k0-0020"]
    assert "bank conflict: R2, R4, R6 are even, which costs 1 cycle" in page.rows["k0-0020"]
    assert "BRA 0060 reads P0, ready 13 cycles after ISETP 0040" in page.rows["k0-0050"]
    assert "Loop L1 · 5 instructions a trip · bottleneck: register banks, 6 cycles" in page.text
    assert "hazard" not in page.text


def test_hazards_and_unknown_words_are_shown():
    assert "1 hazard" in page_of(HURRIED).text
    image = read_cubin(gass.assemble(LOOP).cubin)
    image.kernels["k"].code = b"\xff" * 16 + image.kernels["k"].code[16:]
    assert "cannot decode 1 word" in Page(render("test", image)).text


def test_pressure_counts_values_from_their_write_to_their_last_read():
    text = """.sass 1
    .target sm_86
    .kernel k
    MOV R0, RZ
    CS2R R2, SRZ
    @P0 MOV R5, RZ
    STS.64 [R0], R2
    STS [R0], R5
    EXIT
    """
    code = Code(read_cubin(gass.assemble(text).cubin).kernels["k"], TARGETS["sm_86"])
    assert list(code.live.values()) == [1, 3, 4, 4, 2, 0]


@pytest.mark.parametrize(
    ("arch", "registers", "shared", "threads", "warps", "limiters"),
    [
        ("sm_86", 32, 0, 256, 48, ["warp slots"]),
        ("sm_86", 32, 0, 32, 16, ["block slots"]),
        ("sm_86", 128, 0, 256, 16, ["registers"]),
        ("sm_86", 32, 49152, 128, 8, ["shared memory"]),
        ("sm_86", 32, 51200, 128, 4, ["shared memory"]),
        ("sm_75", 32, 32768, 128, 8, ["shared memory"]),
        ("sm_90", 65, 0, 1024, 0, ["registers"]),
    ],
)
def test_occupancy(arch, registers, shared, threads, warps, limiters):
    found = occupancy_of(Kernel("k", b"", registers), TARGETS[arch], threads, shared)
    assert (found.warps, found.limiters) == (warps, limiters)


def test_names_from_the_input_stay_text(tmp_path):
    name = "</title></style><script>alert(\"&\")</script><img src=x onerror='y'>"
    plain = read_cubin(gass.assemble(HURRIED, verify=False).cubin)
    plain.kernels |= read_cubin(gass.compile(SAXPY).cubin).kernels
    expected = Page(render("file", plain)).elements
    plain.kernels["k"].name = name
    plain.kernels = {kernel.name: kernel for kernel in plain.kernels.values()}
    path = tmp_path / '"><b x="&lt;.cubin'
    path.write_bytes(write_cubin(plain))
    page = Page(run(path, "-o", "-").stdout)
    assert page.elements == expected
    assert page.text.count(name) == 3 and page.text.count(path.name) == 2


@pytest.mark.parametrize("kind", ["ll", "ptx", "mir", "sass", "cubin"])
def test_every_kind_of_input(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = gass.compile(SAXPY, "sm_86")
    contents = {"ll": SAXPY.read_text, "ptx": lambda: baseline_ptx(SAXPY.read_text(), "sm_86")}
    data = contents[kind]() if kind in contents else getattr(module, kind)
    (tmp_path / f"in.{kind}").write_bytes(data if kind == "cubin" else data.encode())
    run(f"in.{kind}", "--block", 32, *["--arch", "sm_86"] * (kind in contents))
    text = Page((tmp_path / "in.html").read_text()).text
    assert "FFMA" in text and "16 of 48 warps" in text and "no loops" in text


@pytest.mark.parametrize("name", ["interpreter", "irreducible", "calls", "ieee_f32", "hgemm_mma"])
@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_ptxas_code(name, arch):
    image = read_cubin(baseline_of(case(name), arch))
    page = Page(render(name, image))
    blocks = [a for tag, a in page.elements if tag == "tbody"]
    nodes = [a for _, a in page.elements if a.get("class", "").startswith("node")]
    assert len(nodes) == len(blocks) > 1 and "hazard" not in page.text


def test_the_bottleneck_of_a_tuned_product_is_not_latency():
    image = read_cubin(gass.assemble(ROOT / "examples" / "sgemm.sass", "sm_90").cubin)
    (kernel,) = image.kernels.values()
    bounds = max(Code(kernel, image.target).loops, key=lambda loop: loop.cycles).bounds(4)
    assert bounds["latency"] < bounds["fp32"] > 0.85 * max(bounds.values())


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ([SAXPY], 2, "Missing option '--arch'"),
        (["k.cubin", "--arch", "sm_90"], 1, "k.cubin: it is for sm_86, not sm_90"),
        (["k.cubin", "--kernel", "j"], 1, "no kernel 'j'; it has k"),
        (["k.cubin", "-O1"], 2, "already compiled"),
        (["k.cubin", "-o", "k.cubin"], 2, "would overwrite the input"),
        (["cut.cubin"], 1, "cut.cubin: "),
        (["absent.ll", "--arch", "sm_86"], 1, "cannot read absent.ll"),
    ],
)
def test_mistakes(args, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cubin = gass.assemble(LOOP).cubin
    (tmp_path / "k.cubin").write_bytes(cubin)
    (tmp_path / "cut.cubin").write_bytes(cubin[:200])
    assert message in run(*args, status=status).stderr
    assert not list(tmp_path.glob("*.html"))
