// Rewrites the source so that an asynchronous collective is a plain one where it starts. Its end
// then does nothing. --spmd-overlap and XLA decide for themselves how long a collective may run.
//
// JAX 0.10 writes the collective inside a stablehlo.async_start. JAX 0.12 writes a custom call such
// as @all-gather-start, with the attributes in JSON.
#include "passes/import/importer.h"

#include <jansson.h>

static void inline_start(Op start) {
  MlirBlock body = region_count(start) == 1 ? op_block(start, 0) : (MlirBlock){NULL};
  if (!body.ptr || !mlirBlockGetFirstOperation(body).ptr)
    return;
  Op end = body_return(body);
  if (!g_str_equal(op_name(end), "stablehlo.return") || region_count(end) ||
      argument_count(body) != operand_count(start) || operand_count(end) != result_count(start))
    return;
  for (int i = 0; i < operand_count(start); i++)
    replace_uses(block_argument(body, i), operand(start, i));
  for (Op op; (op = mlirBlockGetFirstOperation(body)).ptr != end.ptr;)
    mlirOperationMoveBefore(op, start);
  for (int i = 0; i < result_count(start); i++)
    replace_uses(result(start, i), operand(end, i));
  if (!has_used_result(start))
    mlirOperationDestroy(start);
}

static MlirAttribute parsed_attr(Builder *b, const char *text) {
  return mlirAttributeParseGet(b->program->context, ref(text));
}

// Null unless `rows` is a list of equally long lists of integers.
static MlirAttribute matrix_attr(Builder *b, const json_t *rows) {
  size_t count = json_array_size(rows), width = json_array_size(json_array_get(rows, 0));
  g_autofree int64_t *ids = g_new(int64_t, count *width + 1);
  for (size_t i = 0; i < count * width; i++) {
    const json_t *row = json_array_get(rows, i / width), *id = json_array_get(row, i % width);
    if (json_array_size(row) != width || !json_is_integer(id))
      return NO_ATTR;
    ids[i] = json_integer_value(id);
  }
  Shape shape = {SHARDC_I64, 2, {(Size)count, (Size)width}};
  return rows ? mlirDenseElementsAttrInt64Get(shape_type(b->program, &shape),
                                              (intptr_t)(count * width), ids)
              : NO_ATTR;
}

static Attr integer_option(Builder *b, const char *name, const json_t *config, const char *key) {
  const json_t *value = json_object_get(config, key);
  return json_is_integer(value) ? number_attr(b, name, json_integer_value(value))
                                : (Attr){name, NO_ATTR};
}

// Such a function cannot hold the collective into which it is copied.
static bool is_one_plain_block(Op function) {
  MlirBlock body = op_block(function, 0);
  if (!body.ptr || mlirBlockGetNextInRegion(body).ptr || !function_return(function).ptr)
    return false;
  FOR_EACH_OP(op, body) {
    if (region_count(op) || attr_flag(op, "called_computations"))
      return false;
  }
  return true;
}

static void copy_reducer(Builder b, Op collective, Op function) {
  MlirBlock source = op_block(function, 0), body = enter_region(&b, collective, 0);
  g_autoptr(GHashTable) mapping = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < argument_count(source); i++) {
    Value argument = block_argument(source, i);
    map_value(mapping, argument, mlirBlockAddArgument(body, type_of(argument), b.location));
  }
  Op last = NO_OP;
  FOR_EACH_OP(op, source) {
    last = build_clone(&b, op, mapping);
  }
  g_autofree Value *returned = g_new(Value, operand_count(last) + 1);
  build_named(&b, "stablehlo.return", returned, copy_operands(last, returned), NULL, 0, NO_ATTRS,
              0);
  mlirOperationDestroy(last);
}

// The converter of the plain collective checks what the JSON holds.
static void replace_start_call(Importer *im, Op start, const char *collective) {
  MlirAttribute given = attr(start, "mhlo.frontend_attributes");
  const char *text =
      given.ptr && mlirAttributeIsADictionary(given)
          ? string_value(mlirDictionaryAttrGetElementByName(given, ref("async_collective_config")))
          : NULL;
  json_auto_t *config = text ? json_loads(text, 0, NULL) : NULL;
  g_autoptr(GPtrArray) reducers = g_ptr_array_new();
  add_callees(im, start, reducers);
  Op reducer = {reducers->len == 1 ? reducers->pdata[0] : NULL};
  if (!config || operand_count(start) != 1 || result_count(start) != 1 || region_count(start) ||
      (reducer.ptr && !is_one_plain_block(reducer)))
    return;
  Builder b = builder_before(im->b->program, start);
  bool has_channel = json_integer_value(json_object_get(config, "channel_id")) > 0;
  bool lists_devices = json_is_true(json_object_get(config, "use_global_device_ids"));
  g_autofree char *name = g_strdelimit(g_strconcat("stablehlo.", collective, NULL), "-", '_');
  Op plain = build_named(
      &b, name, VALUES(operand(start, 0)), (MlirType[]){type_of(result(start, 0))}, 1,
      ATTRS({"replica_groups", matrix_attr(&b, json_object_get(config, "replica_groups"))},
            {"source_target_pairs", matrix_attr(&b, json_object_get(config, "permutation"))},
            {"channel_handle",
             has_channel ? parsed_attr(&b, "#stablehlo.channel_handle<handle = 1, type = 1>")
                         : NO_ATTR},
            {"use_global_device_ids", flag_attr(b.program->context, lists_devices)},
            integer_option(&b, "all_gather_dim", config, "all_gather_dimension"),
            integer_option(&b, "scatter_dimension", config, "scatter_dimension"),
            integer_option(&b, "split_dimension", config, "split_dimension"),
            integer_option(&b, "concat_dimension", config, "concat_dimension")),
      reducer.ptr != NULL);
  if (reducer.ptr)
    copy_reducer(b, plain, reducer);
  replace_op(start, (Value[]){result(plain, 0)});
}

// The collective whose custom call has this target, if that ends in `suffix`; otherwise NULL.
static const char *collective_of(Op op, const char *suffix) {
  static const char *const names[] = {"all-gather", "all-reduce", "all-to-all",
                                      "collective-permute", "reduce-scatter"};
  const char *target = attr_string(op, "call_target_name");
  for (size_t i = 0; target && i < G_N_ELEMENTS(names); i++)
    if (g_str_has_prefix(target, names[i]) && g_str_equal(target + strlen(names[i]), suffix))
      return names[i];
  return NULL;
}

static bool is_start(Op op) {
  return g_str_equal(op_name(op), "stablehlo.async_start") || collective_of(op, "-start");
}

void make_collectives_synchronous(Importer *im) {
  g_autoptr(GArray) starts = NEW_ARRAY(Op);
  FOR_EACH_NESTED_OP(op, module_op(im->b->program)) {
    if (is_start(op))
      g_array_append_val(starts, op);
  }
  FOR_EACH_ITEM(Op, start, starts) {
    if (collective_of(*start, "-start"))
      replace_start_call(im, *start, collective_of(*start, "-start"));
    else
      inline_start(*start);
  }
}

const Converter asynchronous_converters[] = {
    {"stablehlo.async_done", forward_operand, 1, 1, 0, ANY_TYPE},
    {"stablehlo.custom_call @all-gather-done", forward_operand, 1, 1, 0, ANY_TYPE},
    {"stablehlo.custom_call @all-reduce-done", forward_operand, 1, 1, 0, ANY_TYPE},
    {"stablehlo.custom_call @all-to-all-done", forward_operand, 1, 1, 0, ANY_TYPE},
    {"stablehlo.custom_call @collective-permute-done", forward_operand, 1, 1, 0, ANY_TYPE},
    {"stablehlo.custom_call @reduce-scatter-done", forward_operand, 1, 1, 0, ANY_TYPE},
    {NULL},
};
