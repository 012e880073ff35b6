#include "runtime/core/counter.h"

#include "runtime/geometry/util.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

// Waking a sleeper takes tens of microseconds, which is little beside a wait of a millisecond.
static const double BUSY_SECONDS = 20e-6, YIELD_SECONDS = 1e-3,
                    OVERSUBSCRIBED_YIELD_SECONDS = 20e-6;

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

void counter_advance(Counter *counter, uint32_t steps) {
  __atomic_store_n(&counter->core, sched_getcpu(), __ATOMIC_RELAXED);
  __atomic_fetch_add(&counter->value, steps, __ATOMIC_SEQ_CST);
  if (__atomic_load_n(&counter->sleepers, __ATOMIC_SEQ_CST))
    syscall(SYS_futex, &counter->value, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool counter_spin(const Counter *counter, uint32_t value, bool oversubscribed) {
  bool yields =
      oversubscribed || __atomic_load_n(&counter->core, __ATOMIC_RELAXED) == sched_getcpu();
  for (double start = 0;;) {
    for (int i = 0; i < (yields ? 1 : 32); i++, relax())
      if (counter_reached(counter, value))
        return true;
    double now = seconds_now();
    start = start ? start : now;
    if (now - start > (oversubscribed ? OVERSUBSCRIBED_YIELD_SECONDS : YIELD_SECONDS))
      return false;
    if (yields || now - start > BUSY_SECONDS)
      sched_yield();
  }
}

bool counter_sleep(Counter *counter, uint32_t value, double seconds) {
  struct timespec limit = {(time_t)seconds, (long)(1e9 * (seconds - (double)(time_t)seconds))};
  __atomic_fetch_add(&counter->sleepers, 1, __ATOMIC_SEQ_CST);
  uint32_t seen = __atomic_load_n(&counter->value, __ATOMIC_SEQ_CST);
  if ((int32_t)(seen - value) < 0)
    syscall(SYS_futex, &counter->value, FUTEX_WAIT_PRIVATE, seen, seconds > 0 ? &limit : NULL);
  __atomic_fetch_sub(&counter->sleepers, 1, __ATOMIC_RELAXED);
  return counter_reached(counter, value);
}

void counter_wait(Counter *counter, uint32_t value, bool oversubscribed) {
  if (!counter_spin(counter, value, oversubscribed))
    while (!counter_sleep(counter, value, 0))
      continue;
}
