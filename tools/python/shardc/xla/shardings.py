"""Converts shardings between JAX's objects, Shardy's attributes and the compiler's extents."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from ..spmd.printer import dimensions_text, quoted
from ..spmd.sharding import OPEN, Sharding

MeshShape = tuple[tuple[str, int], ...]

_MOST_LOOKED_BACK = 16
# Ops whose operand may have the result's shape by chance.
_REARRANGING = {"stablehlo.dot_general", "stablehlo.transpose"}


@dataclass(frozen=True)
class Annotation:
    mesh: MeshShape
    dims: Sharding
    replicated: tuple[str, ...] = ()  # axes that the open dimensions may not gain
    unreduced: tuple[str, ...] = ()  # axes over which a sum is pending

    def is_sharded(self) -> bool:
        return any(axis != OPEN for axes in (*self.dims, self.unreduced) for axis in axes)

    def is_open(self) -> bool:
        return any(OPEN in axes for axes in self.dims)

    def is_even(self, shape: Sequence[int]) -> bool:
        return all(_divides(dict(self.mesh), *dim) for dim in zip(self.dims, shape, strict=True))

    def text(self) -> str:
        """As in `#sdy.sharding<...>`."""
        lists = {"replicated": self.replicated, "unreduced": self.unreduced}
        ending = "".join(
            f", {name}={{{', '.join(map(quoted, axes))}}}" for name, axes in lists.items() if axes
        )
        return f"<mesh{mesh_text(self.mesh)}, {dimensions_text(self.dims)}{ending}>"


def mesh_text(mesh: MeshShape) -> str:
    return f"<[{', '.join(f'{quoted(name)}={size}' for name, size in mesh)}]>"


def _axes(entry: Any) -> tuple[str, ...]:
    if entry is PartitionSpec.UNCONSTRAINED:
        return (OPEN,)
    return tuple(map(str, entry if isinstance(entry, tuple) else () if entry is None else (entry,)))


def _divides(sizes: Mapping[str, int], axes: Sequence[str], size: int) -> bool:
    return size % math.prod(sizes[axis] for axis in axes if axis != OPEN) == 0


def mesh_shape(mesh: Any) -> MeshShape:
    return tuple((str(name), size) for name, size in mesh.shape_tuple)


def even_part(sharding: NamedSharding, shape: Sequence[int]) -> NamedSharding:
    """`sharding` itself if its shards are even, and otherwise without the uneven dimensions."""
    sizes = dict(mesh_shape(sharding.mesh))
    spec = list(sharding.spec.partitions)
    for dim, size in enumerate(shape[: len(spec)]):
        spec[dim] = spec[dim] if _divides(sizes, _axes(spec[dim]), size) else None
    even = sharding.spec.update(partitions=spec)
    return sharding if even == sharding.spec else sharding.update(spec=even)


def from_named(sharding: NamedSharding, rank: int) -> Annotation:
    dims = [_axes(entry) for entry in sharding.spec.partitions]
    return Annotation(mesh_shape(sharding.mesh), (*dims, *[()] * (rank - len(dims))))


def from_type(aval: Any, rank: int) -> Annotation | None:
    """A type says what the Explicit axes do, and leaves the Auto ones open."""
    mesh = aval.sharding.mesh
    types = dict(zip(map(str, mesh.axis_names), mesh.axis_types, strict=True))
    explicit = [axis for axis, type in types.items() if type == AxisType.Explicit]
    if not explicit:
        return None
    unreduced = tuple(str(axis) for axis in mesh.axis_names if axis in aval.sharding.spec.unreduced)
    closed = replace(from_named(aval.sharding, rank), unreduced=unreduced)
    if len(explicit) == len(types):
        return closed
    dims = [(*axes, OPEN) if dim < aval.ndim else axes for dim, axes in enumerate(closed.dims)]
    unused = [axis for axis in explicit if not any(axis in axes for axes in (*dims, unreduced))]
    return Annotation(closed.mesh, tuple(dims), tuple(unused), unreduced)


def from_mesh_attribute(attribute: Any) -> MeshShape:
    axes = map(sdy.MeshAxisAttr, sdy.MeshAttr(attribute).axes)
    return tuple((axis.name, axis.size) for axis in axes)


def _from_attribute(attribute: Any) -> Annotation | None:
    """None for what a NamedSharding on the program's own order of devices cannot say."""
    sharding = sdy.TensorShardingAttr(attribute)
    mesh = sharding.mesh_or_ref
    if not sdy.MeshAttr.isinstance(mesh) or sdy.MeshAttr(mesh).device_ids:
        return None
    dims = []
    for dim in map(sdy.DimensionShardingAttr, sharding.dimension_shardings):
        axes = list(map(sdy.AxisRefAttr, dim.axes))
        if any(axis.sub_axis_info for axis in axes):
            return None
        dims.append(tuple([axis.name for axis in axes] + [OPEN] * (not dim.is_closed)))
    return Annotation(from_mesh_attribute(mesh), tuple(dims))


def _stated(value: Any) -> Annotation | None:
    if isinstance(value.owner, ir.Block):
        attributes = value.owner.owner.attributes
        number = ir.BlockArgument(value).arg_number
        own = attributes["arg_attrs"][number] if "arg_attrs" in attributes else {}
        return _from_attribute(own["sdy.sharding"]) if "sdy.sharding" in own else None
    op = value.owner.operation
    if op.name == "sdy.manual_computation":
        shardings = sdy.TensorShardingPerValueAttr(op.attributes["out_shardings"]).shardings
        return _from_attribute(shardings[ir.OpResult(value).result_number])
    is_constraint = op.name == "sdy.sharding_constraint"
    return _from_attribute(op.attributes["sharding"]) if is_constraint else None


def from_value(value: Any) -> Annotation | None:
    """What the module around a call says of an operand, before Shardy has propagated anything.

    It looks back through ops that keep the dimensions, so that `w.astype(bf16)` is taken to be
    sharded as `w` is. A wrong guess only makes XLA reshard the operand.
    """
    values, closed, partial = [value], [], []
    for earlier in itertools.islice(values, _MOST_LOOKED_BACK):
        annotation = _stated(earlier)
        if annotation and not annotation.is_open():
            closed.append(annotation)
            continue
        partial += [annotation] if annotation else []
        if not isinstance(earlier.owner, ir.Block) and earlier.owner.name not in _REARRANGING:
            values += [v for v in earlier.owner.operands if _shape(v) == _shape(value)]
    return max(closed + partial, key=Annotation.is_sharded, default=None)


def _shape(value: Any) -> list[int] | None:
    return value.type.shape if isinstance(value.type, ir.RankedTensorType) else None


def from_extent(extent: str, mesh: MeshShape) -> Annotation:
    """Reads `[8{"dp"}, 64], sum{"tp"}`. Ports have no factors under `spmd.host`."""
    names = {quoted(name): name for name, _ in mesh}
    name = r'"[^"]*"'
    group = rf"\{{(?:{name}(?:, )?)*\}}"
    dims = []
    pending: tuple[str, ...] = ()
    for kind, text in re.findall(rf"(\d+|sum)({group})?", extent):
        axes = tuple(names[n] for n in re.findall(name, text))
        if kind == "sum":
            pending = axes
        else:
            dims.append(axes)
    return Annotation(mesh, tuple(dims), unreduced=pending)
