"""Fits sharded data, and compares them with one device's. `test_sharding` runs it.

The arguments are a file of answers, the number of CPU devices and, for two processes, a port and
this one's index.
"""

import re
import sys
import warnings

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxeb as eb
from jaxeb.core.runner import shards

devices, *cluster = map(int, sys.argv[2:])
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", devices)
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(address, 2, cluster[1], coordinator_bind_address=address)
BY_UNIT = NamedSharding(jax.make_mesh((jax.device_count(),), ("units",)), PartitionSpec("units"))


def spread(values):
    """Each process hands over its own part alone."""
    own = np.array_split(values, jax.process_count())[jax.process_index()]
    return jax.make_array_from_process_local_data(BY_UNIT, own)


def assert_same(found, expected, tolerance):
    assert found.sharding.is_equivalent_to(BY_UNIT, 1)
    for shard in found.addressable_shards:
        np.testing.assert_allclose(shard.data, expected[shard.index], rtol=0, atol=tolerance)


def record_what_crosses():
    """The sizes of the arrays that devices exchange."""
    sizes = []
    for name in "psum", "all_gather":

        def recording(tree, *arguments, real=getattr(jax.lax, name), **options):  # noqa: B008
            sizes.extend(np.size(leaf) for leaf in jax.tree.leaves(tree))
            return real(tree, *arguments, **options)

        setattr(shards.lax, name, recording)
    return sizes


expected, crossing = np.load(sys.argv[1]), record_what_crosses()
data, terms = (
    eb.NormalData(spread(expected["x"]), se=spread(expected["se"])),
    spread(expected["terms"]),
)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    fits = {"npmle": eb.npmle(data)}
    fits |= {"ebml": eb.ebml(data, mean_terms=terms)} if cluster else {"sure": eb.sure(data)}
missing = f"no information in {np.isnan(expected['x']).sum():,} of"
assert [bool(re.match(missing, str(each.message))) for each in caught] == [True] * 2

for name, fit in fits.items():
    assert fit.convergence.converged and "converged" in repr(fit)
    assert fit.log_likelihood == pytest.approx(expected[f"{name} log_likelihood"], abs=1e-6)
    assert_same(fit.estimate, expected[name], 1e-7)
assert_same(fits["npmle"].posterior().sd, expected["npmle sd"], 1e-7)
if not cluster:
    # What cannot run on shards gathers them.
    whole = eb.NormalData(np.nan_to_num(expected["x"]), se=expected["se"])
    rule = eb.james_stein(eb.NormalData(spread(whole.estimate), se=data.se))
    np.testing.assert_array_equal(rule.to_frame(), eb.james_stein(whole).to_frame())
    np.testing.assert_allclose(fits["sure"].svalue(), expected["sure svalue"], atol=1e-6)
    assert fits["sure"].sure() == pytest.approx(expected["sure risk"])
    assert_same(fits["sure"].interval()[1], expected["sure upper"], 1e-7)
else:
    assert_same(fits["npmle"].interval()[1], expected["npmle upper"], 0.02)
    assert_same(fits["ebml"].interval()[1], expected["ebml upper"], 1e-7)
    fit, others = fits["npmle"], (eb.james_stein, eb.kernel_rule, eb.unimodal, eb.robust_interval)
    for call in fit.to_frame, fit.ranks, fit.select, fit.sure, lambda: fit.save("never written"):
        with pytest.raises(TypeError, match="all the units in one process"):
            call()
    for estimator in others:
        with pytest.raises(TypeError, match="all the units in one process"):
            estimator(eb.NormalData(data.se, se=1.0))
student = eb.StudentData(data.estimate, se=2.0, df=5.0)
for column, values in (student.estimate, expected["x"]), (student.se, np.full(len(data), 2.0)):
    assert_same(column, values, 0)
assert 0 < max(crossing) < len(data) / jax.device_count()

with pytest.raises(ValueError, match=r"positive: see (row 7995|the rows of another process)"):
    eb.NormalData(
        spread(expected["se"]), se=spread(np.where(np.arange(len(data)) == 7995, 0.0, 1.0))
    )
