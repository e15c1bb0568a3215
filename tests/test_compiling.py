"""What eager calls compile, and what they do not."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import binomial_data, normal_data, poisson_data

import jaxeb as eb
from jaxeb.core.runner import compiler

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU compiles each size")

LOWERED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **named: LOWERED.extend([named.get("fun_name")] * ("jaxpr_to_mlir" in event))
)


def normal(rows):
    return eb.NormalData(rows["x"], se=rows["se"])


def line(params, z):
    return eb.Normal(params[0] + params[1] * z, sd=jnp.exp(params[2]))


def questions(fit):
    posterior = fit.posterior()
    posterior.cdf(fit.estimate), posterior.sample(0, 2), fit.prior.cdf(0.0), fit.prior.sd
    return fit.to_frame(), fit.select(above=0), fit.sure(), repr(fit), fit.interval(0.9, fit.data)


CALLS = {
    "npmle": lambda rows: questions(eb.npmle(normal(rows), weights=rows["ones"])),
    "grid": lambda rows: eb.npmle(eb.NormalData(rows["x"], var=1.0), 60).estimate,
    "binomial": lambda rows: eb.npmle(eb.BinomialData(rows["hits"], rows["trials"])).to_frame(),
    "poisson": lambda rows: eb.npmle(eb.PoissonData(rows["counts"])).estimate,
    "sure": lambda rows: questions(eb.sure(normal(rows))),
    "terms": lambda rows: repr(eb.ebmm(normal(rows), rows["se"], mean_terms=rows["z"])),
    "criteria": lambda rows: (eb.mgs(normal(rows), 0, 1), eb.wpe(normal(rows), rows["z"])),
    "conditional": lambda rows: eb.conditional_npmle(normal(rows), rows["z"]).to_frame(),
    "unimodal": lambda rows: eb.unimodal(normal(rows), 0).to_frame(),
    "train": lambda rows: eb.train(line, np.zeros(3), normal(rows), covariates=rows["z"]).estimate,
    "rules": lambda rows: [
        rule(eb.NormalData(rows["x"], se=1.0)).to_frame()
        for rule in (eb.james_stein, eb.kernel_rule, eb.monotone_rule)
    ],
}


@pytest.mark.parametrize("name", CALLS)
def test_a_new_size_compiles_nothing_even_for_jax_arrays(x64, name):
    data, binomial = normal_data(0), binomial_data(0)
    columns = {"x": data.estimate, "se": data.se, "z": np.sin(np.arange(100)), "ones": np.ones(100)}
    columns |= {"hits": binomial.successes.astype(int), "trials": binomial.trials.astype(int)}
    columns["counts"] = poisson_data(0).counts

    def compiled(n):
        LOWERED.clear()
        CALLS[name](jax.device_put({key: values[:n] for key, values in columns.items()}))
        return LOWERED

    compiled(100)
    assert compiled(99) == compiled(97) == []


@pytest.mark.parametrize(("estimator", "most"), [(eb.npmle, 16), (eb.ebmm, 5)])
def test_a_few_programs_serve_sizes_from_40_to_100_000(estimator, most):
    compiler.forget()
    for n in np.geomspace(40, 100_000, 23).astype(int):
        assert estimator(normal_data(0, n)).convergence.converged
    assert 0 < len(compiler._PROGRAMS) <= most


def test_the_kernels_of_a_routine_compile_side_by_side(monkeypatch):
    """Each has been sent to the compiler before the first of them runs."""
    monkeypatch.setenv("JAXEB_CACHE_DIR", "")
    compiler.forget()
    started, real = {}, compiler.Program.run

    def run(program, leaves):
        names = {id(each): key[0].rpartition(".")[2] for key, each in compiler._PROGRAMS.items()}
        started.setdefault(names[id(program)], set(names.values()))
        return real(program, leaves)

    monkeypatch.setattr(compiler.Program, "run", run)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = eb.npmle(eb.NormalData(np.linspace(0, 40, 1000), se=1.0))
    assert fit.convergence.converged
    assert started["_solve"] >= {"_solve", "_polish", "_sum_batch"}


def test_programs_in_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(compiler, "MAX_PROGRAMS", 2)
    compiler.forget()
    posterior = eb.Posterior(eb.Normal(0, sd=1), eb.NormalData([3.0], se=1))
    answers = posterior.mean, posterior.sd**2, posterior.cdf(1.5), posterior.mean
    np.testing.assert_allclose(np.ravel(answers), [1.5, 0.5, 0.5, 1.5])
    assert len(compiler._PROGRAMS) == 2
