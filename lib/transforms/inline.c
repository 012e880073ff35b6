#include "lib/transforms/inline.h"

#include "lib/ir/function.h"
#include "lib/ops/build.h"

typedef struct {
  Op function;
  enum { UNSEEN, OPEN, MEASURED } state;
  int64_t ops; // after inlining
  int depth;   // of the calls below it
  int nesting; // of regions, after inlining
} Callee;

typedef struct {
  Program *program;
  GHashTable *callees; // by name
} Inliner;

static Callee *callee_of(const Inliner *inliner, Op call) {
  MlirStringRef name = mlirFlatSymbolRefAttrGetValue(attr(call, "callee"));
  g_autofree char *key = g_strndup(name.data, name.length);
  return g_hash_table_lookup(inliner->callees, key);
}

static int regions_around(const Callee *callee, Op op) {
  return op_depth(op) - op_depth(callee->function) - 1;
}

static bool measure(const Inliner *inliner, Callee *caller, int depth);

static bool measure_call(const Inliner *inliner, Callee *caller, Op call, int depth) {
  Callee *callee = callee_of(inliner, call);
  if (!callee || mlirBlockIsNull(op_block(callee->function, 0)))
    return op_error(call, "calls a function that has no body");
  if (callee->state == OPEN)
    return op_error(call, "calls @%s recursively, which cannot be inlined; use spmd.while",
                    function_name(callee->function));
  if (depth + callee->depth >= MAX_CALL_DEPTH)
    return op_error(call, "nests calls more than %d deep", MAX_CALL_DEPTH);
  if (!measure(inliner, callee, depth + 1))
    return false;
  int nesting = regions_around(caller, call) + callee->nesting;
  if (nesting > MAX_NESTING)
    return op_error(call, "nests regions more than %d deep when it is inlined", MAX_NESTING);
  caller->nesting = MAX(caller->nesting, nesting);
  caller->depth = MAX(caller->depth, callee->depth + 1);
  caller->ops += callee->ops;
  return caller->ops <= MAX_INLINED_OPS ||
         op_error(call, "makes more than %d ops when it is inlined", MAX_INLINED_OPS);
}

// Calls can multiply a program's size, so it is counted before anything is copied.
static bool measure(const Inliner *inliner, Callee *caller, int depth) {
  if (caller->state == MEASURED)
    return true;
  caller->state = OPEN;
  g_autoptr(GArray) ops = collect_ops(caller->function);
  caller->ops = ops->len;
  for (guint i = 0; i < ops->len; i++) {
    Op op = g_array_index(ops, Op, i);
    if (region_count(op))
      caller->nesting = MAX(caller->nesting, regions_around(caller, op) + 1);
    if (op_kind(op) == OP_CALL && !measure_call(inliner, caller, op, depth))
      return false;
  }
  caller->state = MEASURED;
  return true;
}

static Value constrained(Builder *b, Value value, Op function, Side side, int index) {
  return build_constraint(b, value, port_attr(function, side, index, "spmd.sharding"));
}

static void inline_within(const Inliner *inliner, Op root);

static void inline_call(const Inliner *inliner, Op call) {
  Op function = callee_of(inliner, call)->function;
  MlirBlock body = op_block(function, 0);
  Builder b = builder_before(inliner->program, call);
  g_autoptr(GHashTable) mapping = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < operand_count(call); i++)
    map_value(mapping, block_argument(body, i),
              constrained(&b, operand(call, i), function, SIDE_ARGUMENT, i));

  g_autoptr(GPtrArray) nested = g_ptr_array_new();
  Op end = function_return(function);
  FOR_EACH_OP(op, body) {
    if (op.ptr == end.ptr)
      break;
    Op copy = build_clone(&b, op, mapping);
    mlirOperationSetLocation(copy, mlirLocationCallSiteGet(op_location(op), b.location));
    if (op_kind(copy) == OP_CALL || region_count(copy))
      g_ptr_array_add(nested, copy.ptr);
  }

  g_autofree Value *results = g_new(Value, result_count(call));
  for (int i = 0; i < result_count(call); i++) {
    Value value = mapped_value(mapping, operand(end, i));
    results[i] = constrained(&b, value, function, SIDE_RESULT, i);
  }
  replace_op(call, results);
  for (guint i = 0; i < nested->len; i++)
    inline_within(inliner, (Op){nested->pdata[i]});
}

static void inline_within(const Inliner *inliner, Op root) {
  if (op_kind(root) == OP_CALL) {
    inline_call(inliner, root);
    return;
  }
  FOR_EACH_NESTED_OP(op, root) {
    if (op_kind(op) == OP_CALL)
      inline_call(inliner, op);
  }
}

bool inline_calls(Program *program) {
  g_autoptr(GHashTable) callees = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  Inliner inliner = {program, callees};
  FOR_EACH_FUNCTION(function, program) {
    Callee callee = {function};
    g_hash_table_insert(callees, (void *)function_name(function),
                        g_memdup2(&callee, sizeof callee));
  }
  FOR_EACH_ENTRY(function, program) {
    if (!measure(&inliner, g_hash_table_lookup(callees, function_name(function)), 0))
      return false;
  }
  FOR_EACH_ENTRY(function, program) {
    const Callee *callee = g_hash_table_lookup(callees, function_name(function));
    if (callee->depth)
      inline_within(&inliner, function);
  }
  FOR_EACH_FUNCTION(function, program) {
    if (!function_is_entry(function))
      mlirOperationDestroy(function);
  }
  return inline_manual_regions(program);
}
