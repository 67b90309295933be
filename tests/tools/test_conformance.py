from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass.cubin.reader import read_cubin
from gass.isa.latencies import DISTANCES
from gass.runtime.gpu import local_target
from gass.verify import verify
from tools.conformance import census, distances, runner, scripts, values
from tools.conformance.__main__ import main
from tools.conformance.check import check
from tools.conformance.harness import Harness, parse
from tools.conformance.suite import Recording, Suite, build
from tools.corpus import cases

EMITTED = [
    "IADD3 R0, P0, R1, -R2, RZ",
    "MUFU.RCP R0, R1",
    "ULEA UR4, UR5, UR6, 0x3",
    "LDS.U16 R0, [R1+UR4+0x8]",
    "ATOMG.E.CAS.STRONG.GPU PT, R0, [R2], R4, R5",
    "REDG.E.ADD.F32.FTZ.RN.STRONG.GPU desc[UR4][R2.64], R0",
    "BAR.SYNC.DEFER_BLOCKING 0x0",
    "BREAK B3",
    "HMMA.16816.F32.BF16 R0, R4, R8, R12",
    "HGMMA.64x16x16.F32 R24, gdesc[UR4].tnspB, R24",
    "BPT.TRAP 0x1",
]


@pytest.fixture(scope="module")
def suite():
    return build([parse(text) for text in EMITTED], seed=0, every=211)


@pytest.fixture(scope="module")
def recording(suite):
    return runner.run(suite, "sim", seconds=600)


def spoiled(recording, launch, row, change):
    output = recording.outputs[launch].copy()
    output[row] = change(output[row])
    return replace(recording, outputs={launch: output})


def case_of(suite, name):
    return next(case for case in suite.forms if case.text.startswith(name))


def test_the_simulator_conforms_to_itself(suite, recording, tmp_path):
    suite.save(tmp_path)
    recording.save(tmp_path / "out.npz")
    done = CliRunner().invoke(main, ["check", str(tmp_path), str(tmp_path / "out.npz")])
    assert done.exit_code == 0, done.output
    assert "emitted forms: 10 of 10 agree" in done.output
    assert "1 emitted forms are left to tests/operations/test_calls.py: BPT" in done.output


def test_a_probe_computes_its_instruction(suite, recording):
    case = case_of(suite, "IADD3")
    a, b = (suite.pools["int"][column] for column in case.columns.values())
    total, carry = recording.outputs[case.launch][case.rows]
    assert np.array_equal(total, a - b) and np.array_equal(carry, a >= b)


def test_half_of_the_swaps_succeed(suite, recording):
    case = case_of(suite, "ATOMG")
    before, after = recording.outputs[case.launch][case.rows]
    assert 0.3 < np.mean(before != after) < 0.7


def test_a_barrier_probe_reads_another_warps_value(suite, recording):
    case = case_of(suite, "BAR")
    (row,) = recording.outputs[case.launch][case.rows]
    assert np.array_equal(row, suite.pools["int"][0][np.arange(values.THREADS) ^ 32])


@pytest.mark.parametrize("name", ["HMMA", "HGMMA"])
def test_the_sums_of_a_product_probe_are_exact_and_varied(suite, recording, name):
    case = case_of(suite, name)
    sixteenths = recording.outputs[case.launch][case.rows].view(np.float32) * 16
    assert np.array_equal(sixteenths, np.rint(sixteenths)) and np.abs(sixteenths).max() < 2**11
    assert len(np.unique(sixteenths)) > 100


def test_every_script_is_free_of_hazards_and_runs():
    subjects = [probe.subject for probe in scripts._by_form().values()]
    scripted = build(subjects, seed=0, every=10**6, table=False)
    assert len(scripted.forms) == len(subjects)
    for launch in (launch for launch in scripted.launches if launch.name.startswith("emitted")):
        assert not verify(read_cubin(scripted.cubins[launch.kernel]))
        assert runner.launch_one(scripted, launch, "sim").any()


@pytest.mark.parametrize("pool", ["int", "f32"])
def test_every_pair_of_edges_meets(pool):
    rows = values.make_pool(pool, seed=0)
    met = set(zip(rows[0].tolist(), rows[values.SOURCE_WORDS].tolist()))
    assert met >= {(a, b) for a in values.edges(pool) for b in values.edges(pool)}


def test_one_wrong_bit_is_reported(suite, recording):
    case = case_of(suite, "IADD3")
    wrong = spoiled(recording, case.launch, case.rows[0], lambda r: r ^ (np.arange(len(r)) == 77))
    (failure,) = check(suite, wrong).failures
    assert case.text in failure and ": 1 wrong" in failure


@pytest.mark.parametrize(("ulps", "allowed"), [(1, True), (2, False)])
def test_an_approximation_may_err_only_as_stated(suite, recording, ulps, allowed):
    def nudged(row):
        exponent = row >> 23 & 0xFF
        return np.where((exponent > 0) & (exponent < 254), row ^ ulps, row)

    case = case_of(suite, "MUFU.RCP")
    report = check(suite, spoiled(recording, case.launch, case.rows[0], nudged))
    assert (not report.failures) == allowed


def test_a_stale_result_fails_only_at_the_tables_distance(suite, recording):
    case = next(case for case in suite.pairs if case.pair.distance > 2)
    launch, key = f"{case.kernel}_by_32", (case.pair.table, case.pair.cell)
    stale = recording.outputs[launch][case.rows[1]]
    (failure,) = check(suite, spoiled(recording, launch, case.rows[2], lambda _: stale)).failures
    assert case.pair.second in failure
    report = check(suite, spoiled(recording, launch, case.rows[3], lambda _: stale))
    assert not report.failures and report.cells[key].least == case.pair.distance


def test_the_verifier_accepts_the_forms_kernels(suite):
    for name in {case.launch for case in suite.forms if case.emitted}:
        assert not verify(read_cubin(suite.cubins[name]))


def test_pairs_stand_exactly_at_the_tables_distance():
    def hazards(pair, distance):
        harness = Harness()
        distances.emit(harness, pair, distance)
        return verify(read_cubin(harness.finish("k")))

    for pair in distances.pairs()[::41]:
        assert not hazards(pair, pair.distance), pair
        assert pair.distance == 1 or hazards(pair, pair.distance - 1), pair


def test_every_row_of_the_latency_table_has_pairs():
    probed = {tuple(p.cell.split()[:2]) for p in distances.pairs() if p.table == "read after write"}
    rows = {(file, row) for file, table in DISTANCES[90].read_after_write.items() for row in table}
    # DMMA and wgmma results are awaited, ELECT's is discarded, and the rest write no such file.
    untried = {("R", "dmma"), ("R", "wgmma"), ("UR", "vote"), ("P", "r2ur")}
    assert rows - probed == untried | {("P", "fma"), ("P", "half"), ("R", "r2p")}


def test_a_fault_costs_only_its_own_kernel(suite):
    harness = Harness()
    harness.add("BPT.TRAP 0x1")
    good = suite.launches[0]
    bad = replace(good, name="bad", kernel="bad")
    cubins = suite.cubins | {"bad": harness.finish("bad")}
    recording = runner.run(replace(suite, launches=[bad, good], cubins=cubins), "sim", 600)
    assert list(recording.failures) == ["bad"] and list(recording.outputs) == [good.name]


def test_a_recording_of_other_kernels_is_refused(suite):
    with pytest.raises(gass.GassError, match="other kernels"):
        check(suite, Recording(Suite().digest(), "sim"))


def test_the_census_keeps_one_instruction_of_each_form():
    cubin = gass.compile(cases(arch="sm_90")[0].ir("sm_90"), "sm_90").cubin
    forms = [census.form_of(instr) for instr in census.examples([cubin, cubin])]
    assert "S2R R, SR_TID.X" in forms and len(set(forms)) == len(forms)


def test_the_census_has_the_extremes_of_sums():
    names = {instr.name for instr in census.examples(census.compiled(fuzzed=0, corpus=False))}
    assert {"VIADDMNMX", "VIADDMNMX.U32"} <= names


@pytest.mark.gpu
def test_the_gpu_conforms():
    if local_target().sm != 90:
        pytest.skip("the suite is for sm_90")
    whole = build(census.examples(census.compiled(fuzzed=200)), seed=0, table=False)
    assert not check(whole, runner.run(whole, "gpu", seconds=600)).failures
