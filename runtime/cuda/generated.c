// The kernels that the compiler generated, which a model carries as PTX.
#include "runtime/ops/generated.h"
#include "runtime/cuda/backend.h"

enum { BLOCK_THREADS = 256, MOST_BLOCKS_PER_MULTIPROCESSOR = 64 };

ShardcStatus generated_load(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  const ShardcLibrary *library = rank->library;
  if (library->kernel_count == 0)
    return NULL;
  REQUIRE(library->model->ptx, "the model has generated kernels, but no PTX");
  ALLOCATE(rank, gpu->kernels, library->kernel_count);
  ALLOCATE(rank, gpu->kernel_arguments, library->most_operands + library->most_kernel_sizes + 2);
  CUDA_TRY(cudaLibraryLoadData(&gpu->generated, library->model->ptx, NULL, NULL, 0, NULL, NULL, 0));
  for (int i = 0; i < library->kernel_count; i++)
    CUDA_TRY(cudaLibraryGetKernel(&gpu->kernels[i], gpu->generated, library->kernels[i].name));
  return NULL;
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

  int lanes = rank->library->kernels[step->kernel].lanes;
  int64_t blocks = smaller(divide_up(step->items * lanes, BLOCK_THREADS),
                           (int64_t)gpu->multiprocessors * MOST_BLOCKS_PER_MULTIPROCESSOR);
  return CUDA_STATUS(cudaLaunchKernel(gpu->kernels[step->kernel], (dim3){(unsigned)blocks, 1, 1},
                                      (dim3){BLOCK_THREADS, 1, 1}, gpu->kernel_arguments, 0,
                                      gpu->compute.stream));
}

REGISTER_KERNEL(generated, KernelStep, cuda_kernel);
