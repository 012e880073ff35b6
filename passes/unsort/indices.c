#include "passes/unsort/indices.h"

#include "lib/ops/lookup.h"
#include "lib/ops/match.h"
#include "lib/transforms/indices.h"

typedef enum { NEVER, ALWAYS, UNDECIDED } Verdict;

static bool is_constant(Value value, double wanted) {
  double number;
  return is_uniform_constant(value, &number) && number == wanted;
}

static Verdict negation(Verdict verdict) {
  return verdict == UNDECIDED ? UNDECIDED : verdict == NEVER ? ALWAYS : NEVER;
}

static Verdict is_below(IntegerRange x, IntegerRange y) {
  return x.most < y.least ? ALWAYS : x.least >= y.most ? NEVER : UNDECIDED;
}

static Verdict decide_comparison(Program *program, Op op) {
  if (!is_index_type(dtype_of(operand(op, 0))))
    return UNDECIDED;
  IntegerRange x = range_of(program, operand(op, 0)), y = range_of(program, operand(op, 1));
  if (!range_within(x, -0x1p52, 0x1p52) || !range_within(y, -0x1p52, 0x1p52))
    return UNDECIDED;
  if (attr_is(op, "predicate", "lt") || attr_is(op, "predicate", "ge"))
    return attr_is(op, "predicate", "lt") ? is_below(x, y) : negation(is_below(x, y));
  if (attr_is(op, "predicate", "gt") || attr_is(op, "predicate", "le"))
    return attr_is(op, "predicate", "gt") ? is_below(y, x) : negation(is_below(y, x));
  return UNDECIDED;
}

// The op of this kind in `op(...) != other`. Stores `other`.
static Op unequal_op(Value condition, OpKind kind, Value *other) {
  Op test = plain_producer(condition, OP_COMPARE);
  if (!test.ptr || !attr_is(test, "predicate", "ne"))
    return NO_OP;
  *other = operand(test, 1);
  return plain_producer(operand(test, 0), kind);
}

// JAX rounds x / k down where sign(x) != sign(k) and x % k != 0. With k > 0, no x from 0 up has
// both.
static bool never_rounds_down(Program *program, Value signs_differ, Value has_remainder) {
  Value other_sign, zero;
  Op sign = unequal_op(signs_differ, OP_SIGN, &other_sign);
  Op rest = unequal_op(has_remainder, OP_REM, &zero);
  if (!sign.ptr || !rest.ptr || !is_constant(zero, 0) || !is_index_type(dtype_of(zero)))
    return false;
  Op of_divisor = plain_producer(other_sign, OP_SIGN);
  return (of_divisor.ptr ? range_of(program, operand(of_divisor, 0)).least > 0
                         : is_constant(other_sign, 1)) &&
         same_value(operand(sign, 0), operand(rest, 0)) &&
         range_of(program, operand(sign, 0)).least >= 0;
}

static Verdict decide(Program *program, Value condition, int depth) {
  enum { MOST_DEPTH = 6 };
  Op op = defining_op(condition);
  OpKind kind = op_kind(op);
  if (is_constant(condition, 0) || is_constant(condition, 1))
    return is_constant(condition, 1) ? ALWAYS : NEVER;
  if (kind == OP_COMPARE)
    return decide_comparison(program, op);
  if (depth < MOST_DEPTH && op_has(op, TRAIT_REARRANGES))
    return decide(program, operand(op, 0), depth + 1);
  if (depth == MOST_DEPTH || (kind != OP_AND && kind != OP_XOR))
    return UNDECIDED;
  Verdict x = decide(program, operand(op, 0), depth + 1);
  Verdict y = decide(program, operand(op, 1), depth + 1);
  if (kind == OP_XOR)
    return x == UNDECIDED ? UNDECIDED : x == NEVER ? y : negation(y);
  if (x == NEVER || y == NEVER || never_rounds_down(program, operand(op, 0), operand(op, 1)))
    return NEVER;
  return x == ALWAYS ? y : UNDECIDED;
}

void drop_decided_selects(Program *program) {
  drop_needless_clamps(program);
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    Verdict verdict = op_kind(op) == OP_WHERE && !is_annotated(op)
                          ? decide(program, operand(op, 0), 0)
                          : UNDECIDED;
    if (verdict == UNDECIDED)
      continue;
    Builder b = builder_before(program, op);
    Value chosen = operand(op, verdict == ALWAYS ? 1 : 2);
    replace_op(op, (Value[]){build_broadcast(&b, chosen, result_shape(&b, op, 0))});
  }
  drop_needless_clamps(program);
}

bool match_row_access(Op op, RowAccess *access) {
  OpKind kind = op_kind(op);
  if (kind == OP_EMBEDDING || kind == OP_EMBEDDING_BACKWARD) {
    *access = (RowAccess){operand(op, 1), operand(op, 0), optional_operand(op, 2),
                          kind == OP_EMBEDDING ? ROWS_READ : ROWS_ADDED};
    return !is_annotated(op) && rank_of(access->indices) == 1 && !attr_flag(op, "padding_idx");
  }
  if ((kind != OP_GATHER && kind != OP_SCATTER) || is_annotated(op))
    return false;
  Equation e = equation_of(op);
  if (e.count != 2 || strlen(e.inputs[1]) != 1 || e.output[0] != e.inputs[1][0] ||
      !e.inputs[0][0] || !g_str_equal(e.output + 1, e.inputs[0] + 1))
    return false;
  if (kind == OP_GATHER) {
    *access = (RowAccess){operand(op, 1), operand(op, 0), NO_VALUE, ROWS_READ};
    return true;
  }
  bool is_sum = attr_is(op, "kind", "sum");
  *access = (RowAccess){operand(op, 2), operand(op, 1),
                        is_zeros(operand(op, 0)) ? NO_VALUE : operand(op, 0),
                        is_sum ? ROWS_ADDED : ROWS_SET};
  return is_sum || attr_is(op, "kind", "set");
}

static bool cast_is_exact(Program *program, Op cast) {
  if (!is_index_type(dtype_of(operand(cast, 0))) || !is_index_type(dtype_of(result(cast, 0))))
    return false;
  return range_within(range_of(program, operand(cast, 0)), INT32_MIN, INT32_MAX);
}

Value plain_indices(Program *program, Value indices) {
  Op op = defining_op(indices);
  RowAccess access;
  if (plain_producer(indices, OP_RESHAPE).ptr ||
      (plain_producer(indices, OP_CAST).ptr && cast_is_exact(program, op)))
    return plain_indices(program, operand(op, 0));
  // A sort gives its order as the elements of an iota in that order.
  if (match_row_access(op, &access) && access.access == ROWS_READ && rank_of(indices) == 1 &&
      repeat_count(program, access.rows) == 1 &&
      range_within(range_of(program, access.indices), 0, range_of(program, access.rows).most))
    return plain_indices(program, access.indices);
  return indices;
}

int64_t repeat_count(Program *program, Value indices) {
  indices = plain_indices(program, indices);
  Op op = defining_op(indices);
  Shape shape = shape_of(program, indices);
  double divisor;
  if (plain_producer(indices, OP_DIV).ptr && is_index_type(shape.type) &&
      same_type(operand(op, 0), indices) && is_uniform_constant(operand(op, 1), &divisor) &&
      divisor >= 1 && divisor <= INT32_MAX)
    return repeat_count(program, operand(op, 0)) == 1 ? (int64_t)divisor : 0;
  if (shape.rank == 0 || !is_index_type(shape.type))
    return 0;
  Size copies = size_divide(shape_elements(&shape), MAX(shape.dims[0], 1));
  if (size_symbols(copies))
    return 0;
  if (plain_producer(indices, OP_IOTA).ptr)
    return attr_dim(op, shape.rank) == 0 ? copies : 0;
  if (!plain_producer(indices, OP_BROADCAST).ptr)
    return 0;
  Shape column = shape_of(program, operand(op, 0));
  return column.rank == shape.rank && column.dims[0] == shape.dims[0] &&
                 shape_elements(&column) == shape.dims[0] &&
                 repeat_count(program, operand(op, 0)) == 1
             ? copies
             : 0;
}

// ---- Groups from counts

// Looks through the casts that keep every count up to `most` as it is.
static Value without_casts(Value counts, int64_t most) {
  for (Op cast; (cast = plain_producer(counts, OP_CAST)).ptr; counts = operand(cast, 0))
    if (!is_index_type(dtype_of(counts)) && (dtype_of(counts) != SHARDC_F32 || most > 1 << 24))
      break;
  return counts;
}

// The comparison in sum(cast(x `predicate` y)).
static Op summed_comparison(Value sum, const char *predicate, unsigned dims) {
  Op reduce = plain_producer(sum, OP_REDUCE);
  if (!reduce.ptr || !attr_is(reduce, "kind", "sum") ||
      attr_dim_mask(reduce, rank_of(operand(reduce, 0))) != dims)
    return NO_OP;
  Op test = plain_producer(without_casts(operand(reduce, 0), 1), OP_COMPARE);
  return test.ptr && attr_is(test, "predicate", predicate) ? test : NO_OP;
}

// The tensor of whose values 0, 1, ... these are the counts.
static Value counted_values(Program *program, Value counts) {
  RowAccess access;
  if (match_row_access(defining_op(counts), &access))
    return access.access == ROWS_ADDED && !access.base.ptr && is_constant(access.rows, 1)
               ? access.indices
               : NO_VALUE;
  Op reduce = plain_producer(counts, OP_REDUCE);
  int last = reduce.ptr ? rank_of(operand(reduce, 0)) - 1 : 0;
  Op test = summed_comparison(counts, "eq", (1U << last) - 1);
  for (int side = 0; test.ptr && side < 2; side++) {
    Shape values = shape_of(program, operand(test, side));
    Shape bins = shape_of(program, operand(test, 1 - side));
    if (values.rank == last + 1 && values.dims[last] == 1 && bins.rank > 0 &&
        bins.dims[bins.rank - 1] == shape_elements(&bins)) {
      Op iota = plain_producer(plain_indices(program, operand(test, 1 - side)), OP_IOTA);
      int rank = iota.ptr ? rank_of(result(iota, 0)) : 0;
      if (iota.ptr && attr_dim(iota, rank) == rank - 1 &&
          shape_of(program, result(iota, 0)).dims[rank - 1] == shape_elements(&bins))
        return operand(test, side);
    }
  }
  return NO_VALUE;
}

Value counted_groups(Program *program, Value groups) {
  Op test = rank_of(groups) == 1 ? summed_comparison(groups, "ge", 1U << 1) : NO_OP;
  if (!test.ptr || rank_of(operand(test, 0)) != 2 || rank_of(operand(test, 1)) != 1 ||
      shape_of(program, operand(test, 0)).dims[1] != 1 ||
      repeat_count(program, operand(test, 0)) != 1)
    return NO_VALUE;
  int64_t rows = size_max(program, shape_of(program, groups).dims[0]);
  Op scan = plain_producer(without_casts(operand(test, 1), rows), OP_SCAN);
  if (!scan.ptr || !attr_is(scan, "kind", "sum") || attr_flag(scan, "reverse"))
    return NO_VALUE;
  Value counts = without_casts(operand(scan, 0), rows);
  bool is_exact =
      is_index_type(dtype_of(counts)) || (dtype_of(counts) == SHARDC_F32 && rows <= 1 << 24);
  Value values = is_exact ? counted_values(program, counts) : NO_VALUE;
  double count = (double)shape_of(program, counts).dims[0];
  bool all_are_counted = values.ptr && !dtype_is_float(dtype_of(values)) &&
                         range_within(range_of(program, values), 0, count - 1);
  return all_are_counted ? values : NO_VALUE;
}
