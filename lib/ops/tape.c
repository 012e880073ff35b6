#include "lib/ops/tape.h"

bool is_active(const Tape *tape, Value value) {
  return g_hash_table_contains(tape->active, value.ptr);
}

void activate(Tape *tape, Value value) {
  if (dtype_is_float(dtype_of(value)))
    g_hash_table_add(tape->active, (void *)value.ptr);
}

Value cotangent(const Tape *tape, Value value) {
  return mapped_value(tape->cotangents, value);
}

Value cotangent_or_zeros(Tape *tape, Value value) {
  Value found = cotangent(tape, value);
  return found.ptr ? found : build_full(&tape->b, shape_of(tape->b.program, value), 0);
}

void add_cotangent(Tape *tape, Value value, Value term) {
  if (term.ptr && is_active(tape, value))
    map_value(tape->cotangents, value, plus(&tape->b, cotangent(tape, value), term));
}

GArray *captured_values(const Tape *tape, Op parent, CaptureFilter *keeps) {
  GArray *captures = NEW_ARRAY(Value);
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL); // the inner blocks, and the captures
  FOR_EACH_NESTED_OP(op, parent) {
    g_hash_table_add(seen, parent_block(op).ptr);
    for (int i = 0; i < operand_count(op); i++) {
      Value value = operand(op, i);
      if (keeps(tape, value) && !g_hash_table_contains(seen, defining_block(value).ptr) &&
          g_hash_table_add(seen, (void *)value.ptr))
        g_array_append_val(captures, value);
    }
  }
  return captures;
}

bool uses_active(const Tape *tape, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_active(tape, operand(op, i)))
      return true;
  g_autoptr(GArray) captures = region_count(op) ? captured_values(tape, op, is_active) : NULL;
  return captures && captures->len;
}

void record_op(Tape *tape, Op op, GArray *path) {
  if (op_info(op)->gradient == gradient_none || !uses_active(tape, op))
    return;
  for (int i = 0; i < result_count(op); i++)
    activate(tape, result(op, i));
  g_array_append_val(path, op);
}

void replay_with(Tape *tape, MlirBlock block, GHashTable *copies, Value *yielded, GArray *path) {
  Op yield = mlirBlockGetTerminator(block);
  FOR_EACH_OP(op, block) {
    if (op.ptr != yield.ptr)
      record_op(tape, build_clone(&tape->b, op, copies), path);
  }
  for (int i = 0; i < operand_count(yield); i++) {
    Value copy = mapped_value(copies, operand(yield, i));
    yielded[i] = copy.ptr ? copy : operand(yield, i);
  }
}

void replay(Tape *tape, MlirBlock block, const Value *arguments, Value *yielded, GArray *path) {
  g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < argument_count(block); i++)
    map_value(copies, block_argument(block, i), arguments[i]);
  replay_with(tape, block, copies, yielded, path);
}

static bool pull_back_op(Tape *tape, Op op, const Value *dy) {
  if (!op_info(op)->gradient)
    return op_error(op, "lies between a gradient's inputs and its loss, and has no gradient");
  int count = operand_count(op);
  g_autofree bool *wanted = g_new(bool, count);
  g_autofree Value *dx = g_new0(Value, count);
  for (int i = 0; i < count; i++)
    wanted[i] = is_active(tape, operand(op, i));
  Pullback p = {&tape->b, op, dy, wanted, dx, tape};
  op_info(op)->gradient(&p);
  if (p.failed)
    return false;
  for (int i = 0; i < count; i++) {
    if (wanted[i] && dx[i].ptr && op_has(op, TRAIT_ELEMENTWISE))
      dx[i] = build_unbroadcast(&tape->b, dx[i], primal_shape(&p, i));
    add_cotangent(tape, operand(op, i), dx[i]);
  }
  return true;
}

bool pull_back(Tape *tape, const GArray *path) {
  for (guint i = path->len; i-- > 0;) {
    Op op = g_array_index(path, Op, i);
    g_autofree Value *dy = g_new(Value, result_count(op));
    bool reached = false;
    for (int j = 0; j < result_count(op); j++) {
      dy[j] = cotangent(tape, result(op, j));
      reached |= dy[j].ptr != NULL;
    }
    tape->b.location = op_location(op);
    if (reached && !pull_back_op(tape, op, dy))
      return false;
  }
  return true;
}

void gradient_of_expansion(Pullback *p) {
  Op start = defining_op(build_scalar(p->b, SHARDC_I1, 0));
  Value expanded;
  op_info(p->op)->expand(p->b, p->op, &expanded);
  g_autoptr(GArray) path = NEW_ARRAY(Op);
  for (Op op = start; op.ptr != p->b->before.ptr; op = op_next(op))
    record_op(p->tape, op, path);
  add_cotangent(p->tape, expanded, p->dy[0]);
  p->failed = !pull_back(p->tape, path);
}
