// A call of a function that the user has linked. The back end only adds its stream.
#pragma once

#include "runtime/core/rank.h"
#include "shardc/custom.h"

typedef struct {
  const char *name;
  ShardcCustomFunction *function;
  ShardcCustomCall call;
} CustomStep;

static inline ShardcStatus call_custom(const CustomStep *step, void *stream) {
  ShardcCustomCall call = step->call;
  call.stream = stream;
  const char *failure = step->function(&call);
  return failure ? status_error("%s failed: %s", step->name, failure) : NULL;
}
