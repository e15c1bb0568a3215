"""Compiled programs on disk. CI runs these with every version of JAX that the store serves."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from reference import normal_data

import jaxeb as eb
from jaxeb.core.runner import compiler, store

pytestmark = pytest.mark.skipif(
    jax.default_backend() != "cpu" or not store.is_tested(), reason="the store is not used here"
)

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


def test_the_size_limit_covers_jaxs_cache_too(own_store, monkeypatch):
    (beside := own_store.with_name("xla")).mkdir()
    for age in range(10):
        (beside / f"{age}-cache").write_bytes(bytes(100_000))
        os.utime(beside / f"{age}-cache", (0, 1e9 - age))
    monkeypatch.setattr(store, "MAX_BYTES", 500_000)
    assert centre() == 1.5
    assert len(list(own_store.iterdir())) == 1
    assert sorted(path.name[0] for path in beside.iterdir()) == list("0123")


UNTESTED = """
import jax, jaxeb as eb
from jaxeb.core.runner import store
store.TESTED_JAX, hits = (), []
jax.monitoring.register_event_listener(lambda name, **_: hits.extend([1] * ("cache_hits" in name)))
print(eb.Posterior(eb.Normal(0, sd=1), eb.NormalData([3.0], se=1)).mean[0], len(hits))
"""


def test_an_untested_jax_gets_its_own_cache_instead(own_store, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    runs = [subprocess.check_output([sys.executable, "-c", UNTESTED], text=True) for _ in range(2)]
    assert [run.split() for run in runs] == [["1.5", "0"], ["1.5", "1"]]
    assert not list(own_store.iterdir())
