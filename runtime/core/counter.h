// A number that threads advance and others wait for. A waiter spins briefly, then sleeps.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  _Alignas(64) uint32_t value; // may wrap around
  uint32_t sleepers;
  int core; // on which it was last advanced
} Counter;

// What the thread wrote before is visible to those that then see the counter reach the new value.
void counter_advance(Counter *counter, uint32_t steps);

static inline bool counter_reached(const Counter *counter, uint32_t value) {
  return (int32_t)(__atomic_load_n(&counter->value, __ATOMIC_ACQUIRE) - value) >= 0;
}

// Waits for a moment without sleeping. If there are more threads than cores (`oversubscribed`), the
// awaited one may need this core, so the wait is shorter and yields at once.
bool counter_spin(const Counter *counter, uint32_t value, bool oversubscribed);
// Sleeps at most `seconds`, or without limit if that is 0. It may return early.
bool counter_sleep(Counter *counter, uint32_t value, double seconds);
void counter_wait(Counter *counter, uint32_t value, bool oversubscribed);
