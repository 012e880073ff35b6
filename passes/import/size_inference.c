#include "passes/import/size_inference.h"

static bool is_variable(Value value) {
  MlirType type = type_of(value);
  return mlirTypeIsARankedTensor(type) && mlirShapedTypeGetRank(type) <= MAX_RANK &&
         (!mlirShapedTypeHasStaticShape(type) || mlirRankedTensorTypeGetEncoding(type).ptr);
}

static bool has_variable_tensor(Op op) {
  for (int i = 0; i < tensor_count(op); i++)
    if (is_variable(tensor_of(op, i)))
      return true;
  return false;
}

static SizeFacts declared_facts(SizeInference *sizes, Value value) {
  MlirType type = type_of(value);
  SizeFacts facts = {0};
  if (!mlirTypeIsARankedTensor(type) || mlirShapedTypeGetRank(type) > MAX_RANK)
    return facts;
  double count = 1;
  for (; facts.rank < mlirShapedTypeGetRank(type); facts.rank++) {
    int64_t size = mlirShapedTypeGetDimSize(type, facts.rank);
    facts.dims[facts.rank] = size < 0 ? NULL : expr_constant(&sizes->algebra, size);
    count *= size < 0 ? 0 : (double)size;
  }
  DType element;
  if (count <= MAX_KNOWN_ELEMENTS &&
      dtype_from_mlir(mlirShapedTypeGetElementType(type), &element) &&
      (element == SHARDC_I1 || element == SHARDC_I32 || element == SHARDC_I64 ||
       element == SHARDC_U32))
    facts.count = (int)count;
  return facts;
}

SizeFacts facts_of(SizeInference *sizes, Value source) {
  const SizeFacts *known = g_hash_table_lookup(sizes->facts, source.ptr);
  return known ? *known : declared_facts(sizes, source);
}

SizeExpr known_element(Importer *im, Value source, int index) {
  const SizeFacts *known = im->sizes ? g_hash_table_lookup(im->sizes->facts, source.ptr) : NULL;
  return known && index < known->count ? known->elements[index] : NULL;
}

// Gives `value` the facts, unless its type says more. Errors are reported at `op`.
static bool record(SizeInference *sizes, Op op, Value value, const SizeFacts *found) {
  SizeFacts facts = declared_facts(sizes, value);
  for (int d = 0; d < facts.rank; d++) {
    SizeExpr size = found->rank == facts.rank ? found->dims[d] : NULL;
    equate(sizes, facts.dims[d], size);
    facts.dims[d] = facts.dims[d] ? facts.dims[d] : size;
    if (!facts.dims[d])
      return op_error(op,
                      "has a size that shardc cannot derive from the sizes of the arguments, in "
                      "dimension %d",
                      d);
  }
  if (found->count == facts.count)
    memcpy(facts.elements, found->elements, sizeof facts.elements);
  if (is_variable(value))
    g_array_append_val(sizes->untyped, value);
  if (is_variable(value) || facts.count)
    g_hash_table_insert(sizes->facts, (void *)value.ptr, g_memdup2(&facts, sizeof facts));
  return true;
}

// Passes on what is known of operand `index`, with its elements only if they cannot differ.
static bool forward(SizeInference *sizes, Op op, int index, Value to, bool is_same) {
  SizeFacts facts =
      index < operand_count(op) ? facts_of(sizes, operand(op, index)) : (SizeFacts){0};
  facts.count = is_same ? facts.count : 0;
  return record(sizes, op, to, &facts);
}

static bool walk_block(Importer *im, MlirBlock block);

static bool walk_call(Importer *im, Op call, MlirBlock body) {
  for (int i = 0; i < argument_count(body); i++)
    if (!forward(im->sizes, call, i, block_argument(body, i), true))
      return false;
  if (!walk_block(im, body))
    return false;
  for (int i = 0; i < result_count(call); i++)
    if (!forward(im->sizes, body_return(body), i, result(call, i), true))
      return false;
  return true;
}

// JAX carries the sizes through each loop, unchanged.
static bool walk_loop(Importer *im, Op loop) {
  MlirBlock body = op_block(loop, 1);
  for (int i = 0; i < result_count(loop); i++) {
    bool is_same = !loop_changes(body, body_return(body), i);
    for (int region = 0; region < 2; region++) {
      MlirBlock block = op_block(loop, region);
      if (i < argument_count(block) &&
          !forward(im->sizes, loop, i, block_argument(block, i), is_same))
        return false;
    }
    if (!forward(im->sizes, loop, i, result(loop, i), is_same))
      return false;
  }
  return walk_block(im, op_block(loop, 0)) && walk_block(im, body);
}

static bool walk_branches(Importer *im, Op op) {
  for (int region = 0; region < region_count(op); region++)
    if (!walk_block(im, op_block(op, region)))
      return false;
  for (int i = 0; i < result_count(op); i++)
    if (!forward(im->sizes, body_return(op_block(op, 0)), i, result(op, i), false))
      return false;
  return true;
}

// Passes on what is known of `from`, with its sizes divided or multiplied by the counts of shards.
static bool cross_boundary(SizeInference *sizes, Op region, Value from, ExprKind kind,
                           const Ints *counts, Value to) {
  SizeFacts facts = facts_of(sizes, from);
  // JAX passes its sizes in as scalars. A part of a pending sum is another number than the sum.
  if (kind == EXPR_MUL || strstr(opaque_text(attr(region, "in_shardings")), "unreduced"))
    facts.count = 0;
  for (int d = 0; d < MIN(facts.rank, counts->count); d++)
    if (counts->at[d] > 1) {
      facts.dims[d] = expr_with(&sizes->algebra, kind, facts.dims[d], counts->at[d]);
      facts.count = 0;
    }
  return record(sizes, region, to, &facts);
}

static bool walk_manual_region(Importer *im, Op op) {
  MlirBlock body = op_block(op, 0);
  Op end = body_return(body);
  if (argument_count(body) != operand_count(op) || operand_count(end) != result_count(op))
    return true; // the converter reports it
  ManualScope enclosing = im->manual;
  AxisList axes;
  g_autofree Ints *in = g_new(Ints, tensor_count(op));
  Ints *out = in + operand_count(op);
  bool ok = enter_manual_scope(im, op, &axes) &&
            count_manual_shards(im, op, SIDE_ARGUMENT, &axes, in) &&
            count_manual_shards(im, op, SIDE_RESULT, &axes, out);
  for (int i = 0; ok && i < operand_count(op); i++)
    ok = cross_boundary(im->sizes, op, operand(op, i), EXPR_DIV, &in[i], block_argument(body, i));
  ok = ok && walk_block(im, body);
  for (int i = 0; ok && i < result_count(op); i++)
    ok = cross_boundary(im->sizes, op, operand(end, i), EXPR_MUL, &out[i], result(op, i));
  im->manual = enclosing;
  return ok;
}

static bool walk_op(Importer *im, Op op) {
  SizeInference *sizes = im->sizes;
  const Converter *converter = converter_of(im, op);
  const char *name = mlirIdentifierStr(source_name(op)).data;
  if (converter && converter->kind == OP_CALL) {
    Op copy = mlirOperationClone(callee_of(im, op));
    g_hash_table_insert(sizes->callees, op.ptr, copy.ptr);
    return walk_call(im, op, op_block(copy, 0));
  }
  if (g_str_equal(name, "sdy.named_computation") && region_count(op) == 1)
    return walk_call(im, op, op_block(op, 0));
  if (g_str_equal(name, "sdy.manual_computation") && region_count(op) == 1 && tensor_count(op))
    return walk_manual_region(im, op);
  if (g_str_equal(name, "stablehlo.while") && region_count(op) == 2)
    return walk_loop(im, op);
  if ((g_str_equal(name, "stablehlo.case") || g_str_equal(name, "stablehlo.if")) &&
      region_count(op))
    return walk_branches(im, op);
  if (g_str_equal(name, "stablehlo.custom_call @shape_assertion") && operand_count(op))
    assume(sizes, known_element(im, operand(op, 0), 0));

  g_autofree SizeFacts *results = g_new0(SizeFacts, result_count(op) + 1);
  for (int i = 0; i < result_count(op); i++)
    results[i] = declared_facts(sizes, result(op, i));
  if (has_variable_tensor(op) && !infer_dims(im, op, results))
    return false;
  if (results[0].count)
    infer_elements(sizes, op, &results[0]);
  for (int i = 0; i < result_count(op); i++)
    if (!record(sizes, op, result(op, i), &results[i]))
      return false;
  return true;
}

// False after reporting an error, and also once the walk is outdated.
static bool walk_block(Importer *im, MlirBlock block) {
  for (Op op = mlirBlockGetFirstOperation(block); op_next(op).ptr; op = op_next(op))
    if (!walk_op(im, op) || im->sizes->is_outdated)
      return false;
  return true;
}

static bool walk_entries(Importer *im) {
  SizeInference *sizes = im->sizes;
  g_hash_table_remove_all(sizes->algebra.findings);
  g_hash_table_remove_all(sizes->facts);
  g_hash_table_remove_all(sizes->callees);
  g_array_set_size(sizes->untyped, 0);
  sizes->is_outdated = false;
  FOR_EACH_ENTRY(function, im->b->program) {
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++) {
      Value argument = port_value(function, SIDE_ARGUMENT, i);
      SizeFacts facts = declared_facts(sizes, argument);
      if (!read_argument_sizes(sizes, function, i, &facts) ||
          !record(sizes, function, argument, &facts))
        return false;
    }
    if (!walk_block(im, op_block(function, 0)))
      return false;
  }
  bound_bare_sizes(sizes);
  return !sizes->is_outdated;
}

static bool set_type(Importer *im, Value value) {
  SizeInference *sizes = im->sizes;
  SizeFacts facts = facts_of(sizes, value);
  MlirLocation location = mlirValueGetLocation(value);
  MlirType element = mlirShapedTypeGetElementType(type_of(value));
  Shape shape = {.rank = facts.rank};
  if (!dtype_from_mlir(element, &shape.type)) {
    g_autoptr(GString) text = g_string_new("");
    mlirTypePrint(element, append_to_string, text);
    return error_at(location, "a tensor of %s cannot have a variable size", text->str);
  }
  for (int d = 0; d < facts.rank; d++)
    if (!expr_to_size(&sizes->algebra, facts.dims[d], location, &shape.dims[d]))
      return false;
  if (shape_max_elements(sizes->algebra.program, shape) > (double)MAX_ELEMENTS)
    return error_at(location, "a tensor has too many elements at the largest sizes");
  mlirValueSetType(value, shape_type(sizes->algebra.program, &shape));
  g_hash_table_add(im->types, (void *)type_of(value).ptr);
  return true;
}

static bool has_variable_types(Program *program) {
  FOR_EACH_ENTRY(function, program) {
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
      if (is_variable(port_value(function, SIDE_ARGUMENT, i)))
        return true;
    FOR_EACH_OP(op, op_block(function, 0)) {
      if (result_count(op) && is_variable(result(op, 0)))
        return true;
    }
  }
  return false;
}

static void destroy_copy(void *function) {
  mlirOperationDestroy((Op){function});
}

static GHashTable *new_owning_table(void) {
  return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

bool infer_sizes(Importer *im) {
  Program *program = im->b->program;
  if (!has_variable_types(program))
    return true;
  SizeInference *sizes = im->sizes = g_new(SizeInference, 1);
  SizeAlgebra algebra = {program, .findings = new_owning_table(), .sizes = new_owning_table()};
  *sizes = (SizeInference){algebra, new_owning_table(),
                           g_hash_table_new_full(NULL, NULL, NULL, destroy_copy), NEW_ARRAY(Value)};
  if (!read_size_bounds(sizes))
    return false;
  while (!walk_entries(im))
    if (!sizes->is_outdated)
      return false;
  FOR_EACH_ENTRY(function, program) {
    if (!check_sizes_are_bounded(sizes, function))
      return false;
  }
  FOR_EACH_ITEM(Value, value, sizes->untyped) {
    if (!set_type(im, *value))
      return false;
  }
  return true;
}

void size_inference_destroy(SizeInference *sizes) {
  if (!sizes)
    return;
  g_hash_table_unref(sizes->algebra.sizes);
  g_hash_table_unref(sizes->algebra.findings);
  g_hash_table_unref(sizes->facts);
  g_hash_table_unref(sizes->callees);
  g_array_unref(sizes->untyped);
  g_free(sizes);
}
