#include "runtime/ops/generated.h"

#include "runtime/geometry/util.h"
#include "runtime/ops/binder.h"

// The lists are indices into the library's `shardings`. See "Generated kernels" in
// docs/manifest.md.
typedef struct {
  int kernel;
  int sharding_count, grid_count;
  int *shardings, *grid;
} KernelAttributes;

static ShardcStatus decode_shardings(ShardcLibrary *library, const json_t *list, int **shardings,
                                     int *count) {
  *count = (int)json_array_size(list);
  ALLOCATE(library, *shardings, *count);
  for (int i = 0; i < *count; i++) {
    json_int_t sharding = json_integer_value(json_array_get(list, i));
    REQUIRE(sharding >= 0 && sharding < library->sharding_count, "there is no such cut");
    (*shardings)[i] = (int)sharding;
  }
  return NULL;
}

static ShardcStatus decode_kernel(ShardcLibrary *library, Step *step) {
  KernelAttributes *kernel = step->decoded;
  json_int_t index = json_integer_value(attribute(step, "kernel"));
  REQUIRE(index >= 0 && index < library->kernel_count, "there is no such kernel");
  kernel->kernel = (int)index;
  step->label = library->kernels[index].name;
  TRY(decode_shardings(library, attribute(step, "cuts"), &kernel->shardings,
                       &kernel->sharding_count));
  TRY(decode_shardings(library, attribute(step, "grid"), &kernel->grid, &kernel->grid_count));
  int sizes = 0;
  for (int i = 0; i < kernel->sharding_count; i++)
    sizes += 3 * library->shardings[kernel->shardings[i]].count;
  library->most_kernel_sizes = (int)larger(library->most_kernel_sizes, sizes);
  return NULL;
}

static ShardcStatus bind_kernel(ShardcRank *rank, const Step *step) {
  const KernelAttributes *kernel = step->decoded;
  const DimSharding *shardings = rank->library->shardings;
  Place place = {rank->index, rank->call.sizes};
  int64_t *sizes = rank->binder->kernel_sizes;
  KernelStep bound = {.kernel = kernel->kernel,
                      .buffer_count = step->operand_count + step->result_count,
                      .buffers = rank->binder->buffers,
                      .sizes = sizes,
                      .items = 1};
  for (int i = 0; i < kernel->grid_count; i++)
    bound.items *= dim_local_size(&shardings[kernel->grid[i]], place);
  if (!bound.items)
    return NULL;
  for (int i = 0; i < bound.buffer_count; i++) {
    rank->binder->buffers[i] = rank_tensor_data(rank, step->operands[i]);
    bound.bytes += shard_shape(rank, step->operands[i])->bytes;
  }
  for (int i = 0; i < kernel->sharding_count; i++) {
    const DimSharding *sharding = &shardings[kernel->shardings[i]];
    EACH_PART (part, sharding) {
      Span span = part_span(part, place);
      sizes[bound.size_count++] = size_evaluate(part->size, place.symbols);
      sizes[bound.size_count++] = span.start;
      sizes[bound.size_count++] = span.count;
    }
  }
  return step->kernel(rank, &bound);
}

RUNTIME_OP(kernel, NULL, decode_kernel, bind_kernel, "generated", DECODED(KernelAttributes, 0),
           .runs_if_empty = true);
