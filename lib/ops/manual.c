#include "lib/ops/manual.h"

#include "lib/ops/gradient.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"

static Value constrain_to_shards(Builder *b, Value x, const Layout *shards) {

  if (layout_is_whole(layout_finished(b->program, shards)))
    return x;
  Annotation open = {shards, (1U << shards->rank) - 1};
  return build_constraint(b, x, annotation_attr(b->program, &open));
}

static Value build_boundary(Builder *b, OpKind kind, Value x, Shape shape, const Layout *shards,
                            unsigned manual) {
  AxisList axes = whole_axes(&b->program->mesh, manual);
  if (!axes.count)
    return x;
  return build(
      b, kind, VALUES(x), shape,
      ATTRS({"shards", layout_attr(b->program, shards)}, {"axes", group_attr(b->program, &axes)}));
}

Value build_to_local(Builder *b, Value x, const Layout *shards, unsigned manual) {
  // A constant stays one, so that folds and trip counts see it.
  if (op_kind(defining_op(x)) == OP_CONSTANT && layout_is_whole(shards))
    return x;
  return build_boundary(b, OP_TO_LOCAL, constrain_to_shards(b, x, shards), local_shape(shards),
                        shards, manual);
}

Value build_to_global(Builder *b, Value x, const Layout *shards, unsigned manual) {
  return constrain_to_shards(
      b, build_boundary(b, OP_TO_GLOBAL, x, layout_shape(shards), shards, manual), shards);
}

static Attr axes_attr(Builder *b, const AxisList *axes) {
  return (Attr){"axes", group_attr(b->program, axes)};
}

Value build_rank(Builder *b, const AxisList *axes) {
  return build(b, OP_RANK, NO_VALUES, (Shape){SHARDC_I64}, ATTRS(axes_attr(b, axes)));
}

Value build_member_value(Builder *b, DType type, const AxisList *axes, const int64_t *table) {
  int same = 1;
  while (same < axes_ranks(axes) && table[same] == table[0])
    same++;
  if (same == axes_ranks(axes))
    return build_integer(b, type, table[0]);
  Shape shape = {SHARDC_I64, 1, {axes_ranks(axes)}};
  MlirAttribute dense =
      mlirDenseElementsAttrInt64Get(shape_type(b->program, &shape), shape.dims[0], table);
  Value all = build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", dense}));
  Value own = build_gather(b, "a,->", all, VALUES(build_rank(b, axes)), "clamp");
  return type == SHARDC_I1 ? compared(b, own, "ne", 0) : build_cast(b, own, type);
}

static Value build_group_op(Builder *b, OpKind kind, Combiner combiner, Value x,
                            const AxisList *axes, GroupDims dims) {
  int dim = kind == OP_GROUP_REDUCE_SCATTER ? dims.split : dims.joined;
  int split_dim = kind == OP_GROUP_ALL_TO_ALL ? dims.split : 0;
  MlirContext context = b->program->context;
  return build(
      b, kind, VALUES(x), group_result_shape(shape_of(b->program, x), dims, axes_ranks(axes)),
      ATTRS(axes_attr(b, axes), text_attr(b, "kind", combiner ? combiner_name(combiner) : NULL),
            {"dim", dim > 0 ? int_attr(context, dim) : NO_ATTR},
            {"split_dim", split_dim > 0 ? int_attr(context, split_dim) : NO_ATTR}));
}

Value build_group_all_reduce(Builder *b, Combiner combiner, Value x, const AxisList *axes) {
  return build_group_op(b, OP_GROUP_ALL_REDUCE, combiner, x, axes, (GroupDims){-1, -1});
}

Value build_group_all_gather(Builder *b, Value x, const AxisList *axes, int dim) {
  return build_group_op(b, OP_GROUP_ALL_GATHER, COMBINE_NONE, x, axes, (GroupDims){-1, dim});
}

Value build_group_reduce_scatter(Builder *b, Combiner combiner, Value x, const AxisList *axes,
                                 int dim) {
  return build_group_op(b, OP_GROUP_REDUCE_SCATTER, combiner, x, axes, (GroupDims){dim, -1});
}

Value build_group_all_to_all(Builder *b, Value x, const AxisList *axes, GroupDims dims) {
  return build_group_op(b, OP_GROUP_ALL_TO_ALL, COMBINE_NONE, x, axes, dims);
}

Value build_group_permute(Builder *b, Value x, const AxisList *axes, const int64_t *sources) {
  return build(b, OP_GROUP_PERMUTE, VALUES(x), shape_of(b->program, x),
               ATTRS(axes_attr(b, axes), array_attr(b, "sources", sources, axes_ranks(axes))));
}

Value build_received_or_zeros(Builder *b, Op permute, int index) {
  AxisList axes = group_axes(b->program, permute);
  const int64_t *sources = permute_sources(b->program, permute);
  int members = axes_ranks(&axes), receivers = 0;
  g_autofree int64_t *receives = g_new(int64_t, members);
  for (int member = 0; member < members; member++)
    receivers += (int)(receives[member] = sources[member] >= 0);
  Value received = result(permute, index);
  return receivers == members
             ? received
             : kept_where(b, build_member_value(b, SHARDC_I1, &axes, receives), received);
}
