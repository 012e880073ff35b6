// The runtime applies an epilogue to each piece of a convolution's result while that is in the
// cache. A batch norm in eval mode, a residual and a ReLU become "sub mul add add max", in the
// order in which the program has them. 16-bit values stay f32 from the sum to the last step.
#include "lib/ops/local.h"
#include "lib/sharding/layouts.h"
#include "passes/form_convolutions/steps.h"

static int use_count(Value value) {
  int count = 0;
  FOR_EACH_USE(use, value) {
    count++;
  }
  return count;
}

// The convolution that gives `value`, if nothing but `op` needs that, by `uses` uses.
static Op extensible_convolution(Program *program, Value value, Op op, int uses) {
  Op call = defining_op(value);
  if (op_kind(call) != OP_FUSED_CONVOLUTION || attr_is(call, "computes", "kernel") ||
      operand_count(call) == 2 + MAX_EPILOGUE_STEPS || !same_block(call, op) ||
      use_count(value) != uses)
    return NO_OP;
  const Layout *from = value_layout(program, value), *to = value_layout(program, result(op, 0));
  return from->rank == to->rank && !differing_dims(from, to) ? call : NO_OP;
}

// `term` as a scalar, a vector of features or a whole tensor; or NO_VALUE.
static Value build_term(Builder *b, Value term, const Layout *whole) {
  const Layout *given = value_layout(b->program, term);
  if (given->rank == whole->rank && !differing_dims(given, whole))
    return is_stored_anyway(term) || !only_user(term).ptr ? term : NO_VALUE;
  const DimSharding *one = whole_dim(b->program, 1);
  for (int dim = 0; dim < given->rank - 1; dim++)
    if (given->dims[dim] != one)
      return NO_VALUE;
  const DimSharding *features = given->rank ? given->dims[given->rank - 1] : one;
  Layout taken = {given->type, features != one, given->combiner, given->pending};
  taken.dims[0] = taken.rank ? features : NULL;
  return build_local_reshape(b, term, intern_layout(b->program, &taken));
}

static void take_place_of(Op call, Op op) {
  mlirOperationMoveBefore(call, op);
  mlirValueSetType(result(call, 0), type_of(result(op, 0)));
  replace_op(op, (Value[]){result(call, 0)});
}

static bool append_step(Program *program, Op call, Op op, const char *step, Value term) {
  Builder b = builder_before(program, op);
  if (!call.ptr || !(term = build_term(&b, term, value_layout(program, result(op, 0)))).ptr)
    return false;
  Value operands[2 + MAX_EPILOGUE_STEPS];
  int count = copy_operands(call, operands);
  operands[count++] = term;
  mlirOperationSetOperands(call, count, operands);
  const char *earlier = attr_string(call, "epilogue");
  g_autofree char *steps = earlier ? g_strjoin(" ", earlier, step, NULL) : g_strdup(step);
  set_attr(call, "epilogue", string_attr(program->context, steps));
  take_place_of(call, op);
  return true;
}

// PyTorch's ReLU is where(x <= 0, 0, x), which differs from a maximum only in its gradient.
static void append_relu(Program *program, Op where) {
  Op test = defining_op(operand(where, 0));
  Value x = operand(where, 2);
  double bound, chosen;
  if (op_kind(test) != OP_COMPARE || !attr_is(test, "predicate", "le") ||
      !only_user(result(test, 0)).ptr || !same_value(operand(test, 0), x) ||
      !is_uniform_constant(operand(test, 1), &bound) ||
      !is_uniform_constant(operand(where, 1), &chosen) || bound != 0 || chosen != 0)
    return;
  if (append_step(program, extensible_convolution(program, x, where, 2), where, "max",
                  operand(where, 1)))
    mlirOperationDestroy(test);
}

// Only 16-bit convolutions lose a rounding here, and never that to a narrower type than their own.
static void absorb_cast(Program *program, Op cast) {
  Op call = extensible_convolution(program, operand(cast, 0), cast, 1);
  DType type = dtype_of(result(cast, 0));
  if (call.ptr && (type == SHARDC_F32 || type == dtype_of(operand(call, 0))))
    take_place_of(call, cast);
}

void extend_epilogue(Program *program, Op op) {
  OpKind kind = op_kind(op);
  if (kind == OP_WHERE)
    append_relu(program, op);
  if (kind == OP_CAST)
    absorb_cast(program, op);
  if (kind != OP_ADD && kind != OP_SUB && kind != OP_MUL && kind != OP_MAX && kind != OP_MIN)
    return;
  for (int side = 0; side < (kind == OP_SUB ? 1 : 2); side++)
    if (append_step(program, extensible_convolution(program, operand(op, side), op, 1), op,
                    op_short_name(op), operand(op, !side)))
      return;
}
