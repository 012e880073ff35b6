// Making and passing on statuses. None of this fails: without memory, the status says so.
#pragma once

#include "shardc/runtime.h"

#define NEVER_SUCCESS SHARDC_MUST_USE __attribute__((returns_nonnull))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

NEVER_SUCCESS ShardcStatus status_error(const char *format, ...) PRINTF_LIKE(1);
NEVER_SUCCESS ShardcStatus status_no_memory(void);
// Consumes `status`, and puts "context: " before its message. Success stays success.
SHARDC_MUST_USE ShardcStatus status_within(ShardcStatus status, const char *format, ...)
    PRINTF_LIKE(2);

#define TRY(expression)                                                                            \
  do {                                                                                             \
    ShardcStatus status_of_try = (expression);                                                     \
    if (status_of_try)                                                                             \
      return status_of_try;                                                                        \
  } while (0)

#define REQUIRE(condition, ...)                                                                    \
  do {                                                                                             \
    if (!(condition))                                                                              \
      return status_error(__VA_ARGS__);                                                            \
  } while (0)
