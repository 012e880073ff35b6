// Runs a grid, one block at a time, with a fiber for each thread. A warp runs until all its lanes
// stand at the block's barrier, so warps drift as far apart as they legally can.
#include "test/cuda/emulator/emulator.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
alignas(32) unsigned char dynamic_shared[emulator::MAX_SHARED_BYTES];

namespace emulator {
namespace {

enum State { RUNNABLE, AT_EXCHANGE, AT_BARRIER, EXITED };
constexpr size_t STACK_BYTES = size_t{256} << 10;

// swapcontext makes a system call, so it only starts a fiber; the builtins switch from then on.
using Context = void *[5];

struct Thread {
  Context context;
  bool started;
  State state;
  uint32_t mask, value, received;
  int source;
};

Thread threads[MAX_BLOCK_THREADS];
Context scheduler;
const std::function<void()> *running_kernel;

#define SWITCHES_STACKS __attribute__((noinline, no_sanitize("address", "undefined")))

SWITCHES_STACKS void jump(Context to) {
  __builtin_longjmp(to, 1);
}

SWITCHES_STACKS void yield(State state) {
  Thread &self = threads[threadIdx.x];
  self.state = state;
  if (!__builtin_setjmp(self.context))
    jump(scheduler);
}

void thread_main() {
  for (;;) {
    (*running_kernel)();
    yield(EXITED);
  }
}

SWITCHES_STACKS void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_stack.ss_sp =
      mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

SWITCHES_STACKS void resume(unsigned index) {
  threadIdx = {index, 0, 0};
  if (__builtin_setjmp(scheduler))
    return;
  if (threads[index].started)
    jump(threads[index].context);
  threads[index].started = true;
  start_fiber();
}

unsigned in_order(unsigned step, unsigned count) {
  return reversed() ? count - 1 - step : step;
}

// Completes the exchange of `mask`, if all of its lanes have come to it or exited.
bool complete_exchange(Thread *warp, uint32_t mask) {
  uint32_t arrived = 0;
  for (int lane = 0; lane < WARP_LANES; lane++) {
    if (!(mask >> lane & 1) || warp[lane].state == EXITED)
      continue;
    if (warp[lane].state != AT_EXCHANGE || warp[lane].mask != mask)
      return false;
    arrived |= 1U << lane;
  }
  for (int lane = 0; lane < WARP_LANES; lane++) {
    if (!(arrived >> lane & 1))
      continue;
    require(arrived >> warp[lane].source & 1, "a shuffle reads a lane that takes no part in it");
    warp[lane].received = warp[warp[lane].source].value;
    warp[lane].state = RUNNABLE;
  }
  return true;
}

void run_warp(unsigned first) {
  Thread *warp = threads + first;
  for (bool waiting = true; waiting;) {
    for (unsigned step = 0; step < WARP_LANES; step++)
      if (unsigned lane = in_order(step, WARP_LANES); warp[lane].state == RUNNABLE)
        resume(first + lane);
    bool released = waiting = false;
    for (int lane = 0; lane < WARP_LANES; lane++)
      if (warp[lane].state == AT_EXCHANGE) {
        waiting = true;
        released |= complete_exchange(warp, warp[lane].mask);
      }
    require(released || !waiting,
            "lanes wait at a shuffle that the rest of its mask never reaches");
  }
}

void run_block(unsigned count) {
  for (unsigned index = 0; index < count; index++)
    threads[index].state = RUNNABLE;
  for (;;) {
    for (unsigned step = 0; step < count / WARP_LANES; step++)
      run_warp(in_order(step, count / WARP_LANES) * WARP_LANES);
    auto waiting = (unsigned)std::count_if(threads, threads + count,
                                           [](const Thread &t) { return t.state == AT_BARRIER; });
    if (waiting == 0)
      return;
    require(waiting == count, "only %u of %u threads reach a barrier", waiting, count);
    for (unsigned index = 0; index < count; index++)
      threads[index].state = RUNNABLE;
  }
}

} // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel) {
  gridDim = grid;
  blockDim = block;
  running_kernel = &kernel;
  ASAN_POISON_MEMORY_REGION(dynamic_shared, sizeof dynamic_shared);
  ASAN_UNPOISON_MEMORY_REGION(dynamic_shared, shared_bytes);
  for (unsigned y = 0; y < grid.y; y++)
    for (unsigned x = 0; x < grid.x; x++) {
      blockIdx = {in_order(x, grid.x), in_order(y, grid.y), 0};
      memset(dynamic_shared, 0xff, shared_bytes);
      run_block(block.x);
    }
}

void block_barrier() {
  yield(AT_BARRIER);
}

uint32_t warp_exchange(uint32_t mask, uint32_t value, int source) {
  Thread &self = threads[threadIdx.x];
  require(mask >> threadIdx.x % WARP_LANES & 1, "a lane is missing from its own shuffle mask");
  self.mask = mask;
  self.value = value;
  self.source = source;
  yield(AT_EXCHANGE);
  return self.received;
}

} // namespace emulator
