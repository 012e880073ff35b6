#include "runtime/core/backend.h"
#include "test/runtime/Inputs/scenarios/scenarios.h"

static Model *sample(void) {
  Model *model = model_begin("x=2");
  add_size(model, 'n', 1, 8, 0);
  int w = use_parameter(model, add_parameter(model, "w", "f32 4:x 6", false));
  int x = add_input(model, "f32 1n 4:x"), partial = add_temporary(model, "f32 1n 6 sum/x");
  add_step(model, "matmul", TENSORS(x, w), TENSORS(partial), "\"equation\": \"mk,kn->mn\"");
  add_step(model, "all_reduce", TENSORS(partial), TENSORS(add_output(model, "f32 1n 6")), "");
  return model;
}

// Sets the value at a path such as "functions/0/arena_bytes".
static void edit(json_t *json, const char *path, json_t *value) {
  int length = (int)strcspn(path, "/");
  const char *key = text("%.*s", length, path);
  size_t index = strtoul(key, NULL, 10);
  if (path[length])
    edit(json_is_array(json) ? json_array_get(json, index) : json_object_get(json, key),
         path + length + 1, value);
  else
    EXPECT(!(json_is_array(json) ? json_array_set_new(json, index, value)
                                 : json_object_set_new(json, key, value)));
}

// PATH=JSON...
static void edited_manifest(char **arguments) {
  for (; *arguments; arguments++) {
    Model *model = sample();
    const char *value = strchr(*arguments, '=');
    edit(model->manifest, text("%.*s", (int)(value - *arguments), *arguments),
         json_loads(value + 1, JSON_DECODE_ANY, NULL));
    show("library", model_link(model));
    model_end(model);
  }
}

static const char *missing_name;

static DeviceKernel *all_but_one(const char *name) {
  return strcmp(name, missing_name) ? shardc_cpu_backend.device->find_kernel(name) : NULL;
}

// KERNEL...: opens the model on a back end that lacks each in turn.
static void missing_kernel(char **arguments) {
  static Device device = {.find_kernel = all_but_one};
  static ShardcBackend backend = {"cpu", &device};
  for (tested_backend = &backend; (missing_name = *arguments); arguments++) {
    Model *model = sample();
    show("library", model_link(model));
    model_end(model);
  }
}

const Scenario manifest_scenarios[] = {
    {"edited-manifest", edited_manifest}, {"missing-kernel", missing_kernel}, {0}};
