"""Derivatives by autodiff beside central differences, along a random direction."""

import jax
import numpy as np


def along(function, inputs, seed=0):
    """`function` on a line through `inputs`. Each moves in proportion to its own spread."""
    rng = np.random.default_rng(seed)
    inputs = [np.asarray(each, float) for each in inputs]
    sizes = [np.nanstd(each) or abs(each).max() for each in inputs]
    slopes = [size * rng.normal(size=a.shape) for a, size in zip(inputs, sizes, strict=True)]
    return lambda t: function(*(a + t * slope for a, slope in zip(inputs, slopes, strict=True)))


def difference(line, step=1e-5):
    return jax.tree.map(lambda a, b: (np.array(a) - b) / (2 * step), line(step), line(-step))


def assert_close(found, expected):
    """To 1e-5 of each array's largest entry."""
    for (path, value), other in zip(
        jax.tree.leaves_with_path(expected), jax.tree.leaves(found), strict=True
    ):
        assert np.isfinite(value).all(), path
        scale = np.abs(value).max(initial=0)
        np.testing.assert_allclose(other, value, rtol=0, atol=1e-5 * scale, err_msg=str(path))


def slope(line, at=0.0):
    return jax.jvp(line, (at,), (1.0,))[1]


def assert_forward(line, step=1e-5):
    assert_close(slope(line), difference(line, step))


def projected(line):
    """One number that depends on every output."""

    def total(t):
        leaves = jax.tree.leaves(line(t))
        return sum(
            (leaf * np.cos(np.arange(leaf.size)).reshape(leaf.shape)).sum() for leaf in leaves
        )

    return total


def assert_reverse(line, step=1e-5):
    assert_close(jax.grad(projected(line))(0.0), difference(projected(line), step))


def assert_second_order(line, step=1e-5):
    gradient = jax.grad(line)
    assert_close(gradient(0.0), difference(line, step))
    assert_close(slope(gradient), difference(gradient, step))
