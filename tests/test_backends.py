import gc
import weakref

import jax
import numpy as np
import pytest
from support import FEW_PATHS, MARKET, MONTHLY, PATHS, W1, all_figures, assert_figures, assert_same_draws, slow

import aadmc as am
from aadmc.backends.fused.backend import FusedBackend
from aadmc.backends.fused.cpu import CpuTarget, Processor
from aadmc.backends.fused.cuda import CudaTarget
from aadmc.backends.fused.target import optimised
from aadmc.engines.engine import flatten_inputs
from aadmc.engines.simulation import simulation_for
from aadmc.program.path_program import Work

LISTED = MONTHLY.replace(monitoring=np.linspace(0.03, 0.9, 37), rebate=2)
KERNELS = {"tangents": W1, "sweep": LISTED}
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def simulation(product, model, dtype="float32", sampler="auto"):
    """The compiled simulation, and the data that it hands to its back end."""
    with jax.enable_x64(True):
        mc = am.MonteCarlo(PATHS, sampler=sampler, dtype=dtype, backend="xla", device="cpu")
        valuation = mc._valuation(*flatten_inputs(product, model), None)
        built, values = valuation.simulation(adjoint=True), valuation.packing.pack(valuation.values)
        return built, *built.slot_data(values, values, valuation.accuracy, None)


def run(backend, data, steps, first, count):
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        work = Work(jax.numpy.uint64(5), steps, np.array(first, np.uint64), np.array(count, np.int32))
        return jax.tree.map(np.asarray, jax.jit(backend.run, static_argnums=2)(*jax.device_get((data, work)), 64))


def fused_for(program, target):
    cpu = CpuTarget()
    if target == "replay":
        # The structure of a GPU kernel, on the processor that every machine has.
        cpu.block_steps, cpu.unrolls, cpu.replays, cpu.ideal_jobs = 4, True, True, 12
        cpu.most_taped = 2
    with jax.enable_x64(True):
        return FusedBackend(program, cpu, 4, adjoint=True)


def assert_same_sums(backend, other, data, steps):
    first, count = [0, 2**32, 2**32 - 1500, 2**49], [3000, 3000, 3000, 7]
    ours, reference = run(backend, data, steps, first, count), run(other, data, steps, first, count)
    assert len(set(ours.outputs[:, 0])) == 4
    np.testing.assert_allclose(ours.outputs, reference.outputs, rtol=1e-11)
    for slot, adjoint in reference.adjoints.items():
        np.testing.assert_allclose(ours.adjoints.get(slot, 0 * adjoint), adjoint, rtol=1e-9, atol=1e-7)


@pytest.mark.parametrize(("target", "sampler"), [("tape", "pseudo"), ("replay", "pseudo"), slow("tape", "sobol")])
def test_paths_past_32_bits_are_new_and_the_same_on_both_back_ends(target, sampler):
    built, data, steps = simulation(LISTED, MARKET, "float64", sampler)
    assert_same_sums(fused_for(built.program, target), built.backend, data, steps)


@pytest.mark.parametrize("kernel", [slow("tangents"), "sweep"])
def test_sobol_with_conditioning_has_the_same_sums_in_the_structure_of_a_gpu_kernel(kernel):
    built, data, steps = simulation(KERNELS[kernel], MARKET, "float64")
    assert built.signature.estimator.sampler.bits and built.signature.estimator.conditioned
    assert_same_sums(fused_for(built.program, "replay"), fused_for(built.program, "tape"), data, steps)


@pytest.mark.parametrize(
    ("sampler", "dtype", "tolerance"),
    [
        ("pseudo", "float32", 5e-3),
        slow("auto", "float64", 1e-9),
        slow("pseudo", "float64", 1e-9),
        slow("auto", "float32", 5e-3),
    ],
)
def test_back_ends_agree_on_the_same_draws(sampler, dtype, tolerance):
    engine = am.MonteCarlo(9000, sampler=sampler, dtype=dtype)
    fused, xla = (engine.replace(backend=name).greeks(W1, MARKET) for name in ("fused", "xla"))
    assert (fused.backend, xla.backend) == ("fused", "xla")
    assert_same_draws(fused, xla, tolerance)


@pytest.mark.parametrize(("kernel", "sampler"), [("tangents", "pseudo"), ("sweep", "auto")])
def test_the_bits_do_not_depend_on_the_threads(kernel, sampler, monkeypatch):
    engine, option, results = am.MonteCarlo(PATHS, sampler=sampler), KERNELS[kernel], []
    for threads in ("1", "2", "7", "7"):
        monkeypatch.setenv("AADMC_THREADS", threads)
        results.append(all_figures(engine.greeks(option, MARKET)).tobytes())
    assert len(set(results)) == 1
    assert all_figures(engine.replace(seed=1).greeks(option, MARKET)).tobytes() != results[0]


def test_float32_follows_float64():
    single, double = (am.MonteCarlo(FEW_PATHS, dtype=dtype).greeks(W1, MARKET) for dtype in ("float32", "float64"))
    assert_same_draws(single, double, 5e-3)
    assert single.price == pytest.approx(double.price, rel=2e-6)


@pytest.mark.parametrize(
    ("sampler", "dtype"),
    [("auto", "float32"), ("pseudo", "float64"), slow("auto", "float64"), slow("pseudo", "float32")],
)
@pytest.mark.parametrize("kernel", KERNELS)
def test_ptx_generates_without_a_gpu(kernel, sampler, dtype):
    program = simulation(KERNELS[kernel], MARKET, dtype, sampler)[0].program
    with jax.enable_x64(True):
        ptx = FusedBackend(program, CudaTarget(), 256, adjoint=True).compiled
    assert ".entry kernel" in ptx
    # A conditioned path never stops early, so its warp has nothing to vote on.
    assert "vote.sync.ballot" in ptx or sampler == "auto"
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
@pytest.mark.parametrize(("sampler", "paths"), [("pseudo", 10**9), ("sobol", 10**7)])
def test_float32_shows_no_bias_in_a_long_run(sampler, paths):
    risk = am.MonteCarlo(paths, sampler=sampler).greeks(W1, MARKET)
    assert_figures(risk, price=6.105072, delta=1.038554, vega=1.714169, rho=36.39343)


@needs_gpu
@pytest.mark.parametrize("sampler", ["pseudo", "sobol"])
def test_more_paths_than_32_bits_count(sampler):
    risk = am.MonteCarlo(2**33 + 5, sampler=sampler).greeks(am.European("call", 100, 1), MARKET)
    assert_figures(risk, price=10.4505836, delta=0.63683065)


@needs_gpu
@pytest.mark.parametrize("conditioning", [False, True])
@pytest.mark.parametrize("sampler", ["pseudo", "sobol"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_a_gpu_follows_the_cpu(kernel, sampler, conditioning):
    engine = am.MonteCarlo(FEW_PATHS if conditioning else 10**6, sampler=sampler, conditioning=conditioning)
    gpu, cpu = (engine.replace(device=device).greeks(KERNELS[kernel], MARKET) for device in ("gpu", "cpu"))
    assert (gpu.backend, gpu.sampler, gpu.conditioning) == ("fused", sampler, conditioning)
    assert_same_draws(gpu, cpu, 0.02)


def test_only_one_bounded_cache_keeps_compiled_code_alive():
    option = am.European("put", 100, 1)
    am.MonteCarlo(100).greeks(option, MARKET)
    with jax.enable_x64(True):
        valuation = am.MonteCarlo(100, dtype="float32")._valuation(*flatten_inputs(option, MARKET), None)
        built = weakref.ref(valuation.simulation(adjoint=True))
    del valuation
    simulation_for.cache_clear()
    gc.collect()
    assert built() is None
