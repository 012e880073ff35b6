// Collectives. Rank r is XLA's partition r of a single replica, as under jax.shard_map.
#include "lib/sharding/groups.h"
#include "passes/export_stablehlo/exporter.h"

static bool spell_rank(Builder *b, Op op G_GNUC_UNUSED, Value *results) {
  Value rank = b->program->mesh.ranks == 1 ? build_integer(b, SHARDC_U32, 0)
                                           : build_hlo(b, "stablehlo.partition_id", NO_VALUES,
                                                       (Shape){SHARDC_U32}, NO_ATTRS);
  results[0] = build_cast(b, rank, SHARDC_I64);
  return true;
}

// A channel makes a collective run between partitions. JAX also gives all of them the number 1.
static Attr channel_attr(Builder *b) {
  return (Attr){"channel_handle", hlo_attr(b, "channel_handle<handle = 1, type = 1>")};
}

static int member_count(Builder *b, Op op) {
  AxisList axes = group_axes(b->program, op);
  return axes_ranks(&axes);
}

Attr replica_groups_attr(Builder *b, Op op) {
  AxisList axes = group_axes(b->program, op);
  int ranks = b->program->mesh.ranks, members = axes_ranks(&axes), count = 0;
  g_autofree int64_t *table = g_new(int64_t, ranks);
  for (int rank = 0; rank < ranks; rank++)
    for (int i = 0; i < members && axes_position(&axes, rank) == 0; i++)
      table[count++] = axes_member(&axes, rank, i);
  return table_attr(b, "replica_groups", table, ranks / members, members);
}

// A launch takes one tensor: StableHLO's reduce_scatter has no other form, and XLA fails on the
// other variadic collectives under shard_map. So several operands become the columns of a matrix,
// whose `rows` are the blocks of their first dimension: 8x3 and 4x5 in four rows are 4x6 and 4x5.
static Value build_packed(Builder *b, Op op, int rows) {
  if (operand_count(op) == 1)
    return operand(op, 0);
  g_autofree Value *columns = g_new(Value, operand_count(op));
  for (int i = 0; i < operand_count(op); i++) {
    Shape shape = operand_shape(b, op, i);
    columns[i] = build_reshape(b, operand(op, i),
                               (Shape){shape.type, 2, {rows, shape_elements(&shape) / rows}});
  }
  return build_concatenate(b, columns, operand_count(op), 1);
}

static bool unpack(Builder *b, Op op, Value packed, Value *results) {
  results[0] = packed;
  int64_t start = 0;
  for (int i = 0; i < result_count(op) && result_count(op) > 1; i++) {
    Shape shape = result_shape(b, op, i);
    Size width = shape_elements(&shape) / shape_of(b->program, packed).dims[0];
    results[i] = build_reshape(b, build_slice(b, packed, 1, start, width), shape);
    start += width;
  }
  return true;
}

// A collective with the groups of `op`, and its reduction if it has one.
static Value build_launch(Builder *b, const char *name, Op op, Value packed, Shape shape,
                          Attr dimension) {
  const char *kind = attr_string(op, "kind");
  Op launch =
      build_named(b, name, VALUES(packed), COUNTED(MlirType, shape_type(b->program, &shape)),
                  ATTRS(replica_groups_attr(b, op), channel_attr(b), dimension,
                        {"use_global_device_ids", flag_attr(b->program->context, true)}),
                  kind != NULL);
  if (kind)
    add_combiner_region(b, launch, kind, shape.type);
  return result(launch, 0);
}

// XLA joins independent all-reduces into one launch by itself, and needs no copy for that.
static bool spell_all_reduce(Builder *b, Op op, Value *results) {
  for (int i = 0; i < operand_count(op); i++)
    results[i] = build_launch(b, "stablehlo.all_reduce", op, operand(op, i), result_shape(b, op, i),
                              (Attr){0});
  return true;
}

static bool spell_all_gather(Builder *b, Op op, Value *results) {
  Value packed = build_packed(b, op, 1);
  Shape shape = shape_of(b->program, packed);
  shape.dims[0] *= member_count(b, op);
  Value all = build_launch(b, "stablehlo.all_gather", op, packed, shape,
                           number_attr(b, "all_gather_dim", 0));
  return unpack(b, op, all, results);
}

static bool spell_reduce_scatter(Builder *b, Op op, Value *results) {
  int members = member_count(b, op);
  Value packed = build_packed(b, op, members);
  Shape shape = shape_of(b->program, packed);
  shape.dims[0] /= members;
  Value block = build_launch(b, "stablehlo.reduce_scatter", op, packed, shape,
                             number_attr(b, "scatter_dimension", 0));
  return unpack(b, op, block, results);
}

// It is sent flat. JAX 0.10's CPU back end may give the blocks of a matrix different layouts, and
// fail.
static bool spell_all_to_all(Builder *b, Op op, Value *results) {
  int members = member_count(b, op);
  Value packed = build_packed(b, op, members);
  Shape shape = shape_of(b->program, packed), flat = {shape.type, 1, {shape_elements(&shape)}};
  Value received = build_hlo(
      b, "stablehlo.all_to_all", VALUES(build_reshape(b, packed, flat)), flat,
      ATTRS(replica_groups_attr(b, op), channel_attr(b), number_attr(b, "split_dimension", 0),
            number_attr(b, "concat_dimension", 0), number_attr(b, "split_count", members)));
  return unpack(b, op, build_reshape(b, received, shape), results);
}

static bool spell_permute(Builder *b, Op op, Value *results) {
  AxisList axes = group_axes(b->program, op);
  g_autoptr(GArray) pairs = NEW_ARRAY(int64_t);
  for (int rank = 0; rank < b->program->mesh.ranks; rank++) {
    int source = (int)mlirDenseI64ArrayGetElement(attr(op, "sources"), axes_position(&axes, rank));
    if (source >= 0)
      g_array_append_vals(pairs, COUNTED(int64_t, axes_member(&axes, rank, source), rank));
  }
  Value packed = build_packed(b, op, 1);
  Attr table =
      table_attr(b, "source_target_pairs", (const int64_t *)pairs->data, pairs->len / 2, 2);
  Value received = build_hlo(b, "stablehlo.collective_permute", VALUES(packed),
                             shape_of(b->program, packed), ATTRS(table, channel_attr(b)));
  return unpack(b, op, received, results);
}

void ungroup_launches(Program *program, OpKind kind) {
  g_autoptr(GArray) launches = ops_of_kind(program, kind);
  FOR_EACH_ITEM(Op, launch, launches) {
    Op op = *launch;
    Builder b = builder_before(program, op);
    g_autofree Value *results = g_new(Value, result_count(op));
    for (int i = 0; i < result_count(op); i++)
      results[i] = build(&b, kind, VALUES(operand(op, i)), result_shape(&b, op, i),
                         ATTRS(same_attr(op, "axes"), same_attr(op, "kind")));
    replace_op(op, results);
  }
}

const Spelling collective_spellings[] = {
    {OP_RANK, spell_rank},
    {OP_GROUP_ALL_REDUCE, spell_all_reduce},
    {OP_GROUP_ALL_GATHER, spell_all_gather},
    {OP_GROUP_REDUCE_SCATTER, spell_reduce_scatter},
    {OP_GROUP_ALL_TO_ALL, spell_all_to_all},
    {OP_GROUP_PERMUTE, spell_permute},
    {0},
};
