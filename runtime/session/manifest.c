// Decodes a manifest. Whatever it says, the result is safe to index and to compute sizes with.
#include "runtime/geometry/util.h"
#include "runtime/ops/op.h"
#include "runtime/session/loader.h"

#include <stddef.h>
#include <string.h>

static const int64_t MAX_BYTES = INT64_C(1) << 47; // of any tensor or arena

#define UNPACK(json, ...)                                                                          \
  do {                                                                                             \
    json_error_t error;                                                                            \
    if (json_unpack_ex(json, &error, 0, __VA_ARGS__))                                              \
      return status_error("%s", error.text);                                                       \
  } while (0)

typedef struct {
  ShardcLibrary *library;
  Function *function;
  ShardcFunctionInfo *info; // of `function`
  Tensor *outputs;          // where each of its outputs, as the manifest counts them, lies
  int output_count;
} Decoder;

typedef ShardcStatus ItemDecoder(Decoder *decoder, json_t *json, void *item);

// Decodes the list at `key`, which may be absent, into a new array.
static ShardcStatus decode_list(Decoder *decoder, json_t *object, const char *key,
                                ItemDecoder *decode, size_t item_bytes, void *array, int *count) {
  json_t *list = json_object_get(object, key);
  REQUIRE(!list || json_is_array(list), "%s is not a list", key);
  *count = (int)json_array_size(list);
  char *items =
      heap_allocate(&decoder->library->heap, *count * (int64_t)item_bytes, _Alignof(max_align_t));
  if (!items)
    return status_no_memory();
  memcpy(array, &items, sizeof items);
  for (int i = 0; i < *count; i++)
    TRY(status_within(decode(decoder, json_array_get(list, i), items + i * item_bytes), "%s[%d]",
                      key, i));
  return NULL;
}

#define DECODE_LIST(object, key, decode, array, count)                                             \
  TRY(decode_list(decoder, object, key, decode, sizeof *(array), (void *)&(array), &(count)))

static ShardcStatus decode_index(const json_t *json, int count, const char *what, int *index) {
  json_int_t value = json_is_integer(json) ? json_integer_value(json) : -1;
  REQUIRE(value >= 0 && value < count, "there is no such %s", what);
  *index = (int)value;
  return NULL;
}

// ---- Geometry

static ShardcStatus decode_mesh_axis(Decoder *decoder, json_t *json, void *item) {
  ShardcAxisInfo *axis = item;
  int32_t *ranks = &decoder->library->info.ranks;
  json_int_t size;
  UNPACK(json, "{ss sI}", "name", &axis->name, "size", &size);
  REQUIRE(size >= 1 && size <= MAX_MESH_RANKS / *ranks, "a mesh has 1 to %d ranks", MAX_MESH_RANKS);
  axis->size = size;
  *ranks *= (int)size;
  return NULL;
}

// The formula of size `symbol`, which reads only earlier ones.
static ShardcStatus decode_formula(json_t *json, int symbol, SizeFormula *formula) {
  json_t *factors;
  json_int_t offset, divisor;
  UNPACK(json, "{so sI sI}", "factors", &factors, "offset", &offset, "divisor", &divisor);
  REQUIRE(offset >= -INT32_MAX && offset <= INT32_MAX && divisor >= 1, "its formula is invalid");
  *formula = (SizeFormula){.offset = offset, .divisor = divisor};
  for (int i = 0; i < symbol; i++) {
    int64_t factor = formula->factors[i] = json_integer_value(json_array_get(factors, i));
    REQUIRE(factor >= -MAX_FORMULA_CONSTANT && factor <= MAX_FORMULA_CONSTANT,
            "its formula is invalid");
  }
  return NULL;
}

static ShardcStatus decode_size(Decoder *decoder, json_t *json, void *item) {
  ShardcLibrary *library = decoder->library;
  ShardcSizeInfo *size = item;
  json_int_t min, max, root;
  json_t *formula = NULL;
  UNPACK(json, "{ss sI sI sI s?o}", "name", &size->name, "min", &min, "max", &max, "root", &root,
         "formula", &formula);
  REQUIRE(library->info.size_count <= MAX_SYMBOLS, "there are more than %d sizes", MAX_SYMBOLS);
  REQUIRE(min >= 0 && min <= max && max <= INT32_MAX, "its bounds are invalid");
  REQUIRE(root >= 0 && root < library->info.size_count, "there is no such root");
  *size = (ShardcSizeInfo){size->name, min, max, root};
  int symbol = (int)(size - library->info.sizes);
  library->bounds[symbol] = max;
  return formula ? decode_formula(formula, symbol, &library->formulas[symbol]) : NULL;
}

static ShardcStatus decode_axes(const ShardcLibrary *library, json_t *json, AxisList *axes) {
  REQUIRE(json_array_size(json) <= MAX_AXES, "there are more than %d axes", MAX_AXES);
  int64_t ranks = library->info.ranks;
  for (; axes->count < (int)json_array_size(json); axes->count++) {
    json_int_t stride, size;
    UNPACK(json_array_get(json, axes->count), "[II!]", &stride, &size);
    REQUIRE(stride >= 1 && size >= 1 && size <= ranks / stride && ranks % (stride * size) == 0,
            "[%lld, %lld] is not an axis of the mesh", stride, size);
    for (const Axis *other = axes->axes; other < axes->axes + axes->count; other++)
      REQUIRE(other->stride >= stride * size || stride >= other->stride * other->size ||
                  size == 1 || other->size == 1,
              "two axes overlap");
    axes->axes[axes->count] = (Axis){(uint16_t)stride, (uint16_t)size};
  }
  return NULL;
}

// Empty dimensions count as 1, so that no product of some of the sizes overflows either.
static bool grow_volume(int64_t *volume, int64_t size) {
  return !__builtin_mul_overflow(*volume, larger(size, 1), volume) && *volume <= MAX_BYTES;
}

static bool grow_by_sharding(const ShardcLibrary *library, const DimSharding *sharding,
                             int64_t *volume) {
  EACH_PART (part, sharding) {
    if (!grow_volume(volume, size_constant(part->size)))
      return false;
    for (int symbol = 0; symbol < MAX_SYMBOLS; symbol++)
      if (size_symbols(part->size) >> symbol & 1 && !grow_volume(volume, library->bounds[symbol]))
        return false;
  }
  return true;
}

static ShardcStatus decode_sharding(Decoder *decoder, json_t *json, void *item) {
  const ShardcLibrary *library = decoder->library;
  DimSharding *sharding = item;
  REQUIRE(json_is_array(json) && json_array_size(json) <= MAX_PARTS,
          "a cut is a list of at most %d parts", MAX_PARTS);
  for (; sharding->count < (int)json_array_size(json); sharding->count++) {
    json_int_t size;
    json_t *symbols = NULL, *axes = NULL;
    UNPACK(json_array_get(json, sharding->count), "{sI s?o s?o}", "size", &size, "symbols",
           &symbols, "axes", &axes);
    REQUIRE(size >= 0 && size <= MAX_BYTES, "a size is out of range");
    unsigned set = 0;
    for (size_t i = 0; i < json_array_size(symbols); i++) {
      int symbol;
      TRY(decode_index(json_array_get(symbols, i), library->info.size_count, "size", &symbol));
      set |= 1U << symbol;
    }
    sharding->parts[sharding->count].size = size_make(size, set);
    TRY(decode_axes(library, axes, &sharding->parts[sharding->count].axes));
  }
  REQUIRE(grow_by_sharding(library, sharding, &(int64_t){1}), "it is too large");
  return NULL;
}

static bool fits_combiner(const ShardcLibrary *library, const Layout *layout) {
  if (!combiner_takes_records(layout->combiner))
    return true;
  if (!layout->rank)
    return false;
  const DimSharding *last = layout->dims[layout->rank - 1];
  int64_t record = dim_local_size(last, (Place){0, library->bounds});
  return record == dim_whole_size(last, (int64_t[MAX_SYMBOLS]){0}) &&
         combiner_fits_record(layout->combiner, layout->type, record);
}

static ShardcStatus decode_layout(Decoder *decoder, json_t *json, void *item) {
  const ShardcLibrary *library = decoder->library;
  Layout *layout = item;
  const char *type, *combiner = "none";
  json_t *dims, *pending = NULL;
  UNPACK(json, "{ss so s?s s?o}", "type", &type, "dims", &dims, "combiner", &combiner, "pending",
         &pending);
  REQUIRE(dtype_parse(type, &layout->type), "there is no type '%s'", type);
  REQUIRE(json_array_size(dims) <= MAX_RANK, "it has more than %d dimensions", MAX_RANK);
  for (int64_t volume = dtype_bytes(layout->type); layout->rank < (int)json_array_size(dims);) {
    int sharding;
    TRY(decode_index(json_array_get(dims, layout->rank), library->sharding_count, "cut",
                     &sharding));
    REQUIRE(grow_by_sharding(library, &library->shardings[sharding], &volume), "it is too large");
    layout->dims[layout->rank++] = &library->shardings[sharding];
  }
  TRY(decode_axes(library, pending, &layout->pending));
  layout->combiner = layout->pending.count ? combiner_parse(combiner) : COMBINE_NONE;
  REQUIRE(!layout->pending.count || (layout->combiner && fits_combiner(library, layout)),
          "it cannot have the combiner '%s'", combiner);
  return NULL;
}

// ---- Signatures

static ShardcStatus decode_named(Decoder *decoder, json_t *json, void *item) {
  const ShardcLibrary *library = decoder->library;
  ShardcTensorInfo *info = item;
  json_t *index;
  UNPACK(json, "{ss so s?b}", "name", &info->name, "layout", &index, "state", &info->is_state);
  TRY(decode_index(index, library->layout_count, "layout", &info->layout));
  const Layout *layout = &library->layouts[info->layout];
  info->type = layout->type;
  info->rank = layout->rank;
  for (int dim = 0; dim < layout->rank; dim++) {
    info->shape[dim] = dim_whole_size(layout->dims[dim], library->bounds);
    EACH_PART (part, layout->dims[dim])
      info->sizes[dim] |= size_symbols(part->size);
  }
  return NULL;
}

static ShardcStatus decode_parameter(Decoder *decoder, json_t *json, void *item) {
  const ShardcLibrary *library = decoder->library;
  ShardcTensorInfo *info = item;
  TRY(decode_named(decoder, json, item));
  for (int dim = 0; dim < info->rank; dim++)
    REQUIRE(!info->sizes[dim], "a parameter has a fixed shape");
  ParameterTraits *traits = &library->traits[info - library->info.parameters];
  UNPACK(json, "{s?b s?b}", "loaded", &traits->must_be_loaded, "trained", &traits->is_trained);
  traits->must_be_loaded |= !info->is_state;
  REQUIRE(!json_object_get(library->parameter_index, info->name), "its name is taken");
  json_t *index = json_integer(info - library->info.parameters);
  return json_object_set_new(library->parameter_index, info->name, index) ? status_no_memory()
                                                                          : NULL;
}

static ShardcStatus decode_aliases(ShardcLibrary *library, json_t *aliases) {
  const char *alias;
  json_t *name;
  json_object_foreach(aliases, alias, name) {
    json_t *index = json_object_get(library->parameter_index, json_string_value(name));
    REQUIRE(index && !json_object_get(library->parameter_index, alias),
            "the alias '%s' is not a new name for a parameter", alias);
    if (json_object_set(library->parameter_index, alias, index))
      return status_no_memory();
  }
  return NULL;
}

static ShardcStatus decode_input(Decoder *decoder, json_t *json, void *item) {
  const ShardcTensorInfo *info = item;
  TRY(decode_named(decoder, json, item));
  return json_object_set_new(decoder->library->input_names, info->name, json_true())
             ? status_no_memory()
             : NULL;
}

// Sorts an output into the function's outputs or its updates.
static ShardcStatus decode_output(Decoder *decoder, json_t *json, void *item) {
  const ShardcLibraryInfo *library = &decoder->library->info;
  ShardcFunctionInfo *info = decoder->info;
  ShardcTensorInfo output = {0};
  TRY(decode_named(decoder, json, &output));
  json_t *parameter = json_object_get(json, "parameter");
  if (!parameter) {
    *(Tensor *)item = (Tensor){output.layout, SPACE_OUTPUT, info->output_count};
    ((ShardcTensorInfo *)info->outputs)[info->output_count++] = output;
    return NULL;
  }
  ShardcUpdateInfo update = {output.name};
  TRY(decode_index(parameter, library->parameter_count, "parameter", &update.parameter));
  REQUIRE(library->parameters[update.parameter].is_state, "its parameter is not state");
  *(Tensor *)item = (Tensor){output.layout, SPACE_PARAMETER, update.parameter};
  ((ShardcUpdateInfo *)info->updates)[info->update_count++] = update;
  return NULL;
}

// ---- Functions

static int64_t largest_shard(const ShardcLibrary *library, int layout) {
  return layout_local_bytes(&library->layouts[layout], (Place){0, library->bounds});
}

// The bytes from where the tensor starts to the end of its memory, or -1.
static int64_t room_for(const Decoder *decoder, const Tensor *tensor) {
  const ShardcLibrary *library = decoder->library;
  const ShardcFunctionInfo *info = decoder->info;
  if (tensor->space == SPACE_ARENA || tensor->space == SPACE_CONSTANT) {
    int64_t end = tensor->space == SPACE_ARENA ? info->arena_bytes : library->model->constant_bytes;
    return tensor->at % 64 ? -1 : end - tensor->at;
  }
  const ShardcTensorInfo *lists[] = {info->inputs, info->outputs, library->info.parameters};
  int counts[] = {info->input_count, info->output_count, library->info.parameter_count};
  if (tensor->at >= counts[tensor->space])
    return -1;
  return largest_shard(library, lists[tensor->space][tensor->at].layout);
}

static ShardcStatus decode_tensor(Decoder *decoder, json_t *json, void *item) {
  static const char *const spaces[SPACE_COUNT] = {"input", "output", "parameter", "arena",
                                                  "constant"};
  Tensor *tensor = item;
  const char *space;
  json_t *layout;
  json_int_t at, offset = 0;
  UNPACK(json, "{so ss sI s?I}", "layout", &layout, "space", &space, "at", &at, "offset", &offset);
  while (strcmp(space, spaces[tensor->space]) != 0)
    REQUIRE(++tensor->space < SPACE_COUNT, "there is no space '%s'", space);
  REQUIRE(at >= 0 && offset >= 0 && offset <= MAX_BYTES, "its place is invalid");
  tensor->at = at;
  if (tensor->space == SPACE_OUTPUT) {
    REQUIRE(at < decoder->output_count, "there is no such output");
    *tensor = decoder->outputs[at];
  }
  tensor->offset = offset;
  TRY(decode_index(layout, decoder->library->layout_count, "layout", &tensor->layout));
  REQUIRE(offset + largest_shard(decoder->library, tensor->layout) <= room_for(decoder, tensor),
          "it does not fit in its place");
  return NULL;
}

static bool is_writable(const ShardcLibrary *library, const Tensor *tensor) {
  if (tensor->space == SPACE_PARAMETER)
    return library->info.parameters[tensor->at].is_state;
  return tensor->space == SPACE_OUTPUT || tensor->space == SPACE_ARENA;
}

static ShardcStatus decode_step(Decoder *decoder, json_t *json, void *item) {
  ShardcLibrary *library = decoder->library;
  Function *function = decoder->function;
  Step *step = item;
  json_t *operands = NULL, *results = NULL;
  UNPACK(json, "{ss s?o s?o s?o s?s}", "op", &step->name, "operands", &operands, "results",
         &results, "attributes", &step->attributes, "location", &step->location);
  step->op = find_runtime_op(step->name);
  REQUIRE(step->op, "there is no op '%s'", step->name);
  if (step->location && !*step->location)
    step->location = NULL;
  step->operand_count = (int)json_array_size(operands);
  step->result_count = (int)json_array_size(results);
  int count = step->operand_count + step->result_count;
  ALLOCATE(library, step->operands, count);
  step->results = step->operands + step->operand_count;
  for (int i = 0, index; i < count; i++) {
    bool reads = i < step->operand_count;
    TRY(decode_index(reads ? json_array_get(operands, i)
                           : json_array_get(results, i - step->operand_count),
                     function->tensor_count, "tensor", &index));
    step->operands[i] = &function->tensors[index];
    REQUIRE(reads || is_writable(library, step->operands[i]), "it writes a read-only tensor");
    step->writes_state |= !reads && step->operands[i]->space == SPACE_PARAMETER;
  }
  library->most_operands = (int)larger(library->most_operands, count);
  TRY(status_within(step_decode(library, step), "%s", step->name));
  function->has_control_flow |= step->is_condition || step->op->reads_on_host;
  return NULL;
}

static ShardcStatus decode_function(Decoder *decoder, json_t *json, void *item) {
  ShardcLibrary *library = decoder->library;
  ShardcFunctionInfo *info = decoder->info = item;
  int64_t index = info - library->info.functions;
  Function *function = decoder->function = &library->functions[index];
  function->info = info;
  json_int_t arena_bytes;
  UNPACK(json, "{ss sI}", "name", &info->name, "arena_bytes", &arena_bytes);
  REQUIRE(arena_bytes >= 0 && arena_bytes <= MAX_BYTES, "its arena's size is out of range");
  info->arena_bytes = arena_bytes;
  int64_t results = (int64_t)json_array_size(json_object_get(json, "outputs"));
  ALLOCATE(library, info->outputs, results);
  ALLOCATE(library, info->updates, results);
  DECODE_LIST(json, "inputs", decode_input, info->inputs, info->input_count);
  DECODE_LIST(json, "outputs", decode_output, decoder->outputs, decoder->output_count);
  DECODE_LIST(json, "tensors", decode_tensor, function->tensors, function->tensor_count);
  DECODE_LIST(json, "steps", decode_step, function->steps, function->step_count);
  return NULL;
}

static ShardcStatus decode_kernel(Decoder *decoder, json_t *json, void *item) {
  (void)decoder;
  KernelInfo *kernel = item;
  UNPACK(json, "{ss s?i}", "name", &kernel->name, "lanes", &kernel->lanes);
  return NULL;
}

ShardcStatus manifest_decode(ShardcLibrary *library) {
  Decoder *decoder = &(Decoder){library};
  ShardcLibraryInfo *info = &library->info;
  json_error_t syntax;
  json_t *json = library->manifest = json_loads(library->model->manifest, 0, &syntax);
  REQUIRE(json, "%s, at byte %d", *syntax.text ? syntax.text : "out of memory", syntax.position);
  UNPACK(json, "{ss s?s}", "target", &info->target, "export", &library->export_id);
  int64_t functions = (int64_t)json_array_size(json_object_get(json, "functions"));
  int64_t parameters = (int64_t)json_array_size(json_object_get(json, "parameters"));
  if (!(library->parameter_index = json_object()) || !(library->input_names = json_object()))
    return status_no_memory();
  ALLOCATE(library, library->traits, parameters);
  ALLOCATE(library, library->functions, functions);
  info->ranks = 1;
  DECODE_LIST(json, "mesh", decode_mesh_axis, info->axes, info->axis_count);
  DECODE_LIST(json, "sizes", decode_size, info->sizes, info->size_count);
  for (const ShardcSizeInfo *size = info->sizes; size < info->sizes + info->size_count; size++)
    REQUIRE(info->sizes[size->root].root == size->root, "the root of '%s' is none", size->name);
  DECODE_LIST(json, "cuts", decode_sharding, library->shardings, library->sharding_count);
  DECODE_LIST(json, "layouts", decode_layout, library->layouts, library->layout_count);
  DECODE_LIST(json, "parameters", decode_parameter, info->parameters, info->parameter_count);
  TRY(decode_aliases(library, json_object_get(json, "aliases")));
  DECODE_LIST(json, "kernels", decode_kernel, library->kernels, library->kernel_count);
  DECODE_LIST(json, "functions", decode_function, info->functions, info->function_count);
  return NULL;
}
