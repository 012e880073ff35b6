// Every constant by which the compiler trades time against memory, or one kind of time against
// another. Any values give a correct program. None is fitted to a machine: see machine.c for those.
#pragma once

#include "lib/support/options.h"
#include "lib/support/threshold.h"

// ---- Grouping collectives

#define GROUP_UNIT_BYTES threshold("group_unit_bytes", 1 << 20)
// Bytes of collectives that wait for one launch, and that run ahead of their place to join one.
// More of either saves launches, and keeps more memory alive.
#define GROUP_WAITING_BYTES (32 * GROUP_UNIT_BYTES)
#define GROUP_EARLY_BYTES (4 * GROUP_UNIT_BYTES)
// The user of a waiting collective may wait too, if that keeps no value above this size alive.
#define NEGLIGIBLE_BYTES threshold("early_op_bytes", 64 << 10)

// ---- --memory-limit

// Grouping and hoisting may each hold 1/64 of the limit beyond what the plan holds.
enum { SLACK_DIVISOR = 64 };
