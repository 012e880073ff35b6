#include "runtime/cuda/generated.h"

#include "runtime/ops/generated.h"

#include <stdlib.h>
#include <string.h>

enum { BLOCK_THREADS = 256, MOST_BLOCKS_PER_MULTIPROCESSOR = 64 };

ShardcStatus generated_load(Gpu *gpu, const ShardcLibrary *library) {
  if (library->kernel_count == 0)
    return NULL;
  if (!library->model->ptx)
    return status_error("the model has generated kernels, but no PTX");
  size_t most_arguments = (size_t)library->most_operands + (size_t)library->most_kernel_sizes + 2;
  gpu->kernels = calloc((size_t)library->kernel_count, sizeof(cudaKernel_t));
  gpu->kernel_arguments = calloc(most_arguments, sizeof(void *));
  if (!gpu->kernels || !gpu->kernel_arguments)
    return status_no_memory();
  CUDA_TRY(cudaLibraryLoadData(&gpu->generated, library->model->ptx, NULL, NULL, 0, NULL, NULL, 0));
  for (int i = 0; i < library->kernel_count; i++)
    CUDA_TRY(cudaLibraryGetKernel(&gpu->kernels[i], gpu->generated, library->kernels[i].name));
  return NULL;
}

void generated_unload(Gpu *gpu) {
  if (gpu->generated)
    cudaLibraryUnload(gpu->generated);
  free(gpu->kernels);
  free(gpu->kernel_arguments);
}

static ShardcStatus cuda_kernel(ShardcRank *rank, const KernelStep *step) {
  const Gpu *gpu = gpu_of(rank);
  ShardcFault *fault = step_fault(rank);
  void **argument = gpu->kernel_arguments;
  for (int i = 0; i < step->buffer_count; i++)
    *argument++ = (void *)&step->buffers[i];
  for (int i = 0; i < step->size_count; i++)
    *argument++ = (void *)&step->sizes[i];
  *argument++ = (void *)&step->items;
  *argument = &fault;

  int lanes = rank->world->library->kernels[step->kernel].lanes;
  int64_t blocks = smaller(divide_up(step->items * lanes, BLOCK_THREADS),
                           (int64_t)gpu->multiprocessors * MOST_BLOCKS_PER_MULTIPROCESSOR);
  return CUDA_STATUS(cudaLaunchKernel(gpu->kernels[step->kernel], (dim3){(unsigned)blocks, 1, 1},
                                      (dim3){BLOCK_THREADS, 1, 1}, gpu->kernel_arguments, 0,
                                      gpu->compute.stream));
}

REGISTER_KERNEL(generated, KernelStep, cuda_kernel);
