// Ragged dots and ragged all-to-alls. XLA's own dot multiplies every row by every group, which only
// small ones on a GPU can afford, and its CPU back end has no such collective. The others are built
// from other ops.
#include "lib/cost/tuning.h"
#include "lib/ops/gradient.h"
#include "lib/ops/grouped.h"
#include "lib/ops/positions.h"
#include "lib/sharding/groups.h"
#include "passes/export_stablehlo/exporter.h"

static Value running_sums(Builder *b, Value x, int dim) {
  return build(b, OP_SCAN, VALUES(x), shape_of(b->program, x),
               ATTRS(text_attr(b, "kind", "sum"), number_attr(b, "dim", dim)));
}

static Value sums_before(Builder *b, Value x, int dim) {
  return minus(b, running_sums(b, x, dim), x);
}

static Value count_up(Builder *b, Size count) {
  return build_iota(b, (Shape){SHARDC_I32, 1, {count}}, 0);
}

// ---- Dots

static bool spell_ragged_dot(Builder *b, Op op, Value *results) {
  Shape shape = result_shape(b, op, 0);
  bool is_outer = shape.rank == 3;
  Value rhs = operand(op, 1);
  if (attr_flag(op, "transposed"))
    rhs = build_transpose(b, rhs, (int64_t[]){0, 2, 1});
  g_autofree char *text = g_strdup_printf(
      "#chlo.ragged_dot<lhs_batching_dimensions = [], rhs_batching_dimensions = [], "
      "lhs_contracting_dimensions = [%d], rhs_contracting_dimensions = [%d], "
      "lhs_ragged_dimensions = [0], rhs_group_dimensions = [%s]>",
      !is_outer, !is_outer, is_outer ? "" : "0");
  const char *precision = dtype_of(rhs) == SHARDC_F32 ? attr_string(op, "precision") : "default";
  g_autofree char *word = g_ascii_strup(precision ? precision : "highest", -1);
  g_autofree char *config =
      g_strdup_printf("[#chlo<precision %s>, #chlo<precision %s>]", word, word);
  MlirContext context = b->program->context;
  results[0] =
      build_hlo(b, "chlo.ragged_dot", VALUES(operand(op, 0), rhs, operand(op, 2)), shape,
                ATTRS({"ragged_dot_dimension_numbers", mlirAttributeParseGet(context, ref(text))},
                      {"precision_config", mlirAttributeParseGet(context, ref(config))}));
  return true;
}

// Adds the product of one block of a group's rows to `total`.
static Value build_block_product(Builder *b, Op dot, Value total, Value group, Value rows,
                                 Value is_member) {
  Size count = operand_shape(b, dot, 0).dims[0];
  Value readable = with_integer(b, OP_MIN, rows, count - 1);
  Value x = build_take(b, operand(dot, 0), 0, readable);
  Equation equation;
  if (rank_of(total) == 3) {
    is_member = build_along(b, is_member, 0, 2);
    Value y = kept_where(b, is_member, build_take(b, operand(dot, 1), 0, readable));
    Value product = build_einsum(b, "rk,rn->kn", kept_where(b, is_member, x), y, dtype_of(total));
    equation_parse("gkn,->kn", &equation);
    return build_scatter(b, "set", &equation, total,
                         plus(b, build_take(b, total, 0, group), product), &group, 1, "drop");
  }
  Value product = build_einsum(b, attr_flag(dot, "transposed") ? "rk,nk->rn" : "rk,kn->rn", x,
                               build_take(b, operand(dot, 1), 0, group), dtype_of(total));
  // The rows past the group's end are those of later groups, which write them again.
  equation_parse("an,r->rn", &equation);
  return build_scatter(b, "set", &equation, total, product, &rows, 1, "drop");
}

static bool is_cheap_if_dense(Builder *b, Op dot) {
  Shape lhs = operand_shape(b, dot, 0), shape = result_shape(b, dot, 0);
  Size groups = operand_shape(b, dot, 2).dims[0], columns = shape.dims[shape.rank - 1];
  Size copied = lhs.dims[0] * (lhs.dims[1] + (shape.rank == 3 ? columns : 0));
  return 2 * (double)shape_elements(&lhs) * (double)columns <= DENSE_GROUP_FLOPS &&
         groups * copied * dtype_bytes(lhs.type) <= DENSE_GROUPS_BYTES;
}

// Half of an average group, so that the padding of the groups' last blocks adds about a quarter.
static Size block_rows(Builder *b, Op dot, Target target) {
  double rows = attr_float(dot, "load", 1) * (double)operand_shape(b, dot, 0).dims[0];
  Size half = (Size)rows / operand_shape(b, dot, 2).dims[0] / 2;
  return target == TARGET_CPU ? CLAMP(half, FEWEST_CPU_BLOCK_ROWS, MOST_CPU_BLOCK_ROWS)
                              : CLAMP(half, FEWEST_GPU_BLOCK_ROWS, MOST_GPU_BLOCK_ROWS);
}

// A loop with one trip for each `block` of a group's rows.
static void expand_ragged_dot(Builder *b, Op dot, Size block) {
  Shape shape = result_shape(b, dot, 0);
  Value sizes = operand(dot, 2);
  Value blocks = with_integer(b, OP_DIV, with_integer(b, OP_ADD, sizes, block - 1), block);
  Value block_ends = running_sums(b, blocks, 0), row_ends = running_sums(b, sizes, 0);
  Value shifts = minus(b, minus(b, row_ends, sizes),
                       with_integer(b, OP_MUL, minus(b, block_ends, blocks), block));
  Value trips = build_reduce(b, "sum", blocks, 1, false);
  Value start[] = {build_integer(b, SHARDC_I32, 0),
                   build_full(b, shape_retyped(shape, dtype_computed(shape.type)), 0)};
  Op loop = build_forwarding(b, OP_WHILE, start, 2, NO_ATTRS, 2);
  for (int region = 0; region < 2; region++) {
    Builder inner = *b;
    MlirBlock body = enter_region(&inner, loop, region);
    Value trip = mlirBlockAddArgument(body, type_of(start[0]), b->location);
    Value total = mlirBlockAddArgument(body, type_of(start[1]), b->location);
    if (region == 0) {
      build_op(&inner, OP_YIELD, VALUES(build_compare(&inner, "lt", trip, trips)), NULL, 0,
               NO_ATTRS);
      continue;
    }
    Value has_ended = build_cast(&inner, build_compare(&inner, "ge", trip, block_ends), SHARDC_I32);
    Value group = build_reduce(&inner, "sum", has_ended, 1, false);
    Value first = plus(&inner, build_take(&inner, shifts, 0, group),
                       with_integer(&inner, OP_MUL, trip, block));
    Value rows = plus(&inner, first, count_up(&inner, block));
    Value is_member = build_compare(&inner, "lt", rows, build_take(&inner, row_ends, 0, group));
    total = build_block_product(&inner, dot, total, group, rows, is_member);
    build_op(&inner, OP_YIELD, VALUES(with_integer(&inner, OP_ADD, trip, 1), total), NULL, 0,
             NO_ATTRS);
  }
  replace_op(dot, (Value[]){build_cast(b, result(loop, 1), shape.type)});
}

// ---- All-to-alls

// The matrix of sizes, and this rank's place in it.
typedef struct {
  Value matrix, member;
  Size members;
} ExchangeSizes;

static ExchangeSizes sizes_of(Builder *b, Op op) {
  AxisList axes = group_axes(b->program, op);
  Size members = axes_ranks(&axes);
  Value rank = build(b, OP_RANK, NO_VALUES, (Shape){SHARDC_I64}, NO_ATTRS);
  return (ExchangeSizes){
      build_reshape(b, operand(op, 1), (Shape){SHARDC_I32, 2, {members, members}}),
      build_position(b, rank, &axes), members};
}

static bool spell_ragged_all_to_all(Builder *b, Op op, Value *results) {
  ExchangeSizes s = sizes_of(b, op);
  Value matrix = build_cast(b, s.matrix, SHARDC_I64), sent = build_take(b, matrix, 0, s.member);
  Shape shape = result_shape(b, op, 0);
  MlirContext context = b->program->context;
  MlirNamedAttribute config[] = {
      {mlirIdentifierGet(context, ref("channel_id")), int_attr(context, 1)},
      {mlirIdentifierGet(context, ref("replica_groups")), replica_groups_attr(b, op).value}};
  results[0] =
      build_hlo(b, "stablehlo.custom_call",
                VALUES(operand(op, 0), build_full(b, shape, 0), sums_before(b, sent, 0), sent,
                       build_take(b, sums_before(b, matrix, 0), 0, s.member),
                       build_take(b, matrix, 1, s.member)),
                shape,
                ATTRS(text_attr(b, "call_target_name", "ragged_all_to_all"),
                      {"api_version", mlirIntegerAttrGet(mlirIntegerTypeGet(context, 32), 4)},
                      {"backend_config", mlirDictionaryAttrGet(context, 2, config)}));
  return true;
}

// An ordinary all-to-all, in which each message is padded to the most rows that it could have.
static void expand_ragged_all_to_all(Builder *b, Op op) {
  ExchangeSizes s = sizes_of(b, op);
  Shape shape = result_shape(b, op, 0);
  Size held = operand_shape(b, op, 0).dims[0], most = MIN(held, shape.dims[0]);
  Value starts = sums_before(b, build_take(b, s.matrix, 0, s.member), 0);
  Value sent = plus(b, build_along(b, starts, 0, 2), count_up(b, most));
  sent = build_reshape(b, with_integer(b, OP_MIN, sent, held - 1),
                       (Shape){SHARDC_I32, 1, {s.members * most}});
  Value padded = build_take(b, operand(op, 0), 0, sent);
  padded = build(b, OP_GROUP_ALL_TO_ALL, VALUES(padded), shape_of(b->program, padded),
                 ATTRS(same_attr(op, "axes")));
  Value received = build_take(b, s.matrix, 1, s.member);
  Value senders = build_groups_of_runs(b, received, shape.dims[0]).indices;
  senders = with_integer(b, OP_MIN, senders, s.members - 1);
  Value within =
      minus(b, count_up(b, shape.dims[0]), build_take(b, sums_before(b, received, 0), 0, senders));
  Value places =
      plus(b, with_integer(b, OP_MUL, senders, most), with_integer(b, OP_MIN, within, most - 1));
  replace_op(op, (Value[]){build_take(b, padded, 0, places)});
}

void expand_ragged_ops(Program *program, Target target) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (op_kind(op) != OP_RAGGED_DOT && op_kind(op) != OP_RAGGED_ALL_TO_ALL)
      continue;
    Builder b = builder_before(program, op);
    Shape shape = result_shape(&b, op, 0), source = operand_shape(&b, op, 0);
    if (!shape_elements(&shape) || !shape_elements(&source))
      replace_op(op, (Value[]){build_full(&b, shape, 0)});
    else if (op_kind(op) == OP_RAGGED_ALL_TO_ALL && target == TARGET_CPU)
      expand_ragged_all_to_all(&b, op);
    else if (op_kind(op) == OP_RAGGED_DOT && (target == TARGET_CPU || !is_cheap_if_dense(&b, op)))
      expand_ragged_dot(&b, op, block_rows(&b, op, target));
  }
}

const Spelling ragged_spellings[] = {
    {OP_RAGGED_DOT, spell_ragged_dot},
    {OP_RAGGED_ALL_TO_ALL, spell_ragged_all_to_all},
    {0},
};
