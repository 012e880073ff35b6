// Looks over the source before anything is built, so that one run names every unsupported op and
// calls that would never finish inlining are refused at once.
#include "lib/transforms/inline.h"
#include "passes/import/size_inference.h"

#include <string.h>

// The size of a function or region once its calls are inlined.
typedef struct {
  int64_t ops;
  int nesting;
  bool finished;
} InlinedSize;

typedef struct {
  Importer *im;
  GHashTable *sizes;    // by function
  GHashTable *reported; // names of unsupported ops
} Survey;

Op callee_of(Importer *im, Op call) {
  Op copy = {im->sizes ? g_hash_table_lookup(im->sizes->callees, call.ptr) : NULL};
  if (copy.ptr)
    return copy;
  MlirAttribute name = attr(call, op_kind(call) == OP_CALL ? "callee" : "decomposition");
  if (!name.ptr || !mlirAttributeIsAFlatSymbolRef(name))
    return NO_OP;
  return (Op){g_hash_table_lookup(im->functions, mlirFlatSymbolRefAttrGetValue(name).data)};
}

static void report_unsupported(Survey *s, Op op, const char *reason) {
  const char *name = mlirIdentifierStr(source_name(op)).data;
  if (g_hash_table_add(s->reported, (void *)name))
    error_at(op_location(op), "%s is not supported: %s", name, reason);
}

static bool too_deep(Op op) {
  return op_error(op, "is nested in more than %d calls and regions", MAX_CALL_DEPTH);
}

static bool survey_regions(Survey *s, Op op, int depth, InlinedSize *size);

static bool survey_function(Survey *s, Op function, Op user, int depth, InlinedSize *size) {
  InlinedSize *known = g_hash_table_lookup(s->sizes, function.ptr);
  if (!known) {
    known = g_new0(InlinedSize, 1);
    g_hash_table_insert(s->sizes, function.ptr, known);
    note_meshes(s->im, function);
    if (!survey_regions(s, function, depth, known))
      return false;
    known->finished = true;
  }
  if (!known->finished)
    return op_error(user, "calls @%s recursively", function_name(function));
  *size = *known;
  return depth + known->nesting <= MAX_CALL_DEPTH || too_deep(user);
}

static bool survey_custom(Survey *s, Op op, int depth, InlinedSize *size) {
  const char *refusal = why_not_custom(op);
  if (refusal) {
    report_unsupported(s, op, refusal);
    return true;
  }
  g_autoptr(GPtrArray) callees = g_ptr_array_new();
  add_callees(s->im, op, callees);
  for (guint i = 0; i < callees->len; i++)
    if (!survey_function(s, (Op){callees->pdata[i]}, op, depth, size))
      return false;
  return survey_regions(s, op, depth, size);
}

static bool survey_op(Survey *s, Op op, int depth, InlinedSize *size) {
  const Converter *converter = converter_of(s->im, op);
  note_meshes(s->im, op);
  if (!converter)
    return survey_custom(s, op, depth, size);
  if (converter->kind != OP_CALL)
    return survey_regions(s, op, depth, size);
  Op callee = callee_of(s->im, op);
  return callee.ptr ? survey_function(s, callee, op, depth, size)
                    : op_error(op, "names no function of this module");
}

static bool survey_regions(Survey *s, Op op, int depth, InlinedSize *size) {
  if (depth > MAX_CALL_DEPTH)
    return too_deep(op);
  const char *terminator =
      g_str_has_prefix(op_name(op), "sdy.") ? "sdy.return"
      : op_kind(op) == OP_FUNC && op_block(op, 0).ptr && function_return(op).ptr
          ? "func.return"
          : "stablehlo.return";
  for (int r = 0; r < region_count(op); r++) {
    MlirBlock block = op_block(op, r);
    if (!block.ptr || mlirBlockGetNextInRegion(block).ptr || !mlirBlockGetFirstOperation(block).ptr)
      return op_error(op, "needs a body of one block");
    Op inner = mlirBlockGetFirstOperation(block);
    for (; op_next(inner).ptr; inner = op_next(inner)) {
      InlinedSize nested = {0};
      if (!survey_op(s, inner, depth + 1, &nested))
        return false;
      size->ops += 1 + nested.ops;
      size->nesting = MAX(size->nesting, 1 + nested.nesting);
      if (size->ops > MAX_INLINED_OPS)
        return op_error(op, "has more than %d ops once its calls are inlined", MAX_INLINED_OPS);
    }
    if (strcmp(op_name(inner), terminator) != 0)
      return op_error(op, "needs a body that ends in %s", terminator);
  }
  return true;
}

void choose_entries(Importer *im) {
  Program *program = im->b->program;
  FOR_EACH_ENTRY(function, program) {
    return;
  }
  g_autoptr(GPtrArray) callees = g_ptr_array_new();
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    add_callees(im, op, callees);
  }
  FOR_EACH_FUNCTION(function, program) {
    if (op_block(function, 0).ptr && !g_ptr_array_find(callees, function.ptr, NULL))
      set_attr(function, "sym_visibility", string_attr(program->context, "public"));
  }
}

bool survey(Importer *im) {
  g_autoptr(GHashTable) sizes = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  g_autoptr(GHashTable) reported = g_hash_table_new(NULL, NULL);
  Survey s = {im, sizes, reported};
  FOR_EACH_OP(op, mlirModuleGetBody(im->b->program->module)) {
    InlinedSize size;
    if (op_kind(op) != OP_FUNC) {
      if (strcmp(op_name(op), "sdy.mesh") != 0)
        report_unsupported(&s, op, "it stands outside a function");
    } else if (function_is_entry(op) && !survey_function(&s, op, op, 0, &size)) {
      return false;
    }
  }
  return g_hash_table_size(reported) == 0;
}
