// Whole tensors in host memory, read and written as doubles whatever their type.
#pragma once

#include "shardc/runtime.h"

#include <stdbool.h>

int64_t tensor_elements(const ShardcTensor *tensor);
double tensor_get(const ShardcTensor *tensor, int64_t index);
void tensor_set(ShardcTensor *tensor, int64_t index, double value);

// A copy with memory of its own, which is zeroed if `tensor` has no data.
ShardcTensor *tensor_copy(const ShardcTensor *tensor);
void tensor_free(void *tensor);

typedef enum {
  VERDICT_AGREES,
  VERDICT_DIFFERS,
  VERDICT_BOTH_NAN, // the tensors agree, but only if NaN is taken to equal NaN
} Agreement;

typedef struct {
  Agreement verdict;
  double relative; // |got - want| / |want| over the finite elements
  int64_t worst;   // the element that differs most, or the first NaN
} Comparison;

// The tensors have one type and shape. Integers and infinities have to be equal.
Comparison tensor_compare(const ShardcTensor *got, const ShardcTensor *want, double tolerance);
