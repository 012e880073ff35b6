#include "lib/ops/localization.h"

#include "lib/ops/gradient.h"
#include "lib/ops/lookup.h"
#include "lib/sharding/layouts.h"

Value build_identity(Builder *b, Combiner combiner, DType type) {
  if (combiner == COMBINE_SUM || combiner == COMBINE_MOMENTS || combiner == COMBINE_PRODUCT)
    return build_scalar(b, type, combiner == COMBINE_PRODUCT);
  bool is_largest = combiner == COMBINE_MIN;
  if (dtype_is_float(type))
    return build_scalar(b, type, is_largest ? INFINITY : -INFINITY);
  uint64_t ones = UINT64_MAX >> (64 - dtype_bits(type));
  if (dtype_is_signed(type))
    return build_integer(b, type, (int64_t)(is_largest ? ones >> 1 : ~(ones >> 1)));
  return build_integer(b, type, is_largest ? (int64_t)ones : 0);
}

static bool has_factor(const Rule *rule, int tensor, int factor) {
  SlotRange slots = tensor_slots(rule, tensor);
  for (const Slot *slot = slots.begin; slot < slots.end; slot++)
    if (slot->factor == factor)
      return true;
  return false;
}

unsigned padded_reduced_dims(const LocalOp *l, int index) {
  const Rule *rule = l->rule;
  unsigned dims = 0;
  SlotRange slots = tensor_slots(rule, index);
  for (const Slot *slot = slots.begin; slot < slots.end; slot++) {
    if (slot->factor == WHOLE || dim_is_even(l->layouts[index]->dims[slot->dim]))
      continue;
    for (int i = 0; i < rule->results; i++)
      dims |= (unsigned)!has_factor(rule, rule->operands + i, slot->factor) << slot->dim;
  }
  return dims;
}

Value mask_operand(const LocalOp *l, int index, Combiner combiner) {
  Builder *b = l->b;
  const Layout *layout = l->layouts[index];
  Value x = operand(l->op, index), mask = NO_VALUE;
  for (unsigned dims = padded_reduced_dims(l, index); dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    Value along = build_along(b, own_mask(l->positions, layout->dims[dim]), dim, layout->rank);
    mask = both_masks(b, mask, along);
  }
  if (mask.ptr) {
    x = build_where(b, mask, x, build_identity(b, combiner, layout->type));
    mlirOperationSetOperand(l->op, index, x);
  }
  return x;
}

void mask_operands(LocalOp *l) {
  for (int i = 0; i < l->rule->operands; i++)
    mask_operand(l, i, l->rule->combiner);
}

Value shift_indices(const LocalOp *l, Value indices, const DimSharding *dim) {
  Builder *b = l->b;
  Size whole = dim_size(dim);
  if (dtype_of(indices) == SHARDC_U64) // or the largest ones would turn negative
    indices = with_integer(b, OP_MIN, indices, whole);
  if (dtype_of(indices) != SHARDC_I32 || whole > INT32_MAX)
    indices = build_cast(b, indices, SHARDC_I64);
  if (attr_is(l->op, "out_of_range", "clamp"))
    indices = clamp_indices(b, indices, whole);
  if (dim_is_whole(dim))
    return indices;
  Value start = own_span(l->positions, &dim->parts[0]).start;
  return minus(b, indices, build_cast(b, start, dtype_of(indices)));
}

static Value clamped(Builder *b, Value indices, int64_t count) {
  return with_integer(b, OP_MIN, with_integer(b, OP_MAX, indices, 0), MAX(count - 1, 0));
}

LocalIndices localize_indices(const LocalOp *l, Value indices, const DimSharding *dim) {
  Builder *b = l->b;
  Value shifted = shift_indices(l, indices, dim);
  if (dim_is_whole(dim) && attr_is(l->op, "out_of_range", "clamp"))
    return (LocalIndices){shifted};
  LocalIndices local = {clamped(b, shifted, padded_size(dim))};
  local.held = build_compare(b, "eq", local.indices, shifted);
  if (!dim_is_even(dim) || dim_size(dim) == 0) {
    Value count = build_cast(b, own_span(l->positions, &dim->parts[0]).count, dtype_of(shifted));
    local.held = both_masks(b, local.held, build_compare(b, "lt", shifted, count));
  }
  if (!attr_is(l->op, "out_of_range", "clamp"))
    local.exists = dim_is_whole(dim) ? local.held : indices_in_range(b, indices, dim_size(dim));
  return local;
}

Value keep_held(const LocalOp *l, Value elements, LocalIndices found) {
  Builder *b = l->b;
  if (!found.held.ptr)
    return elements;
  // The ranks' results are added up, and only adding -0 leaves -0 as it is.
  Value filler = scalar_like(b, elements, -0.0);
  if (found.exists.ptr && dtype_is_float(dtype_of(elements))) {
    Value nowhere = scalar_like(b, elements, checks_indices(l->op) ? NAN : 0);
    filler = same_value(found.exists, found.held) ? nowhere
                                                  : build_where(b, found.exists, filler, nowhere);
  }
  return build_where(b, found.held, elements, filler);
}

Value build_local_gather(const LocalOp *l, const Equation *equation, Value share,
                         const Layout *layout, const Value *indices) {
  Builder *b = l->b;
  Value operands[MAX_TERMS] = {share};
  LocalIndices all = {0};
  int term = 1;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (term_has(equation->output, equation->inputs[0][dim]))
      continue;
    LocalIndices found = localize_indices(l, indices[term - 1], layout->dims[dim]);
    const char *letters = equation->inputs[term];
    if (found.held.ptr)
      all.held = both_masks(b, all.held, build_aligned(b, found.held, letters, equation->output));
    if (found.exists.ptr)
      all.exists =
          both_masks(b, all.exists, build_aligned(b, found.exists, letters, equation->output));
    operands[term++] = found.indices;
  }
  Shape shape = shape_of(b->program, share);
  if (shape_elements(&shape) == 0) // no index is in range
    return keep_held(
        l,
        build_full(b, term_shape(b->program, equation, operands, equation->output, shape.type), 0),
        all);
  return keep_held(
      l, build_gather(b, equation_text(b->program, equation), share, operands + 1, term - 1, NULL),
      all);
}
