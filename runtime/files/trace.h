// A rank's timeline. Recording does nothing unless the session was asked for a trace.
#pragma once

#include "runtime/core/rank.h"
#include "runtime/geometry/util.h"

typedef struct Trace Trace;

static inline double trace_begin(const ShardcRank *rank) {
  return rank->trace ? seconds_now() : 0;
}

// Records what lasted from `begin` until now. The strings must last as long as the library.
void trace_end(ShardcRank *rank, double begin, const char *category, const char *name);

SHARDC_MUST_USE ShardcStatus trace_create(ShardcRank *rank);
SHARDC_MUST_USE ShardcStatus trace_write(const ShardcRank *ranks, int count, const char *path);
