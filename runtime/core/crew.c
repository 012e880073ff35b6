#include "runtime/core/crew.h"

#include "runtime/core/counter.h"
#include "runtime/core/memory.h"
#include "runtime/geometry/util.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  Crew *crew;
  pthread_t thread;
} Member;

struct Crew {
  Counter started, finished;
  CrewWork *work; // NULL dismisses the members
  void *context;
  int size, threads;
  bool crowded;
  Member members[];
};

static int64_t crew_bytes(int size) {
  return (int64_t)(sizeof(Crew) + size * sizeof(Member));
}

static void *serve(void *argument) {
  Member *member = argument;
  Crew *crew = member->crew;
  for (uint32_t round = 1;; round++) {
    counter_wait(&crew->started, round, crew->crowded);
    if (!crew->work)
      return NULL;
    crew->work(crew->context, (int)(member - crew->members));
    counter_advance(&crew->finished, 1);
  }
}

ShardcStatus crew_create(int size, bool crowded, Crew **result) {
  void *memory;
  TRY(memory_allocate(crew_bytes(size), &memory));
  Crew *crew = memory;
  crew->size = size;
  crew->crowded = crowded;
  for (; crew->threads < size - 1; crew->threads++) {
    Member *member = &crew->members[crew->threads + 1];
    member->crew = crew;
    int error = pthread_create(&member->thread, NULL, serve, member);
    if (error) {
      crew_destroy(crew);
      return status_error("cannot start %d threads: %s", size, strerror(error));
    }
  }
  *result = crew;
  return NULL;
}

void crew_destroy(Crew *crew) {
  if (!crew)
    return;
  crew->work = NULL;
  counter_advance(&crew->started, 1);
  for (int i = 1; i <= crew->threads; i++)
    pthread_join(crew->members[i].thread, NULL);
  memory_release(crew, crew_bytes(crew->size));
}

void crew_run(Crew *crew, CrewWork *work, void *context) {
  uint32_t all_finished = __atomic_load_n(&crew->finished.value, __ATOMIC_RELAXED) + crew->threads;
  crew->work = work;
  crew->context = context;
  counter_advance(&crew->started, 1);
  work(context, 0);
  counter_wait(&crew->finished, all_finished, crew->crowded);
}

int available_cores(void) {
  cpu_set_t set;
  int64_t cores =
      sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : sysconf(_SC_NPROCESSORS_ONLN);
  FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
  char line[64], *rest;
  if (file && fgets(line, sizeof line, file)) {
    int64_t quota = strtoll(line, &rest, 10), period = strtoll(rest, NULL, 10);
    if (quota > 0 && period > 0)
      cores = smaller(cores, divide_up(quota, period));
  }
  if (file)
    fclose(file);
  return (int)larger(cores, 1);
}
