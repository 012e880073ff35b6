// Holds the ranks' parts of an f16 sum or product in f32, from the op that makes them to the
// collective that finishes them.
//
// f16 ends at 65504. If one rank adds up 6e4 + 6e4 and another -6e4 - 6e4, their f16 parts are inf
// and -inf, and give NaN where a single rank gives 0. So
//
//   reduce : f16, pending -> neg : f16, pending -> all_reduce : f16
//
// becomes
//
//   cast : f32 -> reduce : f32, pending -> neg : f32, pending -> all_reduce : f32 -> cast : f16
//
// Parts that are only copied, such as the rows that an embedding finds on one rank, stay f16. bf16
// has the range of f32, so its parts stay bf16; only a scatter adds them up in f32 first.
#include "lib/ir/regions.h"
#include "lib/ops/local.h"
#include "lib/ops/lookup.h"
#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/reshard.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"

typedef struct {
  Program *program;
  // Each widened value is followed by a cast back to its type, which its users read until they are
  // widened too. This is the set of those casts.
  GHashTable *narrowings;
} Widener;

static bool is_half_part(Program *program, Value value) {
  return parts_need_f32(value_layout(program, value));
}

// The f32 value that `value` was narrowed from, or NO_VALUE.
static Value wide_source(const Widener *w, Value value) {
  Op op = defining_op(value);
  return g_hash_table_contains(w->narrowings, op.ptr) ? operand(op, 0) : NO_VALUE;
}

static bool is_wide_part(const Widener *w, Value value) {
  return wide_source(w, value).ptr && is_half_part(w->program, value);
}

static Value build_sharded_cast(Builder *b, Value x, DType type) {
  const Layout *layout = layout_retyped(b->program, value_layout(b->program, x), type);
  Value cast = build_cast(b, x, type);
  set_result_layouts(b->program, defining_op(cast), &layout);
  return cast;
}

static void widen_operand(const Widener *w, Op op, int index) {
  Builder b = builder_before(w->program, op);
  Value value = operand(op, index), wide = wide_source(w, value);
  mlirOperationSetOperand(op, index, wide.ptr ? wide : build_sharded_cast(&b, value, SHARDC_F32));
}

// Makes a result or a block argument f32. The builder stands right after its definition.
static void widen_value(const Widener *w, Builder b, Value value) {
  DType type = dtype_of(value);
  Shape shape = shape_retyped(shape_of(w->program, value), SHARDC_F32);
  mlirValueSetType(value, shape_type(w->program, &shape));
  Value narrow = build_sharded_cast(&b, value, type);
  route_uses_through(defining_op(narrow), 0);
  g_hash_table_add(w->narrowings, defining_op(narrow).ptr);
}

static void widen_result(const Widener *w, Op op, int index) {
  widen_value(w, builder_after(w->program, op), result(op, index));
}

static bool takes_wide_part(const Widener *w, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_wide_part(w, operand(op, i)))
      return true;
  return false;
}

// A scatter rounds after each update, so a bf16 sum of ones stops at 256. Where it adds onto zeros,
// ranks may share out the updates, and would then reach 256 each.
static bool scatters_narrow_sum(Program *program, Op op) {
  if (op_kind(op) != OP_SCATTER || !attr_is(op, "kind", "sum"))
    return false;
  DType type = dtype_of(result(op, 0));
  return type != dtype_computed(type) && is_zeros(operand(op, 0)) &&
         updates_may_collide(program, op);
}

static bool computes_half_parts(Program *program, Op op) {
  if (op_has(op, TRAIT_REARRANGES | TRAIT_SELECTS))
    return false;
  for (int i = 0; i < result_count(op); i++)
    if (is_half_part(program, result(op, i)))
      return true;
  return false;
}

static void widen_op(const Widener *w, Op op) {
  bool is_given_f32 = takes_wide_part(w, op);
  if (!is_given_f32 && !computes_half_parts(w->program, op))
    return;
  bool keeps_operands = !is_given_f32 && op_has(op, TRAIT_WIDENS);
  for (int i = 0; i < operand_count(op) && !keeps_operands; i++)
    if (dtype_has_short_range(dtype_of(operand(op, i))))
      widen_operand(w, op, i);
  for (int i = 0; i < result_count(op); i++)
    if (keeps_operands ? is_half_part(w->program, result(op, i))
                       : dtype_has_short_range(dtype_of(result(op, i))))
      widen_result(w, op, i);
}

// Whether result `index` of a collective, a local slice or a barrier has to be f32.
static bool moves_wide_value(const Widener *w, Op op, int index) {
  Value from = operand(op, index), to = result(op, index);
  switch (op_kind(op)) {
  case OP_LOCAL_SLICE: // With no cast between, it and an all-reduce can become a reduce-scatter.
    return is_wide_part(w, from) || (wide_source(w, from).ptr && only_user(from).ptr &&
                                     op_kind(defining_op(wide_source(w, from))) == OP_ALL_REDUCE);
  case OP_ALL_REDUCE:
  case OP_REDUCE_SCATTER:
    return is_wide_part(w, from) || is_half_part(w->program, to);
  default:
    return is_wide_part(w, from);
  }
}

// The caller gets parts in f16 only as the finished sum on one rank, and zeros on the others.
static void finish_before_return(const Widener *w, Op exit, int index) {
  Program *program = w->program;
  const Layout *layout = value_layout(program, operand(exit, index));
  if (!is_wide_part(w, operand(exit, index)) || layout->combiner != COMBINE_SUM)
    return;
  Builder b = builder_before(program, exit);
  Value parts = wide_source(w, operand(exit, index));
  Value sum = build_reshard_step(
      &b, OP_ALL_REDUCE, parts, layout_finished(program, value_layout(program, parts)),
      "a result is a pending sum in f16, whose range the parts could exceed");
  sum = build_sharded_cast(&b, sum, layout->type);
  mlirOperationSetOperand(exit, index, build_reshard_step(&b, OP_LOCAL_SLICE, sum, layout, NULL));
}

static void widen_block(const Widener *w, MlirBlock block);

// A loop or a branch carries all of its parts in f32.
static void widen_control_flow(const Widener *w, Op op) {
  for (int i = 0; i < result_count(op); i++) {
    if (!is_half_part(w->program, result(op, i)))
      continue;
    widen_result(w, op, i);
    if (forwards_operands(op))
      widen_operand(w, op, i);
    for (int region = 0; region < region_count(op); region++) {
      if (!region_info(op, region).takes_operands)
        continue;
      MlirBlock block = op_block(op, region);
      widen_value(w, builder_before(w->program, mlirBlockGetFirstOperation(block)),
                  block_argument(block, i));
    }
  }
  for (int region = 0; region < region_count(op); region++)
    widen_block(w, op_block(op, region));
}

static void widen_block(const Widener *w, MlirBlock block) {
  FOR_EACH_OP(op, block) {
    OpKind kind = op_kind(op);
    if (g_hash_table_contains(w->narrowings, op.ptr))
      continue;
    if (is_control_flow(op)) {
      widen_control_flow(w, op);
    } else if (kind == OP_RETURN) {
      for (int i = 0; i < operand_count(op); i++)
        finish_before_return(w, op, i);
    } else if (kind == OP_YIELD) {
      for (int i = 0; i < operand_count(op); i++)
        if (is_half_part(w->program, operand(op, i)))
          widen_operand(w, op, i);
    } else if (forwards_operands(op) || op_has(op, TRAIT_RESHARDS)) {
      for (int i = 0; i < operand_count(op); i++)
        if (moves_wide_value(w, op, i)) {
          widen_operand(w, op, i);
          widen_result(w, op, i);
        }
    } else if (scatters_narrow_sum(w->program, op)) {
      widen_operand(w, op, 0);
      widen_operand(w, op, 1);
      widen_result(w, op, 0);
    } else if (kind != OP_CUSTOM && kind != OP_VIEW) { // whose types are not ours to change
      widen_op(w, op);
    }
  }
}

bool widen_partials(Program *program, const Options *options G_GNUC_UNUSED) {
  g_autoptr(GHashTable) narrowings = g_hash_table_new(NULL, NULL);
  Widener widener = {program, narrowings};
  FOR_EACH_FUNCTION(function, program) {
    if (op_block(function, 0).ptr)
      widen_block(&widener, op_block(function, 0));
  }
  if (g_hash_table_size(narrowings))
    erase_unused_ops(mlirModuleGetBody(program->module));
  return true;
}
