"""Programs that read a neighbour along a sharded dimension."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from .programs import Arg, Program, cross_entropy, specs

GRID, SEQUENCE, IMAGE = {"x": 2, "y": 4}, P("x", "y"), P(None, "x", "y")
TOKENS = (2, 4096, 256)


def same_layout(
    fn: Callable[..., Any], shape: tuple[int, ...], spec: P = SEQUENCE, *more: Arg
) -> Program:
    return Program(GRID, fn, (Arg(shape, spec), *more), spec)


def heat_by_rolls(u: jax.Array) -> jax.Array:
    """The grid is periodic."""
    return u + 0.1 * (sum(jnp.roll(u, s, d) for s in (1, -1) for d in (0, 1)) - 4 * u)


def heated_interior(u: jax.Array) -> jax.Array:
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


HEAT: dict[str, Callable[[jax.Array], jax.Array]] = {
    "rolls": heat_by_rolls,
    "pads": lambda u: heated_interior(jnp.pad(u, 1)),  # zeros lie around the grid
    "slices": lambda u: u.at[1:-1, 1:-1].set(heated_interior(u)),  # its edges keep their values
}


def repeated(step: Callable[[Any], Any], steps: int) -> Callable[[Any], Any]:
    return step if steps == 1 else partial(lax.fori_loop, 0, steps, lambda _, u: step(u))


def stencil(ranks: int, size: int, spelling: str, steps: int) -> Program:
    grid = Arg((size, size), P("x"))
    return Program({"x": ranks}, repeated(HEAT[spelling], steps), (grid,), grid.spec)


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def causal_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    layout, width = ("NWC", "WIO", "NWC"), x.shape[-1]
    return lax.conv_general_dilated(
        x, kernel, (1,), [(3, 0)], dimension_numbers=layout, feature_group_count=width
    )


def image_network() -> Program:
    def loss(kernels: Any, x: jax.Array) -> jax.Array:
        x = jax.nn.relu(convolve(x, kernels[0]))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return (convolve(x, kernels[1]) ** 2).mean()

    kernels = (Arg((3, 3, 8, 16), P()), Arg((3, 3, 16, 16), P()))
    args = (kernels, Arg((1, 256, 256, 8), IMAGE))
    return Program(GRID, jax.value_and_grad(loss), args, (P(), specs(kernels)))


def next_token_loss() -> Program:
    def loss(head: jax.Array, x: jax.Array, ids: jax.Array) -> jax.Array:
        return cross_entropy((x @ head)[:, :-1], ids[:, 1:])

    args = (Arg((64, 512), P()), Arg((2, 4096, 64), SEQUENCE), Arg((2, 4096), SEQUENCE, 512))
    return Program(GRID, jax.value_and_grad(loss, (0, 1)), args, (P(), (P(), SEQUENCE)))


def feed_by_roll(held: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.roll(held, 1, 0).at[0].set(x)


def feed_by_concatenation(held: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.concatenate([x[None], held[:-1]])


def pipeline(
    stages: int, microbatches: int, feed: Callable[..., Any] = feed_by_roll, scans: bool = False
) -> Program:
    """Stages lie along a mesh axis, and a shift passes each one's output to the next."""

    def loss(weights: jax.Array, xs: jax.Array) -> Any:
        def tick(held: jax.Array, x: jax.Array) -> Any:
            held = jax.vmap(lambda x, w: jnp.tanh(x @ w))(feed(held, x), weights)
            return held, (held[-1] ** 2).mean()

        held, ticks = jnp.zeros((stages, *xs.shape[1:])), microbatches + stages - 1
        if scans:
            inputs = jnp.pad(xs, ((0, stages - 1), (0, 0), (0, 0)))
            return lax.scan(tick, held, inputs)[1][stages - 1 :].sum()
        total = 0
        for now in range(ticks):
            held, term = tick(held, xs[min(now, microbatches - 1)])
            total += term if now >= stages - 1 else 0
        return total

    weights = Arg((stages, 512, 512), P("pp"))
    args = (weights, Arg((microbatches, 128, 512), P()))
    return Program({"pp": stages}, jax.value_and_grad(loss), args, (P(), weights.spec))


def token_shift(x: jax.Array) -> jax.Array:
    return x + jnp.pad(x, ((0, 0), (1, 0), (0, 0)))[:, :-1]


def recurrence(x: jax.Array) -> jax.Array:
    def combine(a: Any, b: Any) -> Any:
        return a[0] * b[0], b[0] * a[1] + b[1]

    return lax.associative_scan(combine, (jax.nn.sigmoid(x), x), axis=1)[1]


def wave(before: jax.Array, u: jax.Array) -> jax.Array:
    def step(grids: Any) -> Any:
        return grids[1], grids[1] - grids[0] + heat_by_rolls(grids[1])

    return repeated(step, 6)((before, u))[1]


def prolongation(coarse: jax.Array) -> jax.Array:
    """A multigrid's step to a grid that is twice as fine."""
    fine = jnp.zeros([2 * size for size in coarse.shape]).at[::2, ::2].set(coarse)
    fine = fine.at[1::2, ::2].set((coarse + jnp.roll(coarse, -1, 0)) / 2)
    return fine.at[:, 1::2].set((fine[:, ::2] + jnp.roll(fine[:, ::2], -1, 1)) / 2)


def window_mean(x: jax.Array) -> jax.Array:
    sums = jnp.pad(x, ((0, 0), (16, 0), (0, 0))).cumsum(1)
    return (sums[:, 16:] - sums[:, :-16]) / 16


NEIGHBOURS = {
    "heat_step": same_layout(heat_by_rolls, (1024, 1024)),
    "token_shift": same_layout(token_shift, TOKENS),
    "causal_convolution": same_layout(causal_convolution, TOKENS, SEQUENCE, Arg((4, 1, 256), P())),
    "pairs": same_layout(lambda x: x[:, ::2] + x[:, 1::2], TOKENS),
    "last_token": same_layout(lambda x: x[:, -1], (2, 1024, 1024)),
    "set_one_row": same_layout(lambda x: x.at[3].set(x[5]), (1024, 2048)),
    "reverse": same_layout(lambda x: x[:, ::-1], TOKENS),
    "recurrence": same_layout(recurrence, TOKENS),
    "image_network": image_network(),
    "next_token_loss": next_token_loss(),
    "pipeline": pipeline(4, 6),
    "pipeline_in_a_scan": pipeline(4, 6, feed_by_concatenation, scans=True),
    "heat_with_fixed_edges": same_layout(repeated(HEAT["slices"], 5), (1024, 1024)),
    "wave": same_layout(wave, (1024, 1024), SEQUENCE, Arg((1024, 1024), SEQUENCE)),
    "prolongation": same_layout(prolongation, (512, 512)),
    "flip": same_layout(lambda x: x + jnp.flip(x), (1024, 1024)),
    "window_mean": same_layout(window_mean, (2, 2048, 128)),
}
