#include "tools/compiler/check/inputs.h"

#include "lib/ir/shape.h"
#include "tools/compiler/check/domains.h"
#include "tools/compiler/driver/diagnostics.h"

#include <math.h>

// Integers that index nothing, such as a step count, lie in 1 ... SMALL_INTEGER.
enum { SMALL_INTEGER = 8 };

struct Inputs {
  GPtrArray *files;
  GHashTable *tensors; // by name
  GPtrArray *random;   // owns the data of those that no file has
  GPtrArray *indices;  // some of `random`
};

static void fill_random(ShardcTensor *tensor, Domain domain, uint32_t seed) {
  // A matrix gets rows of about unit length, which keeps deep networks in range.
  double high = tensor->rank < 2 ? 1 : sqrt(3.0 / (double)MAX(tensor->shape[tensor->rank - 1], 3));
  double low = domain.positive ? high / 8 : -high;
  bool is_integer = !dtype_is_float(tensor->type);
  if (is_integer) {
    double type_limit = ldexp(1, dtype_bits(tensor->type) - dtype_is_signed(tensor->type));
    low = !domain.index_bound;
    high = fmin(domain.index_bound ? (double)domain.index_bound : SMALL_INTEGER + 1, type_limit);
  }
  if (tensor->type == SHARDC_I1) {
    low = 0;
    high = 2;
  }
  g_autoptr(GRand) generator = g_rand_new_with_seed(seed);
  for (int64_t i = 0, count = tensor_elements(tensor); i < count; i++) {
    double value = low + (high - low) * g_rand_int(generator) * 0x1p-32;
    tensor_set(tensor, i, is_integer ? floor(value) : value);
  }
}

// Sets `tensor` to what the files have; its data stays NULL if they have nothing.
static ShardcStatus find_in_files(const Inputs *inputs, const char *name, ShardcTensor *tensor) {
  ShardcStatus status = NULL;
  for (guint i = inputs->files->len; i-- > 0 && !status && !tensor->data;)
    status = shardc_file_find(inputs->files->pdata[i], name, tensor);
  return status;
}

static bool add_argument(Inputs *inputs, Program *program, Op function, int index,
                         GHashTable *domains, uint32_t seed) {
  const char *name = port_name(program, function, SIDE_ARGUMENT, index);
  ShardcTensor tensor = {0};
  if (inputs_find(inputs, name))
    return true;
  if (!status_ok(program->context, find_in_files(inputs, name, &tensor)))
    return false;
  if (!tensor.data) {
    Value argument = port_value(function, SIDE_ARGUMENT, index);
    Shape shape = shape_of(program, argument);
    tensor = (ShardcTensor){.type = shape.type, .rank = shape.rank};
    for (int dim = 0; dim < shape.rank; dim++)
      tensor.shape[dim] = size_max(program, shape.dims[dim]);
    ShardcTensor *random = tensor_copy(&tensor);
    const Domain *domain = g_hash_table_lookup(domains, name);
    fill_random(random, domain ? *domain : (Domain){0}, g_str_hash(name) ^ seed * 0x9e3779b9U);
    g_ptr_array_add(inputs->random, random);
    if (domain && domain->index_bound)
      g_ptr_array_add(inputs->indices, random);
    tensor = *random;
  }
  g_hash_table_insert(inputs->tensors, (void *)name, g_memdup2(&tensor, sizeof tensor));
  return true;
}

Inputs *inputs_create(Program *program, Op function, char **files, uint32_t seed) {
  g_autoptr(Inputs) inputs = g_new(Inputs, 1);
  *inputs = (Inputs){g_ptr_array_new_with_free_func((GDestroyNotify)shardc_file_close),
                     g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free),
                     g_ptr_array_new_with_free_func(tensor_free), g_ptr_array_new()};
  for (char **path = files; path && *path; path++) {
    ShardcTensorFile *file;
    if (!status_ok(program->context, shardc_file_open(*path, &file)))
      return NULL;
    g_ptr_array_add(inputs->files, file);
  }
  g_autoptr(GHashTable) domains = argument_domains(program);
  FOR_EACH_FUNCTION(each, program) {
    for (int i = 0; function_is_entry(each) && i < port_count(each, SIDE_ARGUMENT); i++) {
      if ((each.ptr == function.ptr || argument_is_frozen(each, i)) &&
          !add_argument(inputs, program, each, i, domains, seed))
        return NULL;
    }
  }
  if (inputs->files->len && inputs_count(inputs) &&
      inputs_count(inputs) == (int)inputs->random->len) {
    error_at(op_location(function), "the input files hold no argument of @%s",
             function_name(function));
    return NULL;
  }
  return g_steal_pointer(&inputs);
}

void inputs_destroy(Inputs *inputs) {
  g_ptr_array_unref(inputs->files);
  g_hash_table_unref(inputs->tensors);
  g_ptr_array_unref(inputs->random);
  g_ptr_array_unref(inputs->indices);
  g_free(inputs);
}

const ShardcTensor *inputs_find(const Inputs *inputs, const char *name) {
  return g_hash_table_lookup(inputs->tensors, name);
}

int inputs_count(const Inputs *inputs) {
  return (int)g_hash_table_size(inputs->tensors);
}

int inputs_random_count(const Inputs *inputs) {
  return (int)inputs->random->len;
}

bool inputs_lower_indices(Inputs *inputs) {
  bool lowered = false;
  for (guint i = 0; i < inputs->indices->len; i++) {
    ShardcTensor *tensor = inputs->indices->pdata[i];
    for (int64_t j = 0, count = tensor_elements(tensor); j < count; j++) {
      lowered |= tensor_get(tensor, j) > 0;
      tensor_set(tensor, j, floor(tensor_get(tensor, j) / 2));
    }
  }
  return lowered;
}

ShardcStatus inputs_save(const Inputs *inputs, const char *path) {
  guint count;
  g_autofree const char **names =
      (const char **)g_hash_table_get_keys_as_array(inputs->tensors, &count);
  g_autofree ShardcTensor *tensors = g_new(ShardcTensor, count);
  for (guint i = 0; i < count; i++)
    tensors[i] = *inputs_find(inputs, names[i]);
  return shardc_file_write(path, names, tensors, (int32_t)count);
}
