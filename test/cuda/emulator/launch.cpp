// Kernel launches, and libraries of generated kernels.
#include "test/cuda/emulator/emulator.h"
#include "test/cuda/emulator/ptx.h"

#include <cstdio>
#include <cstdlib>

using namespace emulator;

struct CUlib_st {
  std::map<std::string, ptx::Kernel> kernels;
};

enum { DEFAULT_SHARED_BYTES = 48 * 1024 };
static std::map<std::pair<int, const void *>, size_t> raised_shared_limits;

cudaError_t emulator::launch(const void *function, dim3 grid, dim3 block, size_t shared_bytes,
                             cudaStream_t stream, std::function<void()> kernel) {
  auto lock = enter();
  require(grid.x >= 1 && grid.x <= INT32_MAX && grid.y >= 1 && grid.y <= 65535 && grid.z == 1,
          "a grid of %u x %u x %u blocks", grid.x, grid.y, grid.z);
  require(block.x >= 1 && block.x <= MAX_BLOCK_THREADS && block.x % WARP_LANES == 0 &&
              block.y == 1 && block.z == 1,
          "a block of %u x %u x %u threads", block.x, block.y, block.z);
  auto raised = raised_shared_limits.find({current_device(), function});
  size_t limit =
      raised == raised_shared_limits.end() ? size_t{DEFAULT_SHARED_BYTES} : raised->second;
  require(shared_bytes <= limit, "%zu bytes of shared memory, past the kernel's limit of %zu",
          shared_bytes, limit);
  enqueue(stream, [=, kernel = std::move(kernel)] {
    run_grid(grid, block, shared_bytes, kernel);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value) {
  auto lock = enter();
  require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value <= MAX_SHARED_BYTES,
          "function attribute %d cannot be %d", attribute, value);
  raised_shared_limits[{current_device(), function}] = (size_t)value;
  return cudaSuccess;
}

// As the driver would, but only for one architecture, and only on request.
static void assemble(const char *text) {
  const char *architecture = getenv("SHARDC_EMULATOR_PTXAS");
  static bool assembled;
  if (!architecture || std::exchange(assembled, true))
    return;
  FILE *ptxas = popen(PTXAS " --warn-on-spills --warning-as-error -o /dev/null /dev/stdin "
                            "-arch \"$SHARDC_EMULATOR_PTXAS\"",
                      "w");
  require(ptxas && fputs(text, ptxas) >= 0 && pclose(ptxas) == 0, "ptxas refuses the PTX");
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
  auto lock = enter();
  require_no_capture("loading a library");
  assemble(static_cast<const char *>(code));
  *library = new CUlib_st{ptx::read_module(static_cast<const char *>(code))};
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
  auto found = library->kernels.find(name);
  if (found == library->kernels.end())
    return cudaErrorSymbolNotFound;
  *kernel = reinterpret_cast<cudaKernel_t>(&found->second);
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  finish_device();
  delete library;
  return cudaSuccess;
}

// Own kernels come through the template in prelude.h, so this gets only generated ones.
cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t,
                             cudaStream_t stream) {
  const auto *kernel = static_cast<const ptx::Kernel *>(function);
  std::vector<uint64_t> parameters(kernel->parameter_count);
  for (size_t i = 0; i < parameters.size(); i++)
    parameters[i] = *static_cast<const uint64_t *>(arguments[i]);
  return launch(function, grid, block, kernel->shared_bytes, stream,
                [kernel, parameters] { ptx::run_thread(*kernel, parameters); });
}
