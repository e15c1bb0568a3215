import jax
import numpy as np
import pytest
from reference import FAMILIES, normal_data

import jaxeb as eb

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
