// Whole tensors for tests, read and written as doubles. A failed check ends the program.
#pragma once

#include "runtime/geometry/layout.h"
#include "runtime/geometry/util.h"
#include "shardc/runtime.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

// Memory lasts until the next case begins. The case's name is printed if it fails.
void begin_case(const char *format, ...) PRINTF(1);
int end_cases(void); // returns how many there were
void *case_memory(int64_t bytes);
const char *text(const char *format, ...) PRINTF(1);
_Noreturn void fail(const char *format, ...) PRINTF(1);
void must(ShardcStatus status);
// Prints the message of a status, for FileCheck.
void show(const char *label, ShardcStatus status);

#define EXPECT(condition)                                                                          \
  ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))

double random_real(void); // from -1 to 1; seeded alike in every process
int64_t random_below(int64_t bound);

int64_t element_count(const ShardcTensor *tensor);
double get(const ShardcTensor *tensor, int64_t index);
void set(ShardcTensor *tensor, int64_t index, double value);
void randomize(ShardcTensor *tensor, double scale);
double *doubles(int64_t count); // zeros

// Each element must be within `roundings` of the type's precision, relative to the largest.
// Infinities and NaNs must match, and integers exactly.
void expect_close(const char *name, const ShardcTensor *got, const double *wanted,
                  double roundings);
