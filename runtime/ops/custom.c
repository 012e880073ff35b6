#include "runtime/ops/custom.h"

#include "runtime/ops/binder.h"

#include <stdlib.h>
#include <string.h>

static ShardcStatus find_function(const ShardcModel *model, CustomStep *custom) {
  for (const ShardcCustomEntry *entry = model->custom_functions; entry && entry->name; entry++)
    if (strcmp(entry->name, custom->name) == 0)
      custom->function = entry->function;
  REQUIRE(custom->function, "the model is not linked with the function '%s'", custom->name);
  return NULL;
}

static ShardcStatus decode_options(ShardcLibrary *library, const json_t *list,
                                   ShardcCustomCall *call) {
  ShardcCustomOption *options;
  call->option_count = (int32_t)json_array_size(list);
  ALLOCATE(library, options, call->option_count);
  call->options = options;
  for (int i = 0; i < call->option_count; i++) {
    const json_t *entry = json_array_get(list, i), *real = json_object_get(entry, "real");
    ShardcCustomOption *option = &options[i];
    option->name = json_string_value(json_object_get(entry, "name"));
    REQUIRE(option->name, "option %d has no name", i);
    option->text = json_string_value(json_object_get(entry, "text"));
    option->integer = json_integer_value(json_object_get(entry, "integer"));
    option->real = json_is_string(real) ? strtod(json_string_value(real), NULL) // inf or nan
                   : real               ? json_number_value(real)
                                        : (double)option->integer;
  }
  return NULL;
}

static int count_true(const json_t *list) {
  int count = 0;
  for (size_t i = 0; i < json_array_size(list); i++)
    count += json_is_true(json_array_get(list, i));
  return count;
}

static ShardcStatus decode_custom(ShardcLibrary *library, Step *step) {
  CustomStep *custom = step->decoded;
  const json_t *operands = attribute(step, "has_operand"), *results = attribute(step, "has_result");
  REQUIRE(count_true(operands) == step->operand_count && count_true(results) == step->result_count,
          "it has the wrong number of tensors");
  custom->call.operand_count = (int32_t)json_array_size(operands);
  custom->call.result_count = (int32_t)json_array_size(results);
  step->label = custom->name = text_attribute(step, "function", "");
  TRY(decode_options(library, attribute(step, "options"), &custom->call));
  return find_function(library->model, custom);
}

static void describe_shards(const ShardcRank *rank, const json_t *is_present,
                            const Tensor *const *tensors, ShardcTensor *shards) {
  for (size_t i = 0; i < json_array_size(is_present); i++) {
    shards[i] = (ShardcTensor){.rank = -1};
    if (!json_is_true(json_array_get(is_present, i)))
      continue;
    const Tensor *tensor = *tensors++;
    shards[i] = (ShardcTensor){rank_tensor_data(rank, tensor), buffer_type(rank, tensor),
                               rank_of(rank, tensor)};
    memcpy(shards[i].shape, shard_shape(rank, tensor)->shape, shards[i].rank * sizeof(int64_t));
  }
}

static ShardcStatus make_room(const ShardcRank *rank, Scratch *plan) {
  const ShardcCustomCall *call = &((const CustomStep *)rank->step->decoded)->call;
  return scratch_reserve(plan, (int64_t)sizeof(ShardcTensor) *
                                   (call->operand_count + call->result_count));
}

static ShardcStatus bind_custom(ShardcRank *rank, const Step *step) {
  CustomStep custom = *(const CustomStep *)step->decoded;
  void *room;
  TRY(recall_plan(rank, make_room, &room));
  ShardcTensor *operands = room, *results = operands + custom.call.operand_count;
  describe_shards(rank, attribute(step, "has_operand"), step->operands, operands);
  describe_shards(rank, attribute(step, "has_result"), step->results, results);
  custom.call.operands = operands;
  custom.call.results = results;
  return step->kernel(rank, &custom);
}

RUNTIME_OP(custom, NULL, decode_custom, bind_custom, "custom", DECODED(CustomStep, 0));
