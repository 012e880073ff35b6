#include "test/runtime/Inputs/scenarios/scenarios.h"

#include <inttypes.h>
#include <sys/mman.h>

static Model *doubling(const char *mesh, const char *layout) {
  Model *model = model_begin(mesh);
  add_size(model, 'n', 1, 6, 0);
  int x = add_input(model, layout);
  add_kernel(model, add_floats, TENSORS(x, x), TENSORS(add_output(model, layout)));
  model_start(model);
  return model;
}

static void call_with(Model *model, const char *layout, ShardcTensor *output) {
  ShardcTensor input = counting(layout);
  ShardcStatus status = shardc_session_call(model->session, NULL, &input, 1, output, 1);
  if (status)
    show(layout, status);
  else
    print_tensor(layout, output);
}

static void variable_sizes(char **arguments) {
  (void)arguments;
  Model *model = doubling("x=4", "f32 2 1n:x");
  ShardcTensor output = {0};
  const char *shapes[] = {"f32 2 1", "f32 2 6", "f32 2 3", "f32 2 7", "f32 2 0", "f32 2 2"};
  for (int i = 0; i < COUNT_OF(shapes); i++)
    call_with(model, shapes[i], &output);
  model_end(model);
}

static void related_sizes(char **arguments) {
  (void)arguments;
  Model *model = model_begin("x=2");
  add_size(model, 'n', 1, 6, 0);
  add_size(model, 'm', 3, 8, 0);
  add_size(model, 'b', 1, 4, 2);
  add_input(model, "f32 1b*1m");
  add_input(model, "f32 1n");
  int input = add_view(model, 0, "f32 1b 1m");
  add_step(model, "copy", TENSORS(input), TENSORS(add_output(model, "f32 1b 1m")), "");
  model_start(model);
  ShardcTensor inputs[] = {counting("f32 8"), counting("f32 2")}, output = {0};
  must(shardc_session_call(model->session, NULL, inputs, 2, &output, 1));
  print_tensor("derived", &output);
  inputs[0] = counting("f32 9");
  show("indivisible", shardc_session_call(model->session, NULL, inputs, 2, &output, 1));
  show("shards",
       shardc_session_call_shards(model->session, NULL, (int64_t[]){2, 5, 1}, NULL, NULL));
  model_end(model);
}

static void bad_arguments(char **arguments) {
  (void)arguments;
  Model *model = doubling("x=2", "f32 2:x 3");
  ShardcTensor *input = model->inputs, output = tensor_like("f32 3 2");
  show("repeat", shardc_session_repeat(model->session));
  call_with(model, "f32 3 3", &(ShardcTensor){0});
  call_with(model, "i32 2 3", &(ShardcTensor){0});
  call_with(model, "f32 6", &(ShardcTensor){0});
  call_with(model, "f32 2 3", &output);
  show("count", shardc_session_call(model->session, NULL, input, 1, NULL, 0));
  show("name", shardc_session_call(model->session, "decode", input, 1, &output, 1));
  input->data = NULL;
  show("no data", model_call(model));
  input->rank = 99;
  show("rank", model_call(model));
  call_with(model, "f32 2 3", &(ShardcTensor){0});
  model_end(model);
}

static void shards(char **arguments) {
  (void)arguments;
  Model *model = doubling("x=3", "f32 2 1n:x");
  const ShardcFunctionInfo *info = shardc_library_info(model->library)->functions;
  const int64_t sizes[] = {4};
  ShardcTensor results[3];
  void *inputs[3] = {0}, *outputs[3] = {0};
  for (int rank = 0; rank < 3; rank++) {
    results[rank] = shardc_library_shard(model->library, info->outputs, rank, sizes);
    if (!element_count(&results[rank]))
      continue;
    ShardcTensor input = counting("f32 2 2");
    set(&input, 0, 10 * rank);
    inputs[rank] = input.data;
    outputs[rank] = results[rank].data = tensor_like("f32 2 2").data;
  }
  must(shardc_session_call_shards(model->session, NULL, sizes, inputs, outputs));
  for (int rank = 0; rank < 3; rank++)
    print_tensor(text("rank %d", rank), &results[rank]);
  inputs[1] = NULL;
  show("missing", shardc_session_call_shards(model->session, NULL, sizes, inputs, outputs));
  model_end(model);
}

static void output_as_input(char **arguments) {
  (void)arguments;
  Model *model = model_begin("x=2");
  int x = add_input(model, "f32 2:x 2"), y = add_output(model, "f32 2:x 2");
  add_kernel(model, add_floats, TENSORS(x, x), TENSORS(y));
  add_kernel(model, add_floats, TENSORS(x, y), TENSORS(y));
  model_start(model);
  ShardcTensor input = counting("f32 2 2"), output = {0};
  for (int call = 0; call < 2; call++, input = output) {
    must(shardc_session_call(model->session, NULL, &input, 1, &output, 1));
    print_tensor("tripled", &output);
  }
  model_end(model);
}

static void partial_arguments(char **arguments) {
  (void)arguments;
  const char *combiners[] = {"sum", "product", "max"};
  for (int i = 0; i < COUNT_OF(combiners); i++) {
    Model *model = model_begin("x=3,y=2");
    const char *layout = text("f32 3:y %s/x", combiners[i]);
    add_step(model, "copy", TENSORS(add_input(model, layout)), TENSORS(add_output(model, layout)),
             "");
    model->inputs[0] = counting("f32 3");
    must(model_call(model));
    print_tensor(combiners[i], model->outputs);
    model_end(model);
  }
}

// Every kind of step that keeps something between calls, at the size n.
static Model *layer(const char *mesh) {
  Model *model = model_begin(mesh);
  add_size(model, 'n', 1, 96, 0);
  int x = add_input(model, "f32 1n 128"), w = add_input(model, "f32 128 512:x");
  int hidden = add_temporary(model, "f32 1n 512:x"), whole = add_temporary(model, "f32 1n 512");
  int partial = add_temporary(model, "f32 1n 128 sum/x"), sum = add_output(model, "f32 1n 128");
  add_step(model, "matmul", TENSORS(x, w), TENSORS(hidden), "\"equation\": \"mk,kn->mn\"");
  add_step(model, "all_gather", TENSORS(hidden), TENSORS(whole), "");
  add_step(model, "argsort", TENSORS(whole), TENSORS(add_output(model, "i32 1n 4")), "");
  add_step(model, "matmul", TENSORS(hidden, w), TENSORS(partial), "\"equation\": \"mn,kn->mk\"");
  add_step(model, "all_reduce", TENSORS(partial), TENSORS(sum), "");
  add_step(model, "attention", TENSORS(x, x, sum),
           TENSORS(add_output(model, "f32 1n 128"), add_temporary(model, "f32 1n 2")),
           "\"equation\": \"sd,td,te->se\", \"scale\": 0.1");
  model_start(model);
  return model;
}

static void call_layer(Model *model, int size, ShardcTensor *outputs) {
  model->inputs[0].shape[0] = size;
  must(shardc_session_call(model->session, NULL, model->inputs, 2, outputs, 3));
}

// MESH THREADS
static void checksum(char **arguments) {
  session_options.threads = (int)strtol(arguments[1], NULL, 10);
  Model *model = layer(arguments[0]);
  for (int call = 0; call < 2; call++) {
    ShardcTensor outputs[3] = {0};
    call_layer(model, 96, outputs);
    uint64_t sum = 0;
    for (int i = 0; i < 3; i++)
      for (int64_t at = 0; at < shardc_tensor_bytes(&outputs[i]); at++)
        sum = sum * 131 + ((const uint8_t *)outputs[i].data)[at];
    if (shardc_session_first_rank(model->session) == 0)
      printf("%" PRIx64 "\n", sum);
  }
  model_end(model);
}

static void trace(char **arguments) {
  session_options.trace = true;
  Model *model = layer("x=2");
  call_layer(model, 10, (ShardcTensor[3]){0});
  ShardcStats stats = shardc_session_stats(model->session);
  printf("%" PRId64 " bytes in %" PRId64 " launches\n", stats.bytes_sent, stats.collectives);
  must(shardc_session_write_trace(model->session, arguments[0]));
  model_end(model);
}

static void steady_calls(char **arguments) {
  session_options.threads = 4;
  Model *model = layer(arguments[0]);
  for (int pass = 0; pass < 2; pass++) {
    int64_t before = allocations_so_far();
    const int sizes[] = {3, 96, 1, 40};
    for (int i = 0; i < COUNT_OF(sizes); i++)
      call_layer(model, sizes[i], (ShardcTensor[3]){0});
    printf("pass %d: %" PRId64 " allocations\n", pass, allocations_so_far() - before);
  }
  model_end(model);
}

// Only a few pages of the input are touched, so it takes no memory.
static void past_two_billion(char **arguments) {
  (void)arguments;
  Model *model = model_begin("x=2");
  const int64_t rows = (INT64_C(1) << 28) + 5, width = 16;
  int table = add_input(model, "i8 1 16");
  json_t *part = json_array_get(json_array_get(json_object_get(model->manifest, "cuts"), 0), 0);
  json_object_set_new(part, "size", json_integer(2 * rows));
  json_object_set_new(part, "axes", json_pack("[[ii]]", 1, 2));
  add_step(model, "embedding", TENSORS(table, add_input(model, "i64 2")),
           TENSORS(add_output(model, "i8 2 16 sum/x")), "");
  void *data = mmap(NULL, 2 * rows * width, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  EXPECT(data != MAP_FAILED);
  model->inputs[0] = (ShardcTensor){data, SHARDC_I8, 2, {2 * rows, width}};
  for (int i = 0; i < 2; i++) {
    set(&model->inputs[1], i, (double)((i + 1) * rows - 1));
    set(&model->inputs[0], (i + 1) * rows * width - 1, 7 + i);
  }
  must(model_call(model));
  print_tensor("rows", model->outputs);
  model_end(model);
}

const Scenario call_scenarios[] = {{"variable-sizes", variable_sizes},
                                   {"related-sizes", related_sizes},
                                   {"bad-arguments", bad_arguments},
                                   {"shards", shards},
                                   {"output-as-input", output_as_input},
                                   {"partial-arguments", partial_arguments},
                                   {"checksum", checksum},
                                   {"trace", trace},
                                   {"steady-calls", steady_calls},
                                   {"past-two-billion", past_two_billion},
                                   {0}};
