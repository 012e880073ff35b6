// Checks the names in a checkpoint. Extra tensors are fine. It is refused if it seems to hold the
// model's tensors under other names, or only a part of an optimizer's state.
#include "runtime/core/library.h"

#include <stdlib.h>
#include <string.h>

int32_t shardc_library_find_parameter(const ShardcLibrary *library, const char *name) {
  const json_t *index = json_object_get(library->parameter_index, name);
  return index ? (int)json_integer_value(index) : -1;
}

static bool is_unknown(const ShardcLibrary *library, const char *name) {
  return shardc_library_find_parameter(library, name) < 0 &&
         !json_object_get(library->input_names, name);
}

// Any two trainers share the name of their step counter, so a match of such state proves nothing.
static bool is_counter(const ShardcLibrary *library, int parameter) {
  const ShardcTensorInfo *info = &library->info.parameters[parameter];
  return info->is_state && info->rank == 0;
}

static ShardcStatus check_some_match(const ShardcLibrary *library, const char *const *names,
                                     int count, const char *unknown) {
  int example = 0;
  while (example < library->info.parameter_count - 1 && is_counter(library, example))
    example++;
  for (int i = 0; i < count; i++) {
    int parameter = shardc_library_find_parameter(library, names[i]);
    if (parameter < 0 ? !is_unknown(library, names[i])
                      : !is_counter(library, parameter) || is_counter(library, example))
      return NULL;
  }
  return status_error("no tensor has a parameter's name, such as '%s'; one is named '%s'",
                      library->info.parameters[example].name, unknown);
}

// Returns the key of `names` that is `name` without one of its parts but the last, or NULL.
// `shorter` has room for `name`.
static const char *find_unwrapped(json_t *names, const char *name, char *shorter) {
  for (const char *part = name, *dot; (dot = strchr(part, '.')); part = dot + 1) {
    strcpy(mempcpy(shorter, name, part - name), dot + 1);
    void *found = json_object_iter_at(names, shorter);
    if (found)
      return json_object_iter_key(found);
  }
  return NULL;
}

// Wrappers add one part to a name: "module.head.weight", or "head._orig_mod.weight". Refuses a key
// of `wrapped` that is a key of `plain` with a part added.
static ShardcStatus check_not_wrapped(json_t *wrapped, json_t *plain, bool is_tensor_wrapped) {
  const char *name;
  json_t *unused;
  json_object_foreach(wrapped, name, unused) {
    char *shorter = strdup(name);
    if (!shorter)
      return status_no_memory();
    const char *match = find_unwrapped(plain, name, shorter);
    free(shorter);
    REQUIRE(!match, "there is a tensor '%s', but none for parameter '%s': rename or remove it",
            is_tensor_wrapped ? name : match, is_tensor_wrapped ? match : name);
  }
  return NULL;
}

// Fills two sets: the `names` that the model lacks, and all names of the parameters that they lack.
static ShardcStatus find_unmatched(const ShardcLibrary *library, const char *const *names,
                                   int count, json_t *unknown, json_t *lacking) {
  bool *given = calloc(library->info.parameter_count, sizeof *given);
  bool failed = !given;
  for (int i = 0; !failed && i < count; i++) {
    int parameter = shardc_library_find_parameter(library, names[i]);
    if (parameter >= 0)
      given[parameter] = true;
    else if (is_unknown(library, names[i]))
      failed = json_object_set_new_nocheck(unknown, names[i], json_true());
  }
  const char *name;
  json_t *index;
  json_object_foreach(library->parameter_index, name, index) {
    int parameter = (int)json_integer_value(index);
    if (!failed && !given[parameter] && !is_counter(library, parameter))
      failed = json_object_set_new(lacking, name, json_true());
  }
  free(given);
  return failed ? status_no_memory() : NULL;
}

// An optimizer's moments share a step counter. If a checkpoint had the counter and only some of
// them, the others would start from zero with a bias correction for steps that they never took.
static ShardcStatus check_counted_together(const ShardcLibrary *library, const char *const *names,
                                           int count) {
  json_t *counters = json_object_get(library->manifest, "counters"), *counter;
  json_auto_t *given = json_object(), *examples = json_object();
  for (int i = 0; counters && i < count; i++) {
    const char *own_counter = json_string_value(json_object_get(counters, names[i]));
    if (json_object_set_new_nocheck(given, names[i], json_true()) ||
        (own_counter && json_object_set_new(examples, own_counter, json_string(names[i]))))
      return status_no_memory();
  }
  const char *name;
  json_object_foreach(counters, name, counter) {
    const char *counter_name = json_string_value(counter);
    const char *example = json_string_value(json_object_get(examples, counter_name));
    REQUIRE(!example || json_object_get(given, name) || !json_object_get(given, counter_name),
            "there are '%s' and '%s', but no '%s', whose steps the first counts too: load only "
            "the weights, or export an optimizer that has this state",
            counter_name, example, name);
  }
  return NULL;
}

ShardcStatus shardc_library_check_names(const ShardcLibrary *library, const char *const *names,
                                        int32_t count) {
  TRY(check_counted_together(library, names, count));
  int first = 0;
  while (first < count && !is_unknown(library, names[first]))
    first++;
  if (first == count || !library->info.parameter_count)
    return NULL;
  TRY(check_some_match(library, names, count, names[first]));
  json_auto_t *unknown = json_object(), *lacking = json_object();
  TRY(find_unmatched(library, names, count, unknown, lacking));
  TRY(check_not_wrapped(unknown, lacking, true));
  return check_not_wrapped(lacking, unknown, false);
}
