// Ops that make a tensor from nothing.
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/sharding/layouts.h"
#include "lib/support/threshold.h"

static bool describe_constant(RuleBuilder *r G_GNUC_UNUSED, Op op) {
  return mlirAttributeIsADenseElements(attr(op, "value")) ||
         op_error(op, "needs a dense<...> value");
}

static bool fold_constant(Builder *b, Op op, Value *results) {
  Shape shape = result_shape(b, op, 0);
  MlirAttribute dense = attr(op, "value");
  if (!shape.rank || !shape_elements(&shape) || !mlirAttributeIsADenseElements(dense) ||
      !mlirDenseElementsAttrIsSplat(dense))
    return false;
  Shape scalar = {shape.type};
  MlirAttribute element = mlirDenseElementsAttrSplatGet(shape_type(b->program, &scalar),
                                                        mlirDenseElementsAttrGetSplatValue(dense));
  results[0] = build_broadcast(
      b, build(b, OP_CONSTANT, NO_VALUES, scalar, ATTRS({"value", element})), shape);
  return true;
}

// Only a constant whose elements are all equal stands in a kernel.
static bool is_splat(Op op) {
  return is_uniform_constant(result(op, 0), &(double){0});
}

static Scalar constant_element(Body *body, Op op, Position position G_GNUC_UNUSED,
                               Scalar guard G_GNUC_UNUSED) {
  DType type = dtype_of(result(op, 0));
  MlirAttribute value = attr(op, "value");
  return dtype_is_float(type) ? real(body, computed_type(type), constant_float(value, 0))
                              : integer(body, computed_type(type), constant_integer(value, 0));
}

static bool describe_size_value(RuleBuilder *r, Op op) {
  const char *name = attr_string(op, "name");
  if (find_symbol(r->program, name) < 0)
    return op_error(op, "names \"%s\", which no spmd.size declares", name);
  return expect_shape(r, 0, (Shape){SHARDC_I64});
}

static Scalar size_element(Body *body, Op op, Position position G_GNUC_UNUSED,
                           Scalar guard G_GNUC_UNUSED) {
  int symbol = find_symbol(body->program, attr_string(op, "name"));
  return extent_value(body, size_extent(body->program, size_make(1, 1U << symbol)));
}

static bool describe_iota(RuleBuilder *r, Op op) {
  if (!expect_dim(r, attr_int(op, "dim", 0), r->out->rank))
    return false;
  if (r->out->type == SHARDC_I1)
    return op_error(op, "cannot count in i1");
  rule_map_leading(r, 0, rule_factors(r, r->out, 0));
  return true;
}

static Scalar iota_element(Body *body, Op op, Position position, Scalar guard G_GNUC_UNUSED) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  const DimSharding *sharding = layout->dims[dim];
  Position local = position_split(body, position, layout, around_each(1U << dim)).at[dim];
  Scalar index = position_offset(body, to_whole(body, local, sharding));
  if (layout->type == SHARDC_I1)
    return compare_with(body, NE, index, 0);
  if (!dtype_is_float(layout->type))
    return resize(body, computed_type(layout->type), index, true);
  if (dim_whole_size(sharding, body->program->symbols.max) <= threshold("narrow_index", INT32_MAX))
    index = resize(body, I32, index, true);
  return round_to(body, layout->type,
                  convert(body, S_TO_FLOAT, computed_type(layout->type), index));
}

static void localize_iota(LocalOp *l) {
  Builder *b = l->b;
  Shape shape = result_shape(b, l->op, 0);
  int dim = attr_dim(l->op, shape.rank);
  const DimSharding *sharding = l->layouts[0]->dims[dim];
  if (dim_is_whole(sharding))
    return;
  Value indices = build_cast(b, own_indices(l->positions, sharding), shape.type);
  l->results[0] = build_broadcast(b, build_along(b, indices, dim, shape.rank), shape);
}

static bool describe_random(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  rule_map_leading(r, 1, rule_factors(r, r->out, 0));
  return expect_shape(r, 0, (Shape){SHARDC_I64}) &&
         expect_shape(r, 1, shape_retyped(*r->out, SHARDC_F32));
}

static Value fold_down(Builder *b, Value x, int shift) {
  return build_binary(b, OP_XOR, x, with_integer(b, OP_SHIFT_RIGHT, x, shift));
}

// Element n of SplitMix64's sequence is fold_down(scrambled(state + (n + 1) * STATE_STEP), 31).
static const int64_t STATE_STEP = (int64_t)0x9e3779b97f4a7c15;

static Value scrambled(Builder *b, Value x) {
  x = with_integer(b, OP_MUL, fold_down(b, x, 30), (int64_t)0xbf58476d1ce4e5b9);
  return with_integer(b, OP_MUL, fold_down(b, x, 27), (int64_t)0x94d049bb133111eb);
}

// An engine that runs op by op pays for each op of the full shape. So the states are summed one
// dimension at a time, and the last fold, which leaves the top bits as they are, is left out.
static bool expand_random(Builder *b, Op op, Value *results) {
  Shape shape = shape_retyped(result_shape(b, op, 0), SHARDC_I64);
  Value step = build_integer(b, SHARDC_I64, STATE_STEP), steps[MAX_RANK];
  Value stream = times(
      b, with_integer(b, OP_ADD, build_integer(b, SHARDC_I64, attr_int(op, "stream", 0)), 1), step);
  Value state = plus(b, fold_down(b, scrambled(b, plus(b, operand(op, 0), stream)), 31), step);
  for (int dim = shape.rank - 1; dim >= 0; dim--)
    steps[dim] = dim == shape.rank - 1
                     ? step
                     : times(b, steps[dim + 1], build_size(b, SHARDC_I64, shape.dims[dim + 1]));
  for (int dim = 0; dim < shape.rank; dim++) {
    Value index = build_iota(b, shape_reduced(shape, ~(1U << dim), true), dim);
    state = plus(b, state, times(b, index, steps[dim]));
  }
  Value top = build_cast(b, with_integer(b, OP_SHIFT_RIGHT, scrambled(b, state), 40), SHARDC_I32);
  results[0] = build_with_scalar(b, OP_MUL, widened(b, top), 0x1p-24);
  return true;
}

const OpInfo source_ops[] = {
    {OP_CONSTANT, 0, LOWER_GENERATED, describe_constant, .fold = fold_constant,
     GENERATOR(ROLE_INDEX, .element = constant_element, .accepts = is_splat)},
    {OP_SIZE_VALUE, 0, LOWER_GENERATED, describe_size_value,
     GENERATOR(ROLE_INDEX, .element = size_element)},
    {OP_IOTA, 0, LOWER_GENERATED, describe_iota, .localize = localize_iota,
     GENERATOR(ROLE_INDEX, .element = iota_element)},
    {OP_RANDOM, 0, LOWER_NEVER, describe_random, .expand = expand_random},
    {0},
};
