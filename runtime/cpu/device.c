// The CPU back end's tables, memory and generated kernels.
#include "runtime/cpu/pool.h"
#include "runtime/geometry/util.h"
#include "runtime/ops/generated.h"

#include <stdlib.h>
#include <string.h>

static ShardcStatus allocate(ShardcRank *rank, int64_t bytes, void **memory) {
  (void)rank;
  return memory_allocate(bytes, memory);
}

typedef struct {
  char *target;
  const char *source; // NULL for zeros
} Fill;

static ShardcStatus fill_bytes(const void *context, Span bytes, Worker *worker) {
  (void)worker;
  const Fill *fill = context;
  if (fill->source)
    memcpy(fill->target + bytes.start, fill->source + bytes.start, bytes.count);
  else
    memset(fill->target + bytes.start, 0, bytes.count);
  return NULL;
}

static ShardcStatus copy(ShardcRank *rank, void *target, const void *source, int64_t bytes) {
  return run_job(rank, (Job){fill_bytes, &(Fill){target, source}, bytes, bytes / 8});
}

static ShardcStatus zero(ShardcRank *rank, void *memory, int64_t bytes) {
  return copy(rank, memory, NULL, bytes);
}

static ShardcStatus run(ShardcRank *rank) {
  rank_run_entry(rank);
  return NULL;
}

typedef struct {
  ShardcKernel *code;
  const KernelStep *step;
} KernelCall;

static ShardcStatus run_items(const void *context, Span items, Worker *worker) {
  (void)worker;
  const KernelCall *call = context;
  ShardcFault fault = {0};
  call->code(call->step->buffers, call->step->sizes, items.start, items.start + items.count,
             &fault);
  return status_of_fault(&fault);
}

static ShardcStatus run_kernel(ShardcRank *rank, const KernelStep *step) {
  KernelCall call = {rank->library->model->kernels[step->kernel], step};
  return run_job(rank, (Job){run_items, &call, step->items, step->bytes / 4});
}

REGISTER_KERNEL(generated, KernelStep, run_kernel);

static int isa_level; // 3 for x86-64-v3, 4 for x86-64-v4, and otherwise 0

__attribute__((constructor)) static void choose_instruction_set(void) {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const char *limit = getenv("SHARDC_MAX_ISA");
  if ((limit && strcmp(limit, "portable") == 0) || !__builtin_cpu_supports("x86-64-v3"))
    return;
  isa_level = !(limit && strcmp(limit, "avx2") == 0) && __builtin_cpu_supports("x86-64-v4") ? 4 : 3;
#endif
}

static DeviceKernel *find_kernel(const char *name) {
  return find_registered_kernel(name, isa_level);
}

static const Device device = {
    .host_memory = true,
    .create = pool_create,
    .destroy = pool_destroy,
    .allocate = allocate,
    .release = memory_release,
    .upload = copy,
    .download = copy,
    .copy = copy,
    .zero = zero,
    .run = run,
    .find_kernel = find_kernel,
};

const ShardcBackend shardc_cpu_backend = {"cpu", &device, &thread_transport};
