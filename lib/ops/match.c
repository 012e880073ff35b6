#include "lib/ops/match.h"

bool is_annotated(Op op) {
  return attr_flag(op, "sharding");
}

static Op if_plain(Op op, OpKind kind) {
  return op_kind(op) == kind && !is_annotated(op) ? op : NO_OP;
}

Op plain_producer(Value value, OpKind kind) {
  return if_plain(defining_op(value), kind);
}

Op plain_user(Value value, OpKind kind) {
  return if_plain(only_user(value), kind);
}

Shape shape_aligned(Shape shape, int rank) {
  Shape aligned = {shape.type, rank};
  for (int dim = 0, added = rank - shape.rank; dim < rank; dim++)
    aligned.dims[dim] = dim < added ? 1 : shape.dims[dim - added];
  return aligned;
}

Value without_leading_ones(Program *program, Value value) {
  Op reshape = plain_producer(value, OP_RESHAPE);
  if (!reshape.ptr || rank_of(operand(reshape, 0)) >= rank_of(value))
    return value;
  Shape to = shape_of(program, value);
  Shape from = shape_aligned(shape_of(program, operand(reshape, 0)), to.rank);
  return same_dims(&from, &to) ? operand(reshape, 0) : value;
}

// Multiplies the next dimension into `product`, unless there is none or a Size cannot hold that.
static bool take_dim(const Shape *shape, int *dim, Size *product) {
  if (*dim == shape->rank || !shape->dims[*dim] ||
      size_symbols(*product) & size_symbols(shape->dims[*dim]))
    return false;
  *product = size_multiply(*product, shape->dims[(*dim)++]);
  return true;
}

static bool is_one(const Shape *shape, int dim) {
  return dim < shape->rank && shape->dims[dim] == 1;
}

bool reshape_runs(const Shape *from, const Shape *to, ReshapeRuns *runs) {
  *runs = (ReshapeRuns){0};
  for (int i = 0, j = 0; i < from->rank || j < to->rank;) {
    Size source = 1, target = 1;
    if (!take_dim(from, &i, &source) || !take_dim(to, &j, &target))
      return false;
    while (source != target) {
      bool source_is_short = size_divides(source, target) || !size_divides(target, source);
      if (!(source_is_short && take_dim(from, &i, &source)) && !take_dim(to, &j, &target))
        return false;
    }
    // A 1 that has no partner joins the run before it.
    while (is_one(from, i) && !is_one(to, j))
      i++;
    while (is_one(to, j) && !is_one(from, i))
      j++;
    runs->count++;
    runs->from[runs->count] = i;
    runs->to[runs->count] = j;
  }
  return runs->count > 0;
}

Value flattened_from(Program *program, Value value, ReshapeRuns *runs) {
  Op reshape = plain_producer(value, OP_RESHAPE);
  if (!reshape.ptr)
    return NO_VALUE;
  Shape from = shape_of(program, operand(reshape, 0)), to = shape_of(program, value);
  bool merges = from.rank > to.rank && reshape_runs(&from, &to, runs) && runs->count == to.rank;
  return merges ? operand(reshape, 0) : NO_VALUE;
}

unsigned padded_dims(Op pad) {
  static const char *const names[] = {"low", "high", "interior"};
  unsigned mask = 0;
  for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
    Ints amounts = attr_ints(pad, names[i]);
    for (int dim = 0; dim < amounts.count; dim++)
      mask |= (unsigned)(amounts.at[dim] != 0) << dim;
  }
  return mask;
}

Op zero_pad(Value value) {
  Op pad = plain_producer(value, OP_PAD);
  double filler;
  return pad.ptr && is_uniform_constant(operand(pad, 1), &filler) && filler == 0 ? pad : NO_OP;
}

int changed_row_dim(Program *program, Op op) {
  Shape from = shape_of(program, operand(op, 0)), to = shape_of(program, result(op, 0));
  int found = -1;
  for (int dim = 0; dim < to.rank; dim++)
    if (from.dims[dim] != to.dims[dim]) {
      if (found >= 0 || dim == to.rank - 1)
        return -1;
      found = dim;
    }
  return found;
}

bool match_margins(Program *program, Value value, Margins *margins) {
  Op pad = zero_pad(value);
  int dim = pad.ptr ? changed_row_dim(program, pad) : -1;
  if (dim < 0 || padded_dims(pad) != 1U << dim || attr_ints(pad, "interior").at[dim])
    return false;
  *margins = (Margins){operand(pad, 0), dim, attr_ints(pad, "low").at[dim],
                       attr_ints(pad, "high").at[dim]};
  return margins->low >= 0 && margins->high >= 0;
}

Value with_margins(Builder *b, Value x, int dim, const Margins *margins, Shape shape) {
  int64_t low[MAX_RANK] = {0}, high[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  low[dim] = margins->low;
  high[dim] = margins->high;
  return build_pad(b, x, build_scalar(b, shape.type, 0), low, high, gaps, shape);
}

bool match_repeat(Program *program, Value value, Repeat *repeat) {
  ReshapeRuns runs;
  Value unflattened = flattened_from(program, value, &runs);
  Op broadcast = plain_producer(unflattened.ptr ? unflattened : value, OP_BROADCAST);
  if (!broadcast.ptr)
    return false;
  Shape shape = shape_of(program, value), whole = shape_of(program, result(broadcast, 0));
  Shape source = shape_aligned(shape_of(program, operand(broadcast, 0)), whole.rank);
  int copied = -1;
  for (int dim = 0; dim < whole.rank; dim++)
    if (source.dims[dim] != whole.dims[dim]) {
      if (copied >= 0)
        return false;
      copied = dim;
    }
  if (copied < 0 || !whole.dims[copied])
    return false;
  int dim = copied;
  if (unflattened.ptr) {
    for (dim = 0; runs.from[dim + 1] <= copied;)
      dim++;
    for (int later = copied + 1; later < runs.from[dim + 1]; later++)
      if (whole.dims[later] != 1)
        return false;
  }
  Size copies = whole.dims[copied];
  *repeat = (Repeat){
      operand(broadcast, 0), dim, {shape.type, 2, {size_divide(shape.dims[dim], copies), copies}}};
  return true;
}
