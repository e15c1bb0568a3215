import subprocess
import sys

import jax
import numpy as np
import pytest
from reference import normal_data

import jaxeb as eb
from jaxeb.core.runner import compiler, store

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="programs are kept for CPUs")

COUNTED = """
import jax, numpy as np, jaxeb as eb
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiled.extend([event] * ("backend_compile" in event))
)
data = eb.NormalData(np.arange(100) % 7, se=1.0)
print(eb.npmle(data).log_likelihood, eb.sure(data).risk, len(compiled))
with jax.enable_x64(True):
    assert jax.typeof(eb.npmle(data).log_likelihood) == jax.typeof(np.float64(0))
"""


def test_a_new_process_compiles_nothing_and_gives_the_same_answer():
    data = eb.NormalData(np.arange(100) % 7, se=1.0)
    compiler.forget()
    expected = [str(eb.npmle(data).log_likelihood), str(eb.sure(data).risk), "0"]
    assert subprocess.check_output([sys.executable, "-c", COUNTED], text=True).split() == expected


@pytest.mark.parametrize("estimator", [eb.npmle, eb.sure])
def test_few_of_200_sizes_need_new_programs(estimator, monkeypatch):
    asked, real, rng = [], store.program, np.random.default_rng(0)
    monkeypatch.setattr(store, "program", lambda key, build: asked.append(n) or real(key, build))
    compiler.forget()
    for n in rng.permutation(np.linspace(50, 5000, 200).astype(int)):
        se = rng.uniform(0.5, 2, n)
        assert estimator(
            eb.NormalData(rng.normal(size=n) + se * rng.normal(size=n), se=se)
        ).convergence.converged
    assert 0 < len(set(asked)) <= 10


@pytest.fixture
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEB_CACHE_DIR", str(tmp_path))
    compiler.forget()
    return store.folder()


def centre():
    compiler.forget()
    return eb.Posterior(eb.Normal(0, sd=1), eb.NormalData([3.0], se=1)).mean[0]


def test_a_damaged_program_is_compiled_again(own_store):
    assert centre() == 1.5
    (path,) = own_store.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert centre() == centre() == 1.5


def test_the_store_keeps_to_its_size(own_store, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 1)
    assert centre() == 1.5
    assert not list(own_store.iterdir())


def test_a_store_that_others_can_write_or_that_is_off_is_not_used(own_store, monkeypatch):
    own_store.chmod(0o777)
    assert (centre(), list(own_store.iterdir())) == (1.5, [])
    monkeypatch.setenv("JAXEB_CACHE_DIR", "")
    assert (centre(), store.folder()) == (1.5, None)


class Shifted(eb.NormalData):
    def log_prob(self, theta):
        return -((self.estimate - theta - 1) ** 2) / 2


def test_a_users_code_is_never_stored(own_store):
    data = normal_data(0)
    posterior = eb.Posterior(eb.Discrete([0, 1], [1, 1]), Shifted(data.estimate, se=1))
    np.testing.assert_allclose(posterior.mean, 1 / (1 + np.exp(1.5 - data.estimate)))
    assert not list(own_store.iterdir())
