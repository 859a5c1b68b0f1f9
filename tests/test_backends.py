import gc
import weakref

import jax
import numpy as np
import pytest
from support import MARKET, MONTHLY, PATHS, W1, all_figures, assert_figures, assert_same_draws

import aadmc as am
from aadmc.backends.fused.backend import FusedBackend
from aadmc.backends.fused.cpu import CpuTarget, Processor
from aadmc.backends.fused.cuda import CudaTarget
from aadmc.backends.fused.target import optimised
from aadmc.engines.engine import flatten_inputs
from aadmc.engines.simulation import simulation_for
from aadmc.program.path_program import Work

LISTED = MONTHLY.replace(monitoring=np.linspace(0.03, 0.9, 37), rebate=2)
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def simulation(product, model, dtype="float32"):
    """The compiled simulation, and the data that it hands to its back end."""
    with jax.enable_x64(True):
        mc = am.MonteCarlo(PATHS, dtype=dtype, backend="xla", device="cpu")
        valuation = mc._valuation(*flatten_inputs(product, model), None)
        built, values = valuation.simulation(adjoint=True), valuation.packing.pack(valuation.values)
        return built, *built.slot_data(values, values, valuation.accuracy, None)


def run(backend, data, steps, first, count):
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        work = Work(jax.numpy.uint64(5), steps, np.array(first, np.uint64), np.array(count, np.int32))
        return jax.tree.map(np.asarray, jax.jit(backend.run, static_argnums=2)(*jax.device_get((data, work)), 64))


@pytest.mark.parametrize("target", ["tape", "replay"])
def test_paths_past_32_bits_are_new_and_the_same_on_both_back_ends(target):
    built, data, steps = simulation(LISTED, MARKET, "float64")
    cpu = CpuTarget()
    if target == "replay":
        # The structure of a GPU kernel, on the processor that every machine has.
        cpu.block_steps, cpu.unrolls, cpu.replays, cpu.ideal_jobs = 4, True, True, 12
        cpu.most_taped = 2
    with jax.enable_x64(True):
        fused = FusedBackend(built.program, cpu, 4, adjoint=True)
    first, count = [0, 2**32, 2**32 - 1500, 2**49], [3000, 3000, 3000, 7]
    ours, reference = run(fused, data, steps, first, count), run(built.backend, data, steps, first, count)
    assert len(set(ours.outputs[:, 0])) == 4
    np.testing.assert_allclose(ours.outputs, reference.outputs, rtol=1e-11)
    for slot, adjoint in reference.adjoints.items():
        np.testing.assert_allclose(ours.adjoints.get(slot, 0 * adjoint), adjoint, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-3), ("float64", 1e-9)])
def test_back_ends_agree_on_the_same_draws(dtype, tolerance):
    fused, xla = (am.MonteCarlo(9000, dtype=dtype, backend=name).greeks(W1, MARKET) for name in ("fused", "xla"))
    assert (fused.backend, xla.backend) == ("fused", "xla")
    assert_same_draws(fused, xla, tolerance)


@pytest.mark.parametrize("option", [W1, LISTED], ids=["tangents", "sweep"])
def test_the_bits_do_not_depend_on_the_threads(option, monkeypatch):
    results = []
    for threads in ("1", "2", "7", "7"):
        monkeypatch.setenv("AADMC_THREADS", threads)
        results.append(all_figures(am.MonteCarlo(PATHS).greeks(option, MARKET)).tobytes())
    assert len(set(results)) == 1
    assert all_figures(am.MonteCarlo(PATHS, seed=1).greeks(option, MARKET)).tobytes() != results[0]


def test_float32_follows_float64():
    single, double = (am.MonteCarlo(PATHS, dtype=dtype).greeks(W1, MARKET) for dtype in ("float32", "float64"))
    assert_same_draws(single, double, 5e-3)
    assert single.price == pytest.approx(double.price, rel=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("option", [W1, LISTED], ids=["tangents", "sweep"])
def test_ptx_generates_without_a_gpu(option, dtype):
    program = simulation(option, MARKET, dtype)[0].program
    with jax.enable_x64(True):
        ptx = FusedBackend(program, CudaTarget(), 256, adjoint=True).compiled
    assert ".entry kernel" in ptx and "vote.sync.ballot" in ptx
    assert ("lg2.approx" in ptx) == (dtype == "float32")
    assert ".extern" not in ptx and ".local" not in ptx


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        (Processor("x86_64-unknown-linux-gnu", "znver4", "+avx512f"), "zmm"),
        (Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), "fmla"),
    ],
)
def test_vector_code_generates_for_other_processors(processor, instruction, monkeypatch):
    program, machine = simulation(LISTED, MARKET)[0].program, processor.machine()
    monkeypatch.setattr(
        CpuTarget, "compile", lambda self, swept_values: machine.emit_assembly(optimised(self.text(), machine))
    )
    with jax.enable_x64(True):
        assert instruction in FusedBackend(program, CpuTarget(processor), 256, adjoint=True).compiled


@needs_gpu
def test_float32_shows_no_bias_at_a_billion_paths():
    assert_figures(am.MonteCarlo(10**9).greeks(W1, MARKET), price=6.105072, delta=1.038554, vega=1.714169, rho=36.39343)


@needs_gpu
def test_more_paths_than_32_bits_count():
    risk = am.MonteCarlo(2**33 + 5).greeks(am.European("call", 100, 1), MARKET)
    assert_figures(risk, price=10.450584, delta=0.636831)


@needs_gpu
@pytest.mark.parametrize("option", [W1, LISTED], ids=["tangents", "sweep"])
def test_a_gpu_follows_the_cpu(option):
    gpu, cpu = (am.MonteCarlo(10**6, device=device).greeks(option, MARKET) for device in ("gpu", "cpu"))
    assert gpu.backend == "fused"
    assert_same_draws(gpu, cpu, 0.02)


def test_only_one_bounded_cache_keeps_compiled_code_alive():
    option = am.European("put", 100, 1)
    am.MonteCarlo(100).greeks(option, MARKET)
    with jax.enable_x64(True):
        valuation = am.MonteCarlo(100, dtype="float32")._valuation(*flatten_inputs(option, MARKET), None)
        built = weakref.ref(valuation._waves(adjoint=True).simulation)
    del valuation
    simulation_for.cache_clear()
    gc.collect()
    assert built() is None
