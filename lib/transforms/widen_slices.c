#include "lib/transforms/widen_slices.h"

#include "lib/ops/gradient.h"
#include "lib/ops/match.h"
#include "lib/sharding/host.h"

// Effort: the ops of one expression, and those between a tensor and the matmul that it comes from.
enum { MOST_WIDENED_OPS = 256, MOST_OPS_TO_STAGES = 32 };
// A slice that takes this share of its tensor is computed at full size.
#define LEAST_WIDENED_SHARE 0.75

// An expression of the shape `piece` becomes one of the shape `whole`, and starts there at `low`.
typedef struct {
  Builder b;
  Shape piece, whole;
  unsigned dims; // in which the two differ
  Ints low;
  bool is_stage; // `dims` must count a pipeline's stages
  GHashTable *widened;
  int budget, slices;
} SliceWidener;

// Whether the dimension is a batch dimension of the matmul that the value comes from.
static bool comes_from_batch(Value value, int dim, int *budget) {
  Op op = defining_op(value);
  if (op_kind(op) == OP_EINSUM) {
    Equation equation = equation_of(op);
    return is_batch_letter(&equation, equation.output[dim]);
  }
  for (int i = 0; op_has(op, TRAIT_ELEMENTWISE) && i < operand_count(op) && --*budget > 0; i++)
    if (rank_of(operand(op, i)) == rank_of(value) && comes_from_batch(operand(op, i), dim, budget))
      return true;
  return false;
}

static bool counts_stages(Program *program, Value value, int dim) {
  Size size = shape_of(program, value).dims[dim];
  for (int axis = 0; size != 1 && axis < program->mesh.count; axis++)
    if (size == program->mesh.axes[axis].size)
      return comes_from_batch(value, dim, &(int){MOST_OPS_TO_STAGES});
  return false;
}

// The dimension of which a slice takes one stage, or -1.
static int sliced_stage_dim(Program *program, Op slice) {
  Shape from = shape_of(program, operand(slice, 0)), to = shape_of(program, result(slice, 0));
  for (int dim = 0; dim < from.rank; dim++) {
    Shape stage = shape_reduced(from, 1U << dim, true);
    if (same_dims(&stage, &to) && counts_stages(program, operand(slice, 0), dim))
      return dim;
  }
  return -1;
}

static Shape without_ones(Shape shape) {
  unsigned ones = 0;
  for (int dim = 0; dim < shape.rank; dim++)
    ones |= (unsigned)(shape.dims[dim] == 1) << dim;
  return shape_reduced(shape, ones, false);
}

static bool differ_only_in_ones(Shape a, Shape b) {
  a = without_ones(a);
  b = without_ones(b);
  return same_dims(&a, &b);
}

// The slice's operand, shifted to where the slice lies in the whole. NO_VALUE if it does not fit.
static Value widen_slice(SliceWidener *w, Op slice) {
  Builder *b = &w->b;
  Value x = operand(slice, 0);
  Shape from = shape_of(b->program, x), to = result_shape(b, slice, 0);
  if (!same_dims(&to, &w->piece) || attr_flag(slice, "step") ||
      (w->is_stage && !counts_stages(b->program, x, __builtin_ctz(w->dims))))
    return NO_VALUE;
  Ints start = attr_ints(slice, "start");
  int64_t low[MAX_RANK] = {0}, high[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  bool shifts = false;
  for (int dim = 0; dim < from.rank; dim++) {
    if (from.dims[dim] != w->whole.dims[dim])
      return NO_VALUE;
    if (w->dims >> dim & 1) {
      low[dim] = w->low.at[dim] - start.at[dim] - (start.at[dim] < 0 ? from.dims[dim] : 0);
      high[dim] = -low[dim];
      shifts |= low[dim] != 0;
    }
  }
  w->slices++;
  return shifts ? build_pad(b, x, scalar_like(b, x, 0), low, high, gaps, from) : x;
}

// A value that is the same along the widened dimensions only has to broadcast with the whole.
// `user` is the shape that it broadcasts to now.
static Value align_invariant(SliceWidener *w, Value value, Shape user) {
  Shape own = shape_aligned(shape_of(w->b.program, value), user.rank), aligned = w->piece;
  for (int dim = 0, next = 0; dim < aligned.rank; dim++) {
    if (aligned.dims[dim] == 1)
      continue;
    while (user.dims[next] == 1)
      next++;
    aligned.dims[dim] = own.dims[next++];
    if (w->dims >> dim & 1 && aligned.dims[dim] != 1)
      return NO_VALUE;
  }
  return rank_of(value) ? build_reshape(&w->b, value, aligned) : value;
}

static Value widen(SliceWidener *w, Value value, Shape user);

static Value widen_op(SliceWidener *w, Op op, Shape shape) {
  if (op_kind(op) == OP_SLICE)
    return widen_slice(w, op);
  if (op_kind(op) == OP_RESHAPE && differ_only_in_ones(operand_shape(&w->b, op, 0), shape))
    return widen(w, operand(op, 0), operand_shape(&w->b, op, 0));
  if (!op_has(op, TRAIT_ELEMENTWISE))
    return NO_VALUE;
  Value operands[3];
  int count = operand_count(op);
  for (int i = 0; i < count; i++)
    if (!(operands[i] = widen(w, operand(op, i), shape)).ptr)
      return NO_VALUE;
  shape = joint_shape(&w->b, shape.type, operands, count);
  return result(rebuild_op(&w->b, op, operands, count, &shape), 0);
}

// NO_VALUE if some part of the expression varies along the widened dimensions, and is no slice.
static Value widen(SliceWidener *w, Value value, Shape user) {
  Value wide = mapped_value(w->widened, value);
  Op op = defining_op(value);
  Shape shape = shape_of(w->b.program, value);
  if (!wide.ptr && op.ptr && !is_annotated(op) && differ_only_in_ones(shape, w->piece) &&
      --w->budget > 0) {
    wide = widen_op(w, op, shape);
    map_value(w->widened, value, wide);
  }
  return wide.ptr ? wide : align_invariant(w, value, user);
}

// The expression within the whole, and `filler` around it. NO_VALUE unless it reads some slice.
static Value widen_into(SliceWidener *w, Value value, Value filler) {
  Builder *b = &w->b;
  g_autoptr(GHashTable) widened = w->widened = g_hash_table_new(NULL, NULL);
  w->budget = MOST_WIDENED_OPS;
  Value wide = widen(w, value, shape_of(b->program, value)), mask = NO_VALUE;
  if (!wide.ptr || !w->slices)
    return NO_VALUE;
  for (unsigned dims = w->dims; dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    Value index =
        build_iota(b, shape_reduced(shape_retyped(w->whole, SHARDC_I64), ~(1U << dim), true), dim);
    mask = both_masks(b, mask, compared(b, index, "ge", (double)w->low.at[dim]));
    mask = both_masks(b, mask,
                      compared(b, index, "lt", (double)(w->low.at[dim] + w->piece.dims[dim])));
  }
  return build_broadcast(b, build_where(b, mask, wide, filler), w->whole);
}

static Value widen_pad(Program *program, Op pad) {
  SliceWidener w = {builder_before(program, pad), shape_of(program, operand(pad, 0)),
                    shape_of(program, result(pad, 0)), padded_dims(pad), attr_ints(pad, "low")};
  Ints high = attr_ints(pad, "high");
  double share = 1;
  for (unsigned dims = w.dims; dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    if (w.low.at[dim] < 0 || high.at[dim] < 0 || size_symbols(w.whole.dims[dim]))
      return NO_VALUE;
    share *= (double)w.piece.dims[dim] / (double)w.whole.dims[dim];
  }
  // To PyTorch a slice is a view, and a shift would be a copy. So there only stages are widened.
  w.is_stage = share < LEAST_WIDENED_SHARE || program_host(program) == HOST_PYTORCH;
  if (!w.dims || share == 0 || attr_flag(pad, "interior") ||
      (w.is_stage && __builtin_popcount(w.dims) > 1))
    return NO_VALUE;
  return widen_into(&w, operand(pad, 0), operand(pad, 1));
}

// A slice of one stage that the value is computed from, element by element.
static Op find_stage_slice(Program *program, Value value, int *budget) {
  Op op = defining_op(value), found = NO_OP;
  if (op_kind(op) == OP_SLICE)
    return sliced_stage_dim(program, op) >= 0 ? op : NO_OP;
  bool follows = op_has(op, TRAIT_ELEMENTWISE) || op_kind(op) == OP_RESHAPE;
  for (int i = 0; follows && !found.ptr && i < operand_count(op) && --*budget > 0; i++)
    found = find_stage_slice(program, operand(op, i), budget);
  return found;
}

static Value widen_sum(Program *program, Op sum) {
  Value x = operand(sum, 0);
  Op slice = find_stage_slice(program, x, &(int){MOST_OPS_TO_STAGES});
  Shape terms = shape_of(program, x);
  if (!slice.ptr || !differ_only_in_ones(terms, shape_of(program, result(slice, 0))))
    return NO_VALUE;
  int stages = sliced_stage_dim(program, slice);
  SliceWidener w = {builder_before(program, sum),
                    shape_of(program, result(slice, 0)),
                    shape_of(program, operand(slice, 0)),
                    1U << stages,
                    attr_ints(slice, "start"),
                    true};
  w.low.at[stages] += w.low.at[stages] < 0 ? w.whole.dims[stages] : 0;
  Value wide = widen_into(&w, x, scalar_like(&w.b, x, 0));
  if (!wide.ptr)
    return NO_VALUE;
  unsigned dims = 0;
  for (int dim = 0, next = 0; dim < w.piece.rank; dim++) {
    while (w.piece.dims[dim] != 1 && terms.dims[next] == 1)
      next++;
    if (w.piece.dims[dim] == 1 || attr_dim_mask(sum, terms.rank) >> next++ & 1)
      dims |= 1U << dim;
  }
  return build_reshape(&w.b, build_reduce(&w.b, "sum", wide, dims, false),
                       shape_of(program, result(sum, 0)));
}

// A shift's gradient and the last stage's add up to a concatenation that ends in that stage. The
// stage is then put over a pad of the other piece.
static Value widen_concatenation(Program *program, Op op) {
  Shape whole = shape_of(program, result(op, 0));
  int dim = attr_dim(op, whole.rank);
  if (operand_count(op) != 2)
    return NO_VALUE;
  Value stage = operand(op, 1);
  Op slice = find_stage_slice(program, stage, &(int){MOST_OPS_TO_STAGES});
  SliceWidener w = {builder_before(program, op), shape_of(program, stage), whole, 1U << dim,
                    .is_stage = true};
  if (!slice.ptr || w.piece.dims[dim] != 1 || sliced_stage_dim(program, slice) != dim ||
      (attr_ints(slice, "start").at[dim] + 1) % whole.dims[dim] != 0)
    return NO_VALUE;
  int64_t none[MAX_RANK] = {0}, high[MAX_RANK] = {0};
  high[dim] = 1;
  w.low.at[dim] = whole.dims[dim] - 1;
  Value rest =
      build_pad(&w.b, operand(op, 0), scalar_like(&w.b, stage, 0), none, high, none, whole);
  Value wide_rest = widen_pad(program, defining_op(rest));
  return widen_into(&w, stage, wide_rest.ptr ? wide_rest : rest);
}

static Value widened_op(Program *program, Op op) {
  switch (is_annotated(op) ? OP_UNKNOWN : op_kind(op)) {
  case OP_PAD:
    return widen_pad(program, op);
  case OP_CONCATENATE:
    return widen_concatenation(program, op);
  case OP_REDUCE:
    return attr_is(op, "kind", "sum") ? widen_sum(program, op) : NO_VALUE;
  default:
    return NO_VALUE;
  }
}

void widen_slices(Program *program) {
  if (program->mesh.ranks == 1)
    return;
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    Value wide = widened_op(program, op);
    if (wide.ptr)
      replace_op(op, &wide);
  }
  erase_unused_ops(mlirModuleGetBody(program->module));
}
