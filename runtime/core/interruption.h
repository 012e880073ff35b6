// Stops long work when the session's caller asks for it, as after Ctrl-C.
//
// The first rank runs on the caller's thread, and calls the caller's check now and then. A call
// that has not written any state stops at once. One that has gets time to finish, since stopping it
// would leave the state partly updated.
#pragma once

#include "runtime/core/status.h"

#include <stdbool.h>

typedef struct {
  ShardcInterruptCheck *check; // or NULL
  void *context;
  bool is_watching; // the current work may be stopped
  int progress;     // of that work; accessed atomically
  bool stopped_part_way;
  double start, next_check;
  double deadline;     // for finishing, or 0 until a stop is asked for
  double longest_call; // in seconds, of those that have updated state and finished
} Interruption;

// `stops_cleanly` is false if the ranks cannot agree in time on whether any has written state.
void interruption_begin(Interruption *interruption, bool stops_cleanly);
// Returns true if the work was stopped although it may have written state.
bool interruption_end(Interruption *interruption, bool has_updated_state);

// May fail the current work. Any rank may call it, on the rank's own thread.
void interruption_poll(ShardcRank *rank);
// Precedes a step that writes state. If it returns false, the work has failed.
bool interruption_allows_write(ShardcRank *rank);
