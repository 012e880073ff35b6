// What cross-entropy and attention keep of each row for their backward steps.
#pragma once

#include "runtime/core/rank.h"
#include "runtime/geometry/util.h"

// In f32, max + log(sum) loses the second term when the first is large, so both parts are kept.
typedef struct {
  float value;
  float remainder; // what rounding took off the value; 0 where that is infinite
} LogSumExp;

static inline ShardcStatus check_lse(const ShardcLibrary *library, const Tensor *tensor) {
  const Layout *layout = layout_of(library, tensor);
  Place first = {0, library->bounds};
  REQUIRE(layout->rank > 0 && dim_local_size(layout->dims[layout->rank - 1], first) == 2,
          "its log-sum-exp needs a last dimension of size 2");
  return NULL;
}
