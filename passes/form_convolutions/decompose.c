// The einsum over windows is built on whole shapes. Each new op then gets the type of its share,
// which its rule derives from its operands' shares.
#include "lib/ops/local.h"
#include "lib/ops/splice.h"
#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"
#include "passes/form_convolutions/steps.h"

static const DimSharding *spatial_sharding(Program *program, const Convolution *c,
                                           ConvolutionRole role, int i) {
  return value_layout(program, c->tensors[role].value)->dims[spatial_dim(c, role, i)];
}

// Which of a member's `places` find which of its `length` elements at one offset of the kernel.
static SpliceRun offset_run(const Convolution *c, int i, int64_t offset, int64_t places,
                            int64_t length) {
  int64_t stride = c->strides.at[i], shift = offset * c->dilations.at[i] - c->low.at[i];
  bool is_reversed = c->computed == CONV_INPUT;
  // Output A meets input A * stride + shift.
  int64_t outputs = is_reversed ? length : places, inputs = is_reversed ? places : length;
  int64_t first = MAX(0, ceil_divide(-shift, stride));
  int64_t count = MIN(outputs, ceil_divide(inputs - shift, stride)) - first;
  if (count <= 0)
    return (SpliceRun){0};
  return is_reversed ? (SpliceRun){first * stride + shift, count, first}
                     : (SpliceRun){first, count, first * stride + shift};
}

// Along a sharded dimension each rank has its own run of x, halo included. One splice for each
// offset of the kernel gives what the rank's places find there.
static bool splice_windows(Builder *b, const Convolution *c, ConvolutionTensor *x, int i) {
  Program *program = b->program;
  const DimSharding *places = spatial_sharding(program, c, reading_role(c), i);
  const DimSharding *run = spatial_sharding(program, c, windowed_role(c), i);
  if (dim_is_whole(places) || is_pointwise_along(c, i))
    return false;
  const AxisList *axes = &places->parts[0].axes;
  int dim = term_find(x->term, (char)(PLACE + i)), width = (int)spatial_size(c, CONV_KERNEL, i);
  int64_t stride = c->strides.at[i];
  x->shape.dims[dim] = dim_size(places);
  Layout layout = *whole_layout(program, &x->shape);
  layout.dims[dim] = places;
  split_letter(x, PLACE + i, PLACE + i, dim_size(places), OFFSET + i, 1);
  g_autofree Value *columns = g_new(Value, width);
  for (int offset = 0; offset < width; offset++) {
    g_auto(Splice) splice = splice_new(dim, axes_ranks(axes), build_scalar(b, x->shape.type, 0));
    SpliceRun *runs = c->computed == CONV_INPUT ? splice_add(&splice, x->value, stride, 1)
                                                : splice_add(&splice, x->value, 1, stride);
    for (int member = 0; member < splice.members; member++) {
      Place place = {axes_member(axes, 0, member)};
      runs[member] =
          offset_run(c, i, offset, dim_local_size(places, place), dim_local_size(run, place));
    }
    Value column = build_splice(b, &splice, intern_layout(program, &layout));
    set_attr(defining_op(column), "sharding", NO_ATTR);
    mlirValueSetType(column, layout_type(program, intern_layout(program, &layout)));
    columns[offset] = build_reshape(b, column, x->shape);
  }
  x->value = width > 1 ? build_concatenate(b, columns, width, dim + 1) : columns[0];
  x->shape.dims[dim + 1] = width;
  return true;
}

// The zeros that pad a pending sum have to be pending too.
static void make_pending(Program *program, Op op, int index, const Layout *padded) {
  const Layout *own = value_layout(program, operand(op, index));
  Builder b = builder_before(program, op);
  if (padded->pending.count)
    mlirOperationSetOperand(
        op, index,
        build_local(&b, OP_LOCAL_SLICE, VALUES(operand(op, index)),
                    layout_with_pending(program, own, COMBINE_SUM, &padded->pending), NO_ATTRS));
}

// A splice has no rule, but its own dimension has been set.
static void infer_spliced_share(Program *program, Op splice) {
  Layout layout = *value_layout(program, operand(splice, 2));
  int dim = attr_dim(splice, layout.rank);
  layout.dims[dim] = value_layout(program, result(splice, 0))->dims[dim];
  mlirValueSetType(result(splice, 0), layout_type(program, intern_layout(program, &layout)));
}

static void infer_share(Program *program, Op op) {
  if (op_kind(op) == OP_PAD)
    make_pending(program, op, 1, value_layout(program, operand(op, 0)));
  if (op_kind(op) == OP_SPLICE)
    infer_spliced_share(program, op);
  const Rule *rule = op_rule(program, op);
  if (!rule)
    return;
  g_autofree const Layout **layouts = g_new(const Layout *, tensor_count(op));
  Assignment assignment;
  op_assignment(program, op, rule, &assignment);
  if (assignment_layouts(program, rule, &assignment, layouts))
    mlirValueSetType(result(op, 0), layout_type(program, layouts[rule->operands]));
}

void decompose_convolution(Program *program, Op op) {
  Builder b = builder_before(program, op);
  Op start = build_named(&b, "shardc.cursor", NO_VALUES, NULL, 0, NO_ATTRS, 0);
  Convolution c = convolution_of(program, op);
  Value value = build_window_einsum(&b, &c, has_halos(op) ? splice_windows : NULL);
  Op einsum = defining_op(value);
  while (op_kind(einsum) != OP_EINSUM)
    einsum = defining_op(operand(einsum, 0));
  Value product;
  Builder before_einsum = builder_before(program, einsum);
  if (op_info(einsum)->expand(&before_einsum, einsum, &product)) { // it multiplies integers
    value = same_value(value, result(einsum, 0)) ? product : value;
    replace_op(einsum, &product);
  }
  for (Op built = op_next(start); built.ptr != op.ptr; built = op_next(built))
    infer_share(program, built);
  mlirOperationDestroy(start);
  replace_op(op, &value);
}
