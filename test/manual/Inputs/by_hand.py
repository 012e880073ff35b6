"""Programs that are partitioned by hand with jax.shard_map, on a mesh of x=4 by y=2."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax, shard_map

jax.config.update("jax_num_cpu_devices", 8)
mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(4, 2), ("x", "y"))
jax.set_mesh(mesh)
RING = [(i, (i + 1) % 4) for i in range(4)]
XY, YX = ("x", "y"), ("y", "x")
ROWS = P("x")
_random = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return _random.standard_normal(shape).astype(dtype)


def on_each(body, **options):
    """Every rank has its own rows of the operand and of the result."""
    return shard_map(body, in_specs=P(XY), out_specs=P(XY), **options)


def along_x(body, in_specs=ROWS, out_specs=ROWS, **options):
    """Leaves y to the planner."""
    return shard_map(body, in_specs=in_specs, out_specs=out_specs, axis_names={"x"}, **options)


def with_gradients(function):
    def loss(*arguments):
        result = function(*arguments)
        weights = jnp.cos(jnp.arange(result.size, dtype=result.dtype)).reshape(result.shape)
        return (result * weights).sum(), result

    return lambda *arguments: jax.grad(loss, range(len(arguments)), has_aux=True)(*arguments)


def columns_over_y(x):
    return lax.with_sharding_constraint(x, P(None, "y"))


def varying(x, axes="x"):
    return lax.pcast(x, axes, to="varying")


# ---- Each collective

SCATTERED = [[0, 3], [2, 1]]


def collectives():
    bodies = {
        "psum": lambda v: v * lax.psum(v, "x"),
        "psum_both": lambda v: v * lax.pmean(v, YX),
        "psum_several": lambda v: v * sum(lax.psum((v, v[0] * 2), "y")),
        "gather": lambda v: lax.all_gather(v, "x", axis=1, tiled=True),
        "gather_stacked": lambda v: lax.all_gather(v, YX).reshape(8, -1),
        "scatter": lambda v: lax.psum_scatter(v, YX, scatter_dimension=1, tiled=True),
        "all_to_all": lambda v: lax.all_to_all(v, "x", 1, 0, tiled=True),
        "all_to_all_in_place": lambda v: lax.all_to_all(v, YX, 1, 1, tiled=True),
        "ring": lambda v: lax.ppermute(v, "x", RING),
        "shift": lambda v: lax.ppermute(v, XY, [(0, 5), (5, 2), (3, 3)]),
        "index": lambda v: v * (lax.axis_index("x") + 10 * lax.axis_index(YX)),
    }
    cases = {name: with_gradients(on_each(body)) for name, body in bodies.items()}
    for name, groups in {"halves": [[0, 1], [2, 3]], "scattered": SCATTERED}.items():
        options = {"axis_name": "x", "axis_index_groups": groups}
        for kind, body in {
            "psum": partial(lax.psum, **options),
            "gather": partial(lax.all_gather, tiled=True, **options),
            "scatter": partial(lax.psum_scatter, tiled=True, **options),
            "all_to_all": partial(
                lax.all_to_all, split_axis=1, concat_axis=0, tiled=True, **options
            ),
        }.items():
            cases[f"{kind}_{name}"] = on_each(body, check_vma=False)
    cases["psum_uneven"] = on_each(
        lambda v: lax.psum(v, "x", axis_index_groups=[[0, 1, 3], [2]]), check_vma=False
    )
    cases["extrema"] = on_each(lambda v: v + lax.pmax(v, "x") * lax.pmin(v, "y"))
    cases["booleans"] = on_each(lambda v: lax.ppermute(v > 0, "x", RING[:2]) | lax.pmax(v > 1, "y"))
    cases["halves"] = on_each(lambda v: lax.psum(jnp.round(v * 8).astype("float16"), "x") + (v > 0))
    cases["empty"] = on_each(
        lambda v: v + lax.all_gather(lax.ppermute(v[:0], "x", RING), "y").sum()
    )
    return {name: (function, normal(16, 8)) for name, function in cases.items()}


# ---- Regions among other things


def tensor_parallel_layer(v, w):
    hidden = columns_over_y(jnp.tanh(v @ columns_over_y(w)))
    return hidden @ w.T


def only_some_axes(v, w):
    def body(v, w):
        mixed = lax.all_to_all(columns_over_y(jnp.tile(v, (2, 1))), "x", 0, 0, tiled=True)
        gathered = lax.all_gather(
            columns_over_y(lax.ppermute(mixed, "x", RING)), "x", axis=1, tiled=True
        )
        own = lax.psum_scatter(jnp.sin(gathered), "x", scatter_dimension=1, tiled=True)
        return tensor_parallel_layer(own, w) * lax.axis_index("x")

    return along_x(body, (P("x"), P()))(v, w)


def nested(v):
    inner = shard_map(
        lambda u: u - 3 * lax.psum(u, XY) + lax.ppermute(u, "y", [(0, 1)]),
        in_specs=P(None, "y"),
        out_specs=P(None, "y"),
        axis_names={"y"},
    )
    return along_x(lambda u: jnp.cumsum(inner(jnp.sin(u)), 1))(v)


def region_in_control_flow(v):
    turn = on_each(lambda u: jnp.sin(lax.ppermute(u, "x", RING)))

    def step(u, i):
        return (lax.cond(i % 2 == 0, turn, lambda u: u - u.mean(0), u), None)

    return lax.scan(step, v, jnp.arange(3))[0]


def branch_by_rank(v):
    branches = [jnp.sin, lambda u: u @ u.T @ u, jnp.negative]
    return on_each(lambda u: lax.switch(lax.axis_index("x"), branches, u))(v)


def trips_by_rank(v):
    return on_each(lambda u: lax.fori_loop(0, lax.axis_index("x"), lambda i, u: u * 0.5 + i, u))(v)


def collectives_under_other_axis(v):
    """Ranks disagree along x, and talk along y."""

    def talk(u):
        return jnp.sin(u) + lax.psum(jnp.cos(u), "y")

    def body(u):
        here = lax.axis_index("x")

        def again(i, u):
            return lax.cond((i + here) % 2 == 0, talk, jnp.tanh, u)

        def looped(u):
            return lax.fori_loop(0, here, again, u)

        u = lax.switch(here - 1, [talk, looped, looped], u)
        return u + lax.psum(u, "x")

    return on_each(body)(v)


def planned_collectives_under_branch(v, w):
    def body(v, w):
        is_odd = lax.axis_index("x") % 2 == 1
        return lax.cond(is_odd, lambda: tensor_parallel_layer(v, w), lambda: v * 2)

    return along_x(lambda v, w: body(v, varying(w)), (P("x"), P()))(v, w)


def until_all_agree(v):
    def body(u):
        def is_large(u):
            return lax.psum(jnp.abs(u).sum(), XY) > 1

        return lax.while_loop(is_large, lambda u: 0.25 * (u + lax.ppermute(u, "x", RING)), u)

    return on_each(body)(v)


def unreduced(v):
    @partial(jax.sharding.explicit_axes, axes=XY, in_sharding=(P("x"),))
    def typed(v):
        pending = P(unreduced={"x"})

        def part(u):
            return lax.pcast(jnp.sin(u), "x", to="unreduced")

        parts = shard_map(part, in_specs=P("x"), out_specs=pending)(v)
        total = shard_map(lambda u: lax.psum(u, "x"), in_specs=pending, out_specs=P())(parts)
        return total * jax.sharding.reshard(parts, P())

    return typed(v)


def structure():
    v, w = normal(8, 5), normal(5, 7)
    return {
        "only_some_axes": (with_gradients(only_some_axes), v, w),
        "nested": (with_gradients(nested), normal(8, 6)),
        "region_in_control_flow": (with_gradients(region_in_control_flow), v),
        "branch_by_rank": (with_gradients(branch_by_rank), normal(16, 3)),
        "trips_by_rank": (trips_by_rank, v),
        "collectives_under_other_axis": (collectives_under_other_axis, v),
        "planned_collectives_under_branch": (
            with_gradients(planned_collectives_under_branch),
            v,
            w,
        ),
        "until_all_agree": (until_all_agree, v),
        "unreduced": (unreduced, v),
    }


# ---- What people write


@shard_map(in_specs=(P("y", "x"), P("x")), out_specs=P("y", "x"))
def matmul_with_ring_reduction(v, w):
    here, columns = lax.axis_index("x"), w.shape[1] // 4

    def part(hop):
        return v @ lax.dynamic_slice_in_dim(w, (here - hop - 1) % 4 * columns, columns, 1)

    total = part(0)
    for hop in range(1, 4):
        total = lax.ppermute(total, "x", RING) + part(hop)
    return total


@shard_map(in_specs=P("y", "x"), out_specs=P("y", "x"))
def ring_attention(q, k, v):
    here, length = lax.axis_index("x"), q.shape[1]

    def step(carry, hop):
        k, v, top, total, out = carry
        rows, columns = (block * length + jnp.arange(length) for block in (here, (here - hop) % 4))
        scores = jnp.where(rows[:, None] >= columns, jnp.einsum("hqd,hkd->hqk", q, k), -1e30)
        new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - new_top), jnp.exp(top - new_top)
        total, out = total * decay + weights.sum(-1, keepdims=True), out * decay + weights @ v
        return (*lax.ppermute((k, v), "x", RING), new_top, total, out), None

    zeros = jnp.zeros_like(q[..., :1])
    *_, total, out = lax.scan(step, (k, v, zeros - 1e30, zeros, 0 * q), jnp.arange(4))[0]
    return out / total


def pipeline(batches, w):
    def body(batches, w):
        stage = lax.axis_index("x")

        def tick(arrived, batch):
            out = tensor_parallel_layer(jnp.where(stage == 0, batch, arrived), w[0])
            return lax.ppermute(out, "x", RING[:3]), out

        padded = jnp.pad(batches, ((0, 3), (0, 0), (0, 0)))
        outs = lax.scan(tick, varying(jnp.zeros(batches.shape[1:])), padded)[1]
        return lax.psum(jnp.where(stage == 3, outs[3:], 0), "x")

    return along_x(body, (P(), P("x")), P())(batches, w)


@shard_map(in_specs=(P(XY), P(None, XY)), out_specs=P())
def fully_sharded_loss(v, ws):
    layer = jax.checkpoint(lambda v, w: jnp.tanh(v @ lax.all_gather(w, XY, tiled=True)))
    for w in ws:
        v = layer(v, w)
    return lax.pmean(jnp.mean(v**2), XY)


@shard_map(in_specs=(P(XY), P(), P("x")), out_specs=P(XY))
def experts(tokens, router, w):
    gates = jax.nn.softmax(tokens @ router)
    chosen = jax.nn.one_hot(gates.argmax(-1), 4)
    slots = jax.nn.one_hot(jnp.cumsum(chosen, 0).astype(int) - 1, 2) * chosen[..., None]
    arrived = lax.all_to_all(jnp.einsum("tec,td->ecd", slots, tokens), "x", 0, 0)
    back = lax.all_to_all(jnp.tanh(arrived @ w[0]), "x", 0, 0)
    return jnp.einsum("tec,te,ecd->td", slots, gates, back)


@shard_map(in_specs=P("x", "y"), out_specs=P("x", "y"))
def diffusion(grid):
    def neighbours(u, axis):
        pairs = [(i, i + 1) for i in range(lax.axis_size(axis) - 1)]
        above = lax.ppermute(u[-1:], axis, pairs)
        below = lax.ppermute(u[:1], axis, [pair[::-1] for pair in pairs])
        padded = jnp.concatenate([above, u, below])
        return padded[:-2] + padded[2:]

    return lax.fori_loop(0, 3, lambda _, u: (neighbours(u, "x") + neighbours(u.T, "y").T) / 4, grid)


def applications():
    cases = {
        "matmul": (matmul_with_ring_reduction, normal(6, 8), normal(8, 12)),
        "ring_attention": (ring_attention, *normal(3, 2, 12, 4)),
        "pipeline": (pipeline, normal(3, 2, 5), normal(4, 5, 6) / 3),
        "fully_sharded": (fully_sharded_loss, normal(16, 8), normal(2, 8, 8)),
        "experts": (experts, normal(32, 6), normal(6, 4), normal(4, 6, 6)),
        "diffusion": (diffusion, normal(12, 6)),
    }
    return {name: (with_gradients(f), *arguments) for name, (f, *arguments) in cases.items()}


def as_one_function(cases):
    """The function of all cases, and its argument. Both have a list of arrays for each case."""
    inputs = {name: case[1:] for name, case in cases.items()}
    return lambda x: {name: jax.tree.leaves(cases[name][0](*x[name])) for name in cases}, inputs


def assert_same(got, wanted):
    for name in wanted:
        for a, b in zip(got[name], wanted[name], strict=True):
            np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5, strict=True, err_msg=name)
