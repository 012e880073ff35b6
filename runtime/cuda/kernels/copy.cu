// Strided copies, which pack and unpack messages, and a copy that converts.
#include "runtime/cuda/kernels/common.cuh"

// Each layer of the grid does one copy.
static __global__ void copy_kernel(const __grid_constant__ BoxCopies batch) {
  const BoxCopy &copy = batch.copies[blockIdx.y];
  int64_t index = global_thread(), source = 0, target = 0;
  if (index >= copy.units)
    return;
#pragma unroll 1
  for (int dim = copy.box.rank - 1; dim >= 0; dim--) {
    int64_t rest = dim ? index / copy.box.size[dim] : 0, i = index - rest * copy.box.size[dim];
    source += i * copy.box.source_stride[dim];
    target += i * copy.box.target_stride[dim];
    index = rest;
  }
  with_unit(copy.unit_bytes, [&](auto unit) {
    using Unit = decltype(unit);
    static_cast<Unit *>(copy.target)[target] = static_cast<const Unit *>(copy.source)[source];
  });
}

ShardcStatus copies_add(Queue *queue, BoxCopies *copies, void *target, const void *source,
                        const Box *box, int element_bytes) {
  if (copies->count == COPIES_PER_LAUNCH)
    TRY(copies_flush(queue, copies));
  BoxCopy &copy = copies->copies[copies->count++];
  copy.source = static_cast<const char *>(source) + box->source * element_bytes;
  copy.target = static_cast<char *>(target) + box->target * element_bytes;

  int last = box->rank - 1;
  int64_t steps = box->size[last];
  for (int dim = 0; dim < last; dim++)
    steps |= box->source_stride[dim] | box->target_stride[dim];
  copy.unit_bytes =
      unit_dividing((uintptr_t)copy.source | (uintptr_t)copy.target | steps * element_bytes);
  auto in_units = [&](int64_t elements) { return elements * element_bytes / copy.unit_bytes; };
  copy.units = in_units(box_elements(box));
  copy.box = *box;
  copy.box.size[last] = in_units(box->size[last]);
  for (int dim = 0; dim < last; dim++) {
    copy.box.source_stride[dim] = in_units(box->source_stride[dim]);
    copy.box.target_stride[dim] = in_units(box->target_stride[dim]);
  }
  return nullptr;
}

ShardcStatus copies_flush(Queue *queue, BoxCopies *copies) {
  int64_t most = 0;
  for (int i = 0; i < copies->count; i++)
    most = larger(most, copies->copies[i].units);
  Grid grid = grid_for(most);
  grid.layers = copies->count;
  ShardcStatus status = launch(*queue, copy_kernel, grid, *copies);
  copies->count = 0;
  return status;
}

static __global__ void widen_kernel(float *target, Buffer source, int64_t count) {
  if (global_thread() < count)
    target[global_thread()] = load_float(source, global_thread());
}

ShardcStatus copy_widened(Queue *queue, float *target, Buffer source, int64_t count) {
  return launch(*queue, widen_kernel, grid_for(count), target, source, count);
}
