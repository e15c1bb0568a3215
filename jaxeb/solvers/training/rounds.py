"""Rounds of any optax optimiser, until the loss is checked to be least or held-out loss rises."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxeb.core.arrays import Array, select
from jaxeb.solvers.convergence import Convergence, Status, gap_tolerance
from jaxeb.solvers.training.curvature import Params, corrected, evaluate
from jaxeb.solvers.training.stopping import HeldOut, Loss, Stationary

if TYPE_CHECKING:
    import optax

ROUND = 20  # steps between looks at the whole loss
BAD_ROUNDS = 3  # without a new best, after which the steps are halved
SMALLEST_RATE = 2.0**-20
MINIBATCH_TOLERANCE = 0.05  # nats: a third of a standard error


class Schedule(NamedTuple):
    optimizer: "optax.GradientTransformation | None"
    batch_size: int | None
    patience: int
    max_steps: int
    progress: bool | None


class Outcome(NamedTuple):
    params: Params
    convergence: Convergence
    history: dict[str, Array]


def minimise(
    loss: Loss,
    held_out: Loss | None,
    params: Params,
    plan: Schedule,
    rng: np.random.Generator | None,
) -> Outcome:
    from jaxeb.core.bars import tqdm

    loss = jax.device_put(loss)  # once, for all the rounds
    optimizer = plan.optimizer or _default_optimizer(held_out is None and not plan.batch_size)
    state, rate, steps = *_start(optimizer, params), 0
    searches = _searches(jax.tree.structure(state))
    if searches and plan.batch_size:
        raise ValueError("a line search needs the whole loss at every step; leave out batch_size")
    tolerance = max(
        gap_tolerance(np.asarray(loss.weight)), MINIBATCH_TOLERANCE * bool(plan.batch_size)
    )
    stop = Stationary(loss, tolerance) if held_out is None else HeldOut(held_out, plan.patience)
    lowest, safe, bad_rounds = float(evaluate(loss, params)), (params, state), 0
    stop.status_after(params, lowest, steps)
    history, status = [(0, lowest, stop.latest)], None
    hidden = None if plan.progress is None else not plan.progress
    with tqdm(total=plan.max_steps, unit="step", disable=hidden, leave=False) as bar:
        for rows, batches in _rounds(int(loss.size), plan.batch_size, rng):
            limit = min(ROUND if rows is None else len(rows), plan.max_steps - steps)
            params, state, taken, value = _run(
                optimizer, searches, loss, params, state, rate, rows, batches, limit
            )
            steps, value = steps + int(taken), float(value)
            bad_rounds = 0 if value < lowest else bad_rounds + 1
            if value < lowest:
                lowest, safe = value, (params, state)
            if not np.isfinite(value):
                (params, state), value, bad_rounds = safe, lowest, BAD_ROUNDS
            if bad_rounds >= BAD_ROUNDS:
                rate, bad_rounds = 0.0 if searches else rate / 2, 0
            status = stop.status_after(params, value, steps)
            if status is None and stop.escape is not None:
                params, stop.escape = jax.tree.map(np.asarray, stop.escape), None
                (state, rate), bad_rounds = _start(optimizer, params), 0
            history.append((steps, value, stop.latest))
            bar.set_postfix(loss=f"{value:.8g}", refresh=False)
            bar.update(int(taken))
            if status is not None or steps >= plan.max_steps or rate < SMALLEST_RATE:
                break
    status = stop.last_status() if status is None else status
    converged = status in (Status.MINIMUM, Status.STOPPED_EARLY)
    if status is None:
        status = Status.STILL_TRAINING if steps >= plan.max_steps else Status.STALLED
    convergence = Convergence(np.bool_(converged), np.float64(stop.gap), steps, np.int64(status))
    columns = zip(("step", "loss", "held_out_loss"), zip(*history, strict=True), strict=True)
    return Outcome(stop.params, convergence, {name: np.array(each) for name, each in columns})


def minimise_by_way_of(surrogate: Loss, loss: Loss, params: Params, plan: Schedule) -> Outcome:
    """Minimise a cheap surrogate of `loss`, and finish on `loss` itself."""
    first = minimise(surrogate, None, params, plan, None)
    tolerance = gap_tolerance(np.asarray(loss.weight))
    if not first.convergence.converged or not (
        last := corrected(loss, surrogate, first.params, tolerance)
    ):
        return minimise(loss, None, first.params, plan, None)
    params, value, gap, steps = last
    convergence = first.convergence.replace(
        gap=np.float64(gap), steps=first.convergence.steps + steps
    )
    # The history is the surrogate's, moved to end at the real loss.
    losses = first.history["loss"]
    return Outcome(params, convergence, first.history | {"loss": losses - losses.min() + value})


def _rounds(
    size: int, batch_size: int | None, rng: np.random.Generator | None
) -> Iterator[tuple[np.ndarray | None, int]]:
    """The rows of each step of a round, which is whole epochs, and the batches in an epoch."""
    while batch_size is None:
        yield None, 1
    assert rng is not None
    batches = -(-size // batch_size)
    slots = np.append(np.arange(size), np.full(-size % batches, -1))
    while True:
        epochs = [rng.permutation(slots) for _ in range(-(-ROUND // batches))]
        yield np.reshape(epochs, (-1, len(slots) // batches)), batches


@functools.cache
def _default_optimizer(exact: bool) -> "optax.GradientTransformation":
    import optax

    return optax.lbfgs() if exact else optax.adam(0.01)


def _start(
    optimizer: "optax.GradientTransformation", params: Params
) -> tuple["optax.OptState", float]:
    # Weak types would change at the first step, and compile the round again.
    state = jax.jit(optimizer.init)(params)
    return jax.tree.map(np.asarray, state), 1.0


@functools.lru_cache
def _searches(layout: jax.tree_util.PyTreeDef) -> bool:
    """Whether the optimiser has a line search, whose state holds a value and a gradient."""
    import optax

    state = jax.tree.unflatten(layout, [0.0] * layout.num_leaves)
    return all(optax.tree_utils.tree_get_all_with_path(state, name) for name in ("value", "grad"))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(
    optimizer: "optax.GradientTransformation",
    searches: bool,
    loss: Loss,
    params: Params,
    state: "optax.OptState",
    *round_: Array,
) -> tuple[Params, "optax.OptState", Array | int, Array]:
    import optax

    rate, rows, batches, limit = round_

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        params, state, count, previous, _ = carry

        # Optimisers are tuned for a mean over the rows.
        def mean(at: Params) -> Array:
            return (
                loss(at) if rows is None else loss.of_batch(at, rows[count], batches)
            ) / loss.weight

        if searches:
            value, gradient = optax.value_and_grad_from_state(mean)(params, state=state)
        else:
            value, gradient = jax.value_and_grad(mean)(params)
        update = optax.with_extra_args_support(optimizer).update
        change, moved = update(gradient, state, params, value=value, grad=gradient, value_fn=mean)
        stuck = searches & ~(value < previous)
        params, state = select(
            stuck, (params, state), (jax.tree.map(lambda a, b: a + rate * b, params, change), moved)
        )
        return params, state, count + 1, value, stuck

    start = params, state, 0, jnp.inf, False
    params, state, count, *_ = lax.while_loop(lambda c: (c[2] < limit) & ~c[4], step, start)
    return params, state, count, loss(params)
