// The runtime has a kernel for the moments of a tensor's last dimension. Those of other dimensions
// become the sums of x and of x * x, which fuse into one pass over memory in any order of it.
//
// The squared deviations are then sum(x * x) - sum(x) * mean. In f32 that difference would lose all
// of its digits once the mean is 4,000 times the deviation. The sums are therefore f64, where it
// keeps more digits than the f32 inputs have of the deviation.
#include "lib/kernel/extent.h"
#include "lib/ops/local.h"
#include "lib/ops/statistics.h"
#include "lib/sharding/layouts.h"
#include "passes/passes.h"

// Every operand has the layout of x, or is a scalar.
static Value apply(Builder *b, OpKind kind, Value x, Value y) {
  return build_local(b, kind, VALUES(x, y), value_layout(b->program, x), NO_ATTRS);
}

static Value repeated(Builder *b, Value scalar, const Layout *layout) {
  return build_local(b, OP_BROADCAST, VALUES(scalar), layout, NO_ATTRS);
}

// `layout` with size 1 in these dimensions.
static const Layout *collapsed(Program *program, const Layout *layout, unsigned dims) {
  Layout kept = *layout;
  for (int dim = 0; dim < kept.rank; dim++)
    if (dims >> dim & 1)
      kept.dims[dim] = whole_dim(program, 1);
  return intern_layout(program, &kept);
}

// How many elements this rank holds along `dims`.
static Value build_local_count(Builder *b, const Layout *layout, unsigned dims) {
  Program *program = b->program;
  const Layout *scalar = whole_layout(program, &(Shape){layout->type});
  Value count = build_scalar(b, layout->type, 1), one = count;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(dims >> dim & 1))
      continue;
    Extent size = dim_extent(program, layout->dims[dim]);
    const Layout *line =
        intern_layout(program, &(Layout){layout->type, 1, .dims = {layout->dims[dim]}});
    count = apply(b, OP_MUL, count,
                  extent_is_fixed(size)
                      ? build_integer(b, layout->type, size->constant)
                      : build_local_reduce(b, "sum", repeated(b, one, line), 1, scalar));
  }
  return count;
}

static void replace_moments(Program *program, Op op) {
  Builder builder = builder_before(program, op), *b = &builder;
  Value x = build_local_cast(b, operand(op, 0), SHARDC_F64);
  const Layout *layout = value_layout(program, x), *records = value_layout(program, result(op, 0));
  unsigned dims = moment_dims(op, layout->rank);
  const Layout *kept = collapsed(program, layout, dims);
  Value count = build_local_count(b, layout, dims);
  Value sum = build_local_reduce(b, "sum", x, dims, kept);
  Value squares = build_local_reduce(b, "sum", apply(b, OP_MUL, x, x), dims, kept);
  Value mean = apply(b, OP_DIV, sum, apply(b, OP_MAX, count, build_scalar(b, SHARDC_F64, 1)));
  squares = apply(b, OP_SUB, squares, apply(b, OP_MUL, sum, mean));
  Value fields[] = {[MOMENT_COUNT] = repeated(b, count, kept),
                    [MOMENT_MEAN] = mean,
                    [MOMENT_SQUARES] = apply(b, OP_MAX, squares, build_scalar(b, SHARDC_F64, 0))};
  int last = records->rank - 1;
  const Layout *field = collapsed(program, layout_finished(program, records), 1U << last);
  for (int i = 0; i < MOMENTS; i++)
    fields[i] = build_local_reshape(b, build_local_cast(b, fields[i], records->type), field);
  Value joined = build_local(b, OP_CONCATENATE, fields, MOMENTS, layout_finished(program, records),
                             ATTRS(number_attr(b, "dim", last)));
  replace_op(op, (Value[]){build_local_reshape(b, joined, records)});
}

bool sum_moments(Program *program, const Options *options G_GNUC_UNUSED) {
  g_autoptr(GArray) ops = ops_of_kind(program, OP_MOMENTS);
  FOR_EACH_ITEM(Op, op, ops) {
    if (attr_flag(*op, "dims"))
      replace_moments(program, *op);
  }
  return true;
}
