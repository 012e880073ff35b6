#include "test/runtime/Inputs/support/model.h"

#include "runtime/core/backend.h"
#include "runtime/core/tensor.h"

#include <ctype.h>
#include <dlfcn.h>

const ShardcBackend *tested_backend;
ShardcOptions session_options;

static Model current;
static int64_t bounds[MAX_SYMBOLS];

static json_t *list_of(json_t *object, const char *key) {
  if (!json_object_get(object, key))
    json_object_set_new(object, key, json_array());
  return json_object_get(object, key);
}

static int append(json_t *object, const char *key, json_t *item) {
  EXPECT(json_array_append_new(list_of(object, key), item) == 0);
  return (int)json_array_size(list_of(object, key)) - 1;
}

static int64_t field(json_t *object, const char *list, int index, const char *key) {
  return json_integer_value(json_object_get(json_array_get(list_of(object, list), index), key));
}

// ---- Layouts

static int index_named(const char *list, char name) {
  size_t index;
  json_t *item;
  json_array_foreach(list_of(current.manifest, list), index, item) {
    if (*json_string_value(json_object_get(item, "name")) == name)
      return (int)index;
  }
  fail("%s has no '%c'", list, name);
}

static const char *parse_axes(const char *at, AxisList *axes) {
  int axis_count = (int)json_array_size(list_of(current.manifest, "mesh"));
  for (; islower(*at); at++) {
    int index = index_named("mesh", *at), stride = 1;
    for (int i = index + 1; i < axis_count; i++)
      stride *= (int)field(current.manifest, "mesh", i, "size");
    axes->axes[axes->count++] = (Axis){stride, field(current.manifest, "mesh", index, "size")};
  }
  return at;
}

static const char *parse_cut(const char *at, DimSharding *cut) {
  for (;; at++) {
    Part *part = &cut->parts[cut->count++];
    char *end;
    int64_t size = strtoll(at, &end, 10);
    unsigned symbols = 0;
    for (at = end; islower(*at); at++)
      symbols |= 1U << index_named("sizes", *at);
    part->size = size_make(size, symbols);
    if (*at == ':')
      at = parse_axes(at + 1, &part->axes);
    if (*at != '*')
      return at;
  }
}

const Layout *layout_named(const char *name) {
  Layout *layout = case_memory(sizeof *layout);
  const char *at = name + strcspn(name, " ");
  EXPECT(dtype_parse(text("%.*s", (int)(at - name), name), &layout->type));
  while (*(at += strspn(at, " "))) {
    if (isdigit(*at)) {
      DimSharding *cut = case_memory(sizeof *cut);
      at = parse_cut(at, cut);
      layout->dims[layout->rank++] = cut;
    } else {
      int length = (int)strcspn(at, "/");
      layout->combiner = combiner_parse(text("%.*s", length, at));
      at = parse_axes(at + length + 1, &layout->pending);
    }
  }
  return layout;
}

static json_t *axes_json(const AxisList *axes) {
  json_t *list = json_array();
  for (int i = 0; i < axes->count; i++)
    json_array_append_new(list, json_pack("[ii]", axes->axes[i].stride, axes->axes[i].size));
  return list;
}

static int add_layout(Model *model, const char *name) {
  const Layout *layout = layout_named(name);
  json_t *json = json_pack("{ss s[] ss so}", "type", dtype_name(layout->type), "dims", "combiner",
                           combiner_name(layout->combiner), "pending", axes_json(&layout->pending));
  for (int dim = 0; dim < layout->rank; dim++) {
    json_t *cut = json_array();
    for (int i = 0; i < layout->dims[dim]->count; i++) {
      const Part *part = &layout->dims[dim]->parts[i];
      json_t *item = json_pack("{sI so}", "size", (json_int_t)size_constant(part->size), "axes",
                               axes_json(&part->axes));
      for (int symbol = 0; symbol < MAX_SYMBOLS; symbol++)
        if (size_symbols(part->size) >> symbol & 1)
          append(item, "symbols", json_integer(symbol));
      json_array_append_new(cut, item);
    }
    append(json, "dims", json_integer(append(model->manifest, "cuts", cut)));
  }
  return append(model->manifest, "layouts", json);
}

ShardcTensor tensor_like(const char *layout) {
  ShardcTensor tensor = whole_tensor(layout_named(layout), bounds);
  tensor.data = case_memory(shardc_tensor_bytes(&tensor));
  return tensor;
}

// ---- Building

Model *model_begin(const char *mesh) {
  current = (Model){json_pack("{ss}", "target", tested_backend->target)};
  for (char *end; *mesh; mesh = end + (*end == ','))
    append(current.manifest, "mesh",
           json_pack("{ss# si}", "name", mesh, 1, "size", (int)strtol(mesh + 2, &end, 10)));
  add_function(&current, "main");
  return &current;
}

void model_end(Model *model) {
  shardc_session_destroy(model->session);
  shardc_library_destroy(model->library);
  free((char *)model->compiled.manifest);
  json_decref(model->manifest);
}

void add_size(Model *model, char name, int64_t min, int64_t max, int root) {
  json_t *size = json_pack("{ss# sI sI si}", "name", &name, 1, "min", (json_int_t)min, "max",
                           (json_int_t)max, "root", root);
  int index = append(model->manifest, "sizes", size);
  bounds[index] = max;
  if (root == index)
    return;
  json_t *factors = json_array();
  for (int i = 0; i < index; i++)
    json_array_append_new(factors, json_integer(i == root));
  json_object_set_new(size, "formula",
                      json_pack("{so sI si}", "factors", factors, "offset",
                                (json_int_t)(max - bounds[root]), "divisor", 1));
}

void add_function(Model *model, const char *name) {
  model->function = json_pack("{ss si}", "name", name, "arena_bytes", 0);
  append(model->manifest, "functions", model->function);
  model->input_count = model->output_count = 0;
}

int add_parameter(Model *model, const char *name, const char *layout, bool state) {
  return append(
      model->manifest, "parameters",
      json_pack("{ss si sb}", "name", name, "layout", add_layout(model, layout), "state", state));
}

static int add_tensor(Model *model, int64_t layout, const char *space, int64_t at) {
  return append(
      model->function, "tensors",
      json_pack("{sI ss sI}", "layout", (json_int_t)layout, "space", space, "at", (json_int_t)at));
}

static int add_argument(Model *model, const char *space, int number, const char *layout) {
  int index = add_layout(model, layout);
  json_t *argument = json_pack("{ss si}", "name", text("%s%d", space, number), "layout", index);
  return add_tensor(model, index, space, append(model->function, text("%ss", space), argument));
}

int add_input(Model *model, const char *layout) {
  model->inputs[model->input_count] = tensor_like(layout);
  randomize(&model->inputs[model->input_count], 1);
  return add_argument(model, "input", model->input_count++, layout);
}

int add_output(Model *model, const char *layout) {
  ShardcTensor *output = &model->outputs[model->output_count];
  *output = tensor_like(layout);
  memset(output->data, 0x7f, shardc_tensor_bytes(output));
  return add_argument(model, "output", model->output_count++, layout);
}

int add_update(Model *model, int parameter) {
  json_int_t layout = field(model->manifest, "parameters", parameter, "layout");
  json_t *update = json_pack("{ss sI si}", "name", text("new%d", parameter), "layout", layout,
                             "parameter", parameter);
  return add_tensor(model, layout, "output", append(model->function, "outputs", update));
}

int add_temporary(Model *model, const char *layout) {
  json_t *arena = json_object_get(model->function, "arena_bytes");
  int64_t at = json_integer_value(arena);
  json_integer_set(arena,
                   round_up(at + layout_local_bytes(layout_named(layout), (Place){0, bounds}), 64));
  return add_tensor(model, add_layout(model, layout), "arena", at);
}

int use_parameter(Model *model, int parameter) {
  return add_tensor(model, field(model->manifest, "parameters", parameter, "layout"), "parameter",
                    parameter);
}

int add_view(Model *model, int tensor, const char *layout) {
  json_t *view = json_copy(json_array_get(list_of(model->function, "tensors"), tensor));
  json_object_set_new(view, "layout", json_integer(add_layout(model, layout)));
  return append(model->function, "tensors", view);
}

void add_step(Model *model, const char *op, Tensors operands, Tensors results,
              const char *attributes) {
  int number = (int)json_array_size(list_of(model->function, "steps"));
  json_t *step =
      json_pack("{ss so ss}", "op", op, "attributes", json_loads(text("{%s}", attributes), 0, NULL),
                "location", text("model.py:%d", number + 1));
  for (int i = 0; i < operands.count + results.count; i++) {
    int tensor = i < operands.count ? operands.at[i] : results.at[i - operands.count];
    if (tensor != NONE)
      append(step, i < operands.count ? "operands" : "results", json_integer(tensor));
  }
  append(model->function, "steps", step);
}

void add_kernel(Model *model, ShardcKernel *kernel, Tensors operands, Tensors results) {
  int index = append(model->manifest, "kernels", json_pack("{ss}", "name", "by_hand"));
  model->kernels[index] = kernel;
  json_t *layout = json_array_get(list_of(model->manifest, "layouts"),
                                  field(model->function, "tensors", *results.at, "layout"));
  char *cuts = json_dumps(json_object_get(layout, "dims"), 0);
  add_step(model, "kernel", operands, results,
           text("\"kernel\": %d, \"cuts\": %s, \"grid\": %s", index, cuts, cuts));
  free(cuts);
}

// ---- Running

enum { MAX_FUNCTIONS = 3, MAX_STEPS = 1024 };
static ShardcStepFunction *step_functions[MAX_FUNCTIONS][MAX_STEPS];

// Finds the functions that a compiled model would be linked with.
static void find_step_functions(const ShardcLibrary *library) {
  for (int i = 0; i < library->info.function_count; i++)
    for (int step = 0; step < library->functions[i].step_count; step++) {
      char name[64];
      snprintf(name, sizeof name, "shardc_rt_%s", library->functions[i].steps[step].name);
      EXPECT(i < MAX_FUNCTIONS && step < MAX_STEPS);
      step_functions[i][step] = (ShardcStepFunction *)dlsym(RTLD_DEFAULT, name);
      EXPECT(step_functions[i][step]);
    }
}

static void run_steps_in_order(ShardcRank *rank) {
  const Function *function = rank->call.function;
  for (int step = 0; step < function->step_count; step++)
    step_functions[function - rank->world->library->functions][step](rank, step);
}

ShardcStatus model_link(Model *model) {
  static ShardcEntry *const entries[] = {run_steps_in_order, run_steps_in_order,
                                         run_steps_in_order};
  free((char *)model->compiled.manifest);
  model->compiled = (ShardcModel){.abi_version = SHARDC_ABI_VERSION,
                                  .backend = tested_backend,
                                  .manifest = json_dumps(model->manifest, 0),
                                  .entries = entries,
                                  .kernels = model->kernels};
  TRY(shardc_library_create(&model->compiled, &model->library));
  find_step_functions(model->library);
  return NULL;
}

void model_start(Model *model) {
  must(model_link(model));
  must(shardc_session_create(model->library, &session_options, &model->session));
}

ShardcStatus model_call(Model *model) {
  if (!model->session)
    model_start(model);
  return shardc_session_call(
      model->session, json_string_value(json_object_get(model->function, "name")), model->inputs,
      model->input_count, model->outputs, model->output_count);
}
