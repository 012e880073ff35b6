#include "lib/transforms/differentiate.h"

#include "lib/gradients/formulas.h"
#include "lib/ir/regions.h"
#include "lib/ops/build.h"
#include "lib/transforms/inline.h"

enum { MAX_UNROLLED_OPS = 1 << 18 };

// The backward computation of one block.
typedef struct {
  Builder b;
  GHashTable *active;     // the floating-point values that depend on an input
  GHashTable *cotangents; // of the active values that the loss depends on
  int64_t *unrolled_ops;
} Tape;

static bool is_active(const Tape *tape, Value value) {
  return g_hash_table_contains(tape->active, value.ptr);
}

static void activate(Tape *tape, Value value) {
  if (dtype_is_float(dtype_of(value)))
    g_hash_table_add(tape->active, (void *)value.ptr);
}

static Value cotangent(const Tape *tape, Value value) {
  return (Value){g_hash_table_lookup(tape->cotangents, value.ptr)};
}

static Value cotangent_or_zeros(Tape *tape, Value value) {
  Value found = cotangent(tape, value);
  return found.ptr ? found : build_full(&tape->b, shape_of(tape->b.program, value), 0);
}

static void accumulate(Tape *tape, Value value, Value term) {
  if (term.ptr && is_active(tape, value))
    g_hash_table_insert(tape->cotangents, (void *)value.ptr,
                        (void *)plus(&tape->b, cotangent(tape, value), term).ptr);
}

// The active values from outside that an op's regions use, each once.
static GArray *active_captures(const Tape *tape, Op parent) {
  GArray *captures = g_array_new(false, false, sizeof(Value));
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) ops = collect_ops(parent);
  for (guint i = 0; i < ops->len; i++) {
    Op op = g_array_index(ops, Op, i);
    for (int j = 0; j < operand_count(op); j++) {
      Value value = operand(op, j);
      if (is_active(tape, value) && g_hash_table_add(seen, (void *)value.ptr))
        g_array_append_val(captures, value);
    }
  }
  return captures;
}

static bool uses_active(const Tape *tape, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_active(tape, operand(op, i)))
      return true;
  g_autoptr(GArray) captures = region_count(op) ? active_captures(tape, op) : NULL;
  return captures && captures->len;
}

// Appends `op` to the path if an input reaches its results.
static void trace(Tape *tape, Op op, GArray *path) {
  if (op_info(op)->gradient == gradient_none || !uses_active(tape, op))
    return;
  for (int i = 0; i < result_count(op); i++)
    activate(tape, result(op, i));
  g_array_append_val(path, op);
}

static bool loop_error(Op loop) {
  return op_error(loop,
                  "lies between a gradient's inputs and its loss, which needs a fixed number "
                  "of rounds, with at most %d ops in all; or pass its results through "
                  "spmd.stop_gradient",
                  MAX_UNROLLED_OPS);
}

static bool pull_back(Tape *tape, const GArray *path);

// Computes a region's block again, and stores the values that it yields. `copies` maps values that
// the block uses to those that take their place.
static void replay_with(Tape *tape, MlirBlock block, GHashTable *copies, Value *yielded,
                        GArray *path) {
  Op yield = mlirBlockGetTerminator(block);
  FOR_EACH_OP(op, block) {
    if (op.ptr != yield.ptr)
      trace(tape, build_clone(&tape->b, op, copies), path);
  }
  for (int i = 0; i < operand_count(yield); i++) {
    Value copy = {g_hash_table_lookup(copies, operand(yield, i).ptr)};
    yielded[i] = copy.ptr ? copy : operand(yield, i);
  }
}

static void replay(Tape *tape, MlirBlock block, const Value *arguments, Value *yielded,
                   GArray *path) {
  g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < argument_count(block); i++)
    g_hash_table_insert(copies, (void *)mlirBlockGetArgument(block, i).ptr,
                        (void *)arguments[i].ptr);
  replay_with(tape, block, copies, yielded, path);
}

// The backward pass needs every round's values, so the loop is computed again, unrolled.
static bool pull_back_loop(Tape *tape, Op loop, const Value *dy) {
  int64_t rounds = trip_count(NULL, loop);
  g_autoptr(GArray) ops = collect_ops(loop);
  if (rounds < 0 || rounds > (MAX_UNROLLED_OPS - *tape->unrolled_ops) / ops->len)
    return loop_error(loop);
  *tape->unrolled_ops += rounds * ops->len;
  g_autoptr(GArray) path = g_array_new(false, false, sizeof(Op));
  g_autofree Value *carried = g_new(Value, operand_count(loop));
  for (int i = 0; i < operand_count(loop); i++)
    carried[i] = operand(loop, i);
  while (rounds-- > 0)
    replay(tape, op_block(loop, 1), carried, carried, path);
  for (int i = 0; i < result_count(loop); i++)
    accumulate(tape, carried[i], dy[i]);
  return pull_back(tape, path);
}

// Fills `block` with a branch of a case again, and with its gradients with respect to `captures`.
static bool pull_back_branch(const Tape *outer, MlirBlock branch, const Value *dy,
                             const GArray *captures, MlirBlock block) {
  g_autoptr(GHashTable) cotangents = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) path = g_array_new(false, false, sizeof(Op));
  Tape tape = *outer;
  tape.b = (Builder){outer->b.program, block, NO_OP, outer->b.location};
  tape.cotangents = cotangents;
  int count = operand_count(mlirBlockGetTerminator(branch));
  g_autofree Value *yielded = g_new(Value, count);
  replay(&tape, branch, NULL, yielded, path);
  for (int i = 0; i < count; i++)
    accumulate(&tape, yielded[i], dy[i]);
  if (!pull_back(&tape, path))
    return false;
  g_autofree Value *gradients = g_new(Value, captures->len);
  for (guint i = 0; i < captures->len; i++)
    gradients[i] = cotangent_or_zeros(&tape, g_array_index(captures, Value, i));
  build_op(&tape.b, OP_YIELD, gradients, (int)captures->len, NULL, 0, NO_ATTRS);
  return true;
}

static bool pull_back_case(Tape *tape, Op op, const Value *dy) {
  g_autoptr(GArray) captures = active_captures(tape, op);
  g_autofree MlirType *types = g_new(MlirType, captures->len);
  for (guint i = 0; i < captures->len; i++)
    types[i] = mlirValueGetType(g_array_index(captures, Value, i));
  Op backward = build_named(&tape->b, op_name(op), VALUES(operand(op, 0)), types,
                            (int)captures->len, NO_ATTRS, region_count(op));
  for (int i = 0; i < region_count(op); i++) {
    MlirBlock block = mlirBlockCreate(0, NULL, NULL);
    mlirRegionAppendOwnedBlock(mlirOperationGetRegion(backward, i), block);
    if (!pull_back_branch(tape, op_block(op, i), dy, captures, block))
      return false;
  }
  for (guint i = 0; i < captures->len; i++)
    accumulate(tape, g_array_index(captures, Value, i), result(backward, (int)i));
  return true;
}

static bool pull_back_custom(Tape *tape, Op op, const Value *dy) {
  accumulate(tape, operand(op, 0), dy[0]);
  if (is_active(tape, operand(op, 1))) {
    g_autoptr(GArray) unused_path = g_array_new(false, false, sizeof(Op));
    Value dx = NO_VALUE;
    replay(tape, op_block(op, 0), dy, &dx, unused_path);
    accumulate(tape, operand(op, 1), dx);
  }
  return true;
}

// Whether a value is made from no input, as constants and their broadcasts are.
static bool is_literal(Value value) {
  Op op = defining_op(value);
  if (op.ptr && op_kind(op) == OP_BROADCAST)
    return is_literal(operand(op, 0));
  return op.ptr && !operand_count(op) && !region_count(op);
}

// The values from outside that a checkpoint's body uses, each once. Literals are left out, so that
// folds still see them.
static GArray *checkpoint_inputs(Op checkpoint) {
  GArray *inputs = g_array_new(false, false, sizeof(Value));
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
  g_autoptr(GHashTable) inner_blocks = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) ops = collect_ops(checkpoint);
  for (guint i = 0; i < ops->len; i++) {
    Op op = g_array_index(ops, Op, i);
    g_hash_table_add(inner_blocks, mlirOperationGetBlock(op).ptr);
    for (int j = 0; j < operand_count(op); j++) {
      Value value = operand(op, j);
      if (!g_hash_table_contains(inner_blocks, defining_block(value).ptr) && !is_literal(value) &&
          g_hash_table_add(seen, (void *)value.ptr))
        g_array_append_val(inputs, value);
    }
  }
  return inputs;
}

// Computes the body again, from inputs that pass through one barrier with the results' cotangents:
//
//   x', w', dy' = barrier(x, w, dy);  y' = body(x', w');  dx, dw = pull back dy' through y'
//
// The new operands keep the copy from being merged with the first computation, and `dy` keeps it
// from running before the backward pass has come this far.
static bool pull_back_checkpoint(Tape *tape, Op op, const Value *dy) {
  g_autoptr(GArray) operands = checkpoint_inputs(op);
  int input_count = (int)operands->len;
  for (int i = 0; i < result_count(op); i++)
    if (dy[i].ptr)
      g_array_append_val(operands, dy[i]);
  g_autofree MlirType *types = g_new(MlirType, operands->len);
  for (guint i = 0; i < operands->len; i++)
    types[i] = mlirValueGetType(g_array_index(operands, Value, i));
  Op barrier = build_named(&tape->b, kind_name(OP_BARRIER), (const Value *)operands->data,
                           (int)operands->len, types, (int)operands->len, NO_ATTRS, 0);

  g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < input_count; i++) {
    g_hash_table_insert(copies, (void *)operand(barrier, i).ptr, (void *)result(barrier, i).ptr);
    if (is_active(tape, operand(barrier, i)))
      activate(tape, result(barrier, i));
  }
  g_autoptr(GArray) path = g_array_new(false, false, sizeof(Op));
  g_array_append_val(path, barrier);
  g_autofree Value *yielded = g_new(Value, result_count(op));
  replay_with(tape, op_block(op, 0), copies, yielded, path);
  for (int i = 0, next = input_count; i < result_count(op); i++)
    if (dy[i].ptr)
      accumulate(tape, yielded[i], result(barrier, next++));
  return pull_back(tape, path);
}

static bool pull_back_op(Tape *tape, Op op, const Value *dy) {
  if (op_kind(op) == OP_CHECKPOINT)
    return pull_back_checkpoint(tape, op, dy);
  if (op_kind(op) == OP_CASE)
    return pull_back_case(tape, op, dy);
  if (op_kind(op) == OP_WHILE)
    return pull_back_loop(tape, op, dy);
  if (op_kind(op) == OP_CUSTOM_GRADIENT)
    return pull_back_custom(tape, op, dy);
  if (!op_info(op)->gradient)
    return op_error(op, "lies between a gradient's inputs and its loss, and has no gradient");
  int count = operand_count(op);
  g_autofree bool *wanted = g_new(bool, count);
  g_autofree Value *dx = g_new0(Value, count);
  for (int i = 0; i < count; i++)
    wanted[i] = is_active(tape, operand(op, i));
  Pullback p = {&tape->b, op, dy, wanted, dx};
  if (!op_info(op)->gradient(&p))
    return false;
  for (int i = 0; i < count; i++) {
    if (wanted[i] && dx[i].ptr && op_has(op, TRAIT_ELEMENTWISE))
      dx[i] = build_unbroadcast(&tape->b, dx[i], operand_shape(&p, i));
    accumulate(tape, operand(op, i), dx[i]);
  }
  return true;
}

static bool pull_back(Tape *tape, const GArray *path) {
  for (guint i = path->len; i-- > 0;) {
    Op op = g_array_index(path, Op, i);
    g_autofree Value *dy = g_new(Value, result_count(op));
    bool reached = false;
    for (int j = 0; j < result_count(op); j++) {
      dy[j] = cotangent(tape, result(op, j));
      reached |= dy[j].ptr != NULL;
    }
    tape->b.location = mlirOperationGetLocation(op);
    if (reached && !pull_back_op(tape, op, dy))
      return false;
  }
  return true;
}

// Traces the ops that come before `last`, in the blocks around it too. A value that an enclosing
// loop carries may depend on an input from outside that loop; those values go to `carried`.
static void trace_before(Tape *tape, Op request, Op last, GArray *path, GArray *carried) {
  MlirBlock block = mlirOperationGetBlock(last);
  Op parent = mlirOperationGetParentOperation(last);
  if (op_kind(parent) != OP_FUNC) {
    trace_before(tape, request, parent, path, carried);
    bool exposed = uses_active(tape, parent);
    for (int i = 0; exposed && i < argument_count(block); i++) {
      Value value = mlirBlockGetArgument(block, i);
      g_array_append_val(carried, value);
      activate(tape, value);
    }
  }
  for (int i = 1; i < operand_count(request); i++)
    if (mlirBlockEqual(defining_block(operand(request, i)), block))
      activate(tape, operand(request, i));
  for (Op op = mlirBlockGetFirstOperation(block); op.ptr != last.ptr; op = op_next(op))
    trace(tape, op, path);
}

static bool differentiate(Program *program, Op request) {
  g_autoptr(GHashTable) active = g_hash_table_new(NULL, NULL);
  g_autoptr(GHashTable) cotangents = g_hash_table_new(NULL, NULL);
  g_autoptr(GArray) path = g_array_new(false, false, sizeof(Op));
  g_autoptr(GArray) carried = g_array_new(false, false, sizeof(Value));
  Tape tape = {builder_before(program, request), active, cotangents, &(int64_t){0}};
  trace_before(&tape, request, request, path, carried);

  Value loss = operand(request, 0);
  accumulate(&tape, loss, build_full(&tape.b, shape_of(program, loss), 1));
  if (!pull_back(&tape, path))
    return false;
  for (guint i = 0; i < carried->len; i++) {
    Value value = g_array_index(carried, Value, i);
    if (cotangent(&tape, value).ptr)
      return op_error(request, "stands in a loop, and its loss depends on an input through the "
                               "earlier rounds");
  }

  tape.b.location = mlirOperationGetLocation(request);
  MlirAttribute shardings = attr(request, "sharding");
  g_autofree Value *gradients = g_new(Value, result_count(request));
  for (int i = 0; i < result_count(request); i++) {
    gradients[i] = cotangent_or_zeros(&tape, operand(request, i + 1));
    if (!mlirAttributeIsNull(shardings))
      gradients[i] = build_constraint(&tape.b, gradients[i], mlirArrayAttrGetElement(shardings, i));
  }
  replace_op(request, gradients);
  return true;
}

// Inlining can make one value of an input and something else: a callee's two arguments, say. A copy
// keeps the input's own uses apart.
static void isolate_inputs(Program *program, Op request) {
  for (int i = 1; i < operand_count(request); i++) {
    Value input = operand(request, i);
    Op producer = defining_op(input);
    if (producer.ptr && op_kind(producer) != OP_CALL)
      continue;
    Op next = producer.ptr ? op_next(producer) : mlirBlockGetFirstOperation(defining_block(input));
    Builder b = builder_before(program, next);
    Value copy = build(&b, OP_RESHAPE, VALUES(input), shape_of(program, input), NO_ATTRS);
    mlirValueReplaceAllUsesOfWith(input, copy);
    mlirOperationSetOperand(defining_op(copy), 0, input);
  }
}

static bool is_function_argument(Value value) {
  return !defining_op(value).ptr &&
         op_kind(mlirBlockGetParentOperation(defining_block(value))) == OP_FUNC;
}

bool has_inner_gradient_input(Program *program) {
  g_autoptr(GArray) requests = ops_of_kind(program, OP_GRADIENT);
  for (guint i = 0; i < requests->len; i++) {
    Op request = g_array_index(requests, Op, i);
    for (int j = 1; j < operand_count(request); j++)
      if (!is_function_argument(operand(request, j)))
        return true;
  }
  // Inlining makes inner values of a callee's arguments.
  g_autoptr(GArray) calls = requests->len ? ops_of_kind(program, OP_CALL) : NULL;
  return calls && calls->len;
}

bool differentiate_program(Program *program) {
  g_autoptr(GArray) written = ops_of_kind(program, OP_GRADIENT);
  if (!written->len)
    return true;
  g_autoptr(GArray) calls = ops_of_kind(program, OP_CALL);
  for (guint i = 0; calls->len && i < written->len; i++)
    isolate_inputs(program, g_array_index(written, Op, i));
  if (!inline_calls(program))
    return false;
  g_autoptr(GArray) requests = ops_of_kind(program, OP_GRADIENT);
  for (guint i = 0; i < requests->len; i++)
    if (!differentiate(program, g_array_index(requests, Op, i)))
      return false;
  FOR_EACH_FUNCTION(function, program) {
    erase_unused_ops(op_block(function, 0));
  }
  return true;
}
