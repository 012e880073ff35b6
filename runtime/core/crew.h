// Threads that do one piece of work after another, together. The caller is member 0.
#pragma once

#include "runtime/core/status.h"

#include <stdbool.h>

typedef struct Crew Crew;
typedef void CrewWork(void *context, int member);

SHARDC_MUST_USE ShardcStatus crew_create(int size, bool crowded, Crew **crew);
void crew_destroy(Crew *crew);
// Returns when every member has done the work.
void crew_run(Crew *crew, CrewWork *work, void *context);

// The cores that this process may use, by its affinity and its container's quota.
int available_cores(void);
