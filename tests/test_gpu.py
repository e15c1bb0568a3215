import collections

import jax
import numpy as np
import pytest
from reference import FAMILIES, normal_data

import jaxeb as eb
from jaxeb.core import devices

pytestmark = pytest.mark.usefixtures("x64")
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="there is no GPU")


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from equations(inner)


@pytest.mark.parametrize("estimator", [eb.npmle, eb.sure])
def test_solvers_never_call_the_host_and_multiply_only_in_float64(estimator):
    """A GPU would round a float32 product to TF32."""
    found = list(equations(jax.make_jaxpr(estimator)(normal_data(0, 2000))))
    products = [each for each in found if each.primitive.name == "dot_general"]
    types = {str(var.aval.dtype) for each in products for var in each.invars + each.outvars}
    assert "float64" in types
    assert not types & {"float32", "float16", "bfloat16"}
    assert not [each for each in found if "callback" in each.primitive.name]


@pytest.fixture
def counts(monkeypatch):
    """Runs with a GPU's settings, and counts the host's reads and the loops' serial steps."""
    counts, fetch, loop = collections.Counter(), devices.fetch, jax.lax.while_loop
    array = type(jax.device_put(0.0))
    value = array._value

    def note_read(arrays):
        counts["reads"] += 1
        counts["largest read"] = max(counts["largest read"], *map(np.size, arrays))

    def counted_loop(unfinished, advance, state):
        def step(state):
            jax.debug.callback(lambda: counts.update(["steps"]))
            return advance(state)

        return loop(unfinished, step, state)

    def counted_fori(low, high, advance, state):
        start = jax.numpy.asarray(low, jax.numpy.result_type(high)), state
        return counted_loop(lambda s: s[0] < high, lambda s: (s[0] + 1, advance(*s)), start)[1]

    monkeypatch.setattr(devices, "fetch", lambda arrays: note_read(arrays) or fetch(arrays))
    monkeypatch.setattr(array, "_value", property(lambda a: note_read([a]) or value.fget(a)))
    monkeypatch.setattr(jax.lax, "while_loop", counted_loop)
    monkeypatch.setattr(jax.lax, "fori_loop", counted_fori)
    # Settings of their own keep these programs apart from any that were compiled without counters.
    with devices.using(devices.GPU._replace(tile=devices.GPU.tile + 1)):
        yield counts


@pytest.mark.parametrize(
    ("estimator", "n", "reads", "steps"),
    [(eb.npmle, 200, 9, 50), (eb.npmle, 20_000, 15, 130), (eb.sure, 20_000, 2, 90)],
)
def test_a_gpus_settings_read_little_and_take_few_steps(counts, estimator, n, reads, steps):
    data = normal_data(0, n)
    found = jax.block_until_ready(estimator(jax.device_put(data)))
    jax.effects_barrier()
    taken = dict(counts)
    assert isinstance(found.estimate, jax.Array)
    assert 0 < taken["reads"] <= reads and 0 < taken["steps"] <= steps
    assert taken["largest read"] <= 4096  # the slots of a prior, and never the units
    with devices.using(devices.CPU), pytest.MonkeyPatch.context() as plain:
        plain.setattr(jax.debug, "callback", lambda _: None)
        expected = estimator(data)
    assert found.convergence.converged
    gaps = found.convergence.gap + expected.convergence.gap
    assert abs(found.log_likelihood - expected.log_likelihood) <= gaps + 1e-9
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=1e-3)


def test_a_gpus_settings_give_the_cpus_tables_and_batches():
    data = normal_data(0)
    batch = jax.tree.map(lambda *rows: np.stack(rows), data, normal_data(1))
    expected = [eb.npmle(data, 60).to_frame(), eb.ebml(data).to_frame()]
    with devices.using(devices.GPU):
        found = [eb.npmle(jax.device_put(data), 60).to_frame(), eb.ebml(data).to_frame()]
        lockstep = jax.vmap(lambda each: eb.npmle(each, 60))(batch)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert lockstep.convergence.converged.all()
    np.testing.assert_allclose(lockstep.estimate[0], expected[0].posterior_mean, atol=1e-6)


def on_both(function, data):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = function(data)
    return function(jax.device_put(data, jax.devices("gpu")[0])), expected


@needs_gpu
@pytest.mark.gpu
@pytest.mark.parametrize("n", [100, 100_000])
@pytest.mark.parametrize(
    ("estimator", "family"),
    [*((eb.npmle, each) for each in FAMILIES), (eb.sure, normal_data), (eb.ebml, normal_data)],
)
def test_a_gpu_agrees_with_the_cpu(estimator, family, n):
    found, expected = on_both(estimator, family(0, n))
    assert found.convergence.converged
    assert found.estimate.device.platform == "gpu"
    gaps = found.convergence.gap + float(expected.convergence.gap)
    assert abs(found.log_likelihood - float(expected.log_likelihood)) <= gaps + 1e-9 * n
    for ours, theirs in zip(
        *((fit.estimate, *fit.interval()) for fit in (found, expected)), strict=True
    ):
        assert np.mean(abs(np.asarray(ours) - np.asarray(theirs))) < 1e-3


@needs_gpu
@pytest.mark.gpu
def test_a_batch_on_a_gpu_agrees_with_the_cpu():
    batch = jax.tree.map(lambda *rows: np.stack(rows), *(normal_data(seed) for seed in range(8)))
    found, expected = on_both(jax.jit(jax.vmap(eb.npmle)), batch)
    assert found.convergence.converged.all()
    np.testing.assert_allclose(found.estimate, expected.estimate, atol=1e-5)
