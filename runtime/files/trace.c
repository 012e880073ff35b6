#include "runtime/files/trace.h"

#include "runtime/files/output.h"

enum { MAX_EVENTS = 1 << 20 }; // per rank; later ones are dropped

typedef struct {
  double begin, end;
  const char *category, *name, *location;
} Event;

struct Trace {
  int count;
  Event events[MAX_EVENTS];
};

ShardcStatus trace_create(ShardcRank *rank) {
  ALLOCATE(rank, rank->trace, 1);
  return NULL;
}

void trace_end(ShardcRank *rank, double begin, const char *category, const char *name) {
  Trace *trace = rank->trace;
  if (trace && trace->count < MAX_EVENTS)
    trace->events[trace->count++] =
        (Event){begin, seconds_now(), category, name, rank->step ? rank->step->location : NULL};
}

static void write_event(Output *output, const char *separator, json_t *event) {
  output_write(output, separator, 2);
  output_write_json(output, event, JSON_COMPACT | JSON_REAL_PRECISION(15));
}

static void write_rank(Output *output, const ShardcRank *rank, const char *separator) {
  write_event(output, separator,
              json_pack("{ss ss si si s{so}}", "ph", "M", "name", "thread_name", "pid", 1, "tid",
                        rank->index + 1, "args", "name", json_sprintf("rank %d", rank->index)));
  for (int i = 0; i < rank->trace->count; i++) {
    const Event *event = &rank->trace->events[i];
    write_event(output, ",\n",
                json_pack("{ss ss ss si si sf sf s{ss*}}", "ph", "X", "cat", event->category,
                          "name", event->name, "pid", 1, "tid", rank->index + 1, "ts",
                          1e6 * event->begin, "dur", 1e6 * (event->end - event->begin), "args",
                          "location", event->location));
  }
}

ShardcStatus trace_write(const ShardcRank *ranks, int count, const char *path) {
  static const char opening[] = "{\"traceEvents\": ", closing[] = "\n]}\n";
  Output output = output_open(path);
  output_write(&output, opening, sizeof opening - 1);
  for (int i = 0; i < count; i++)
    write_rank(&output, &ranks[i], i ? ",\n" : "[\n");
  output_write(&output, closing, sizeof closing - 1);
  return output_close(&output, NULL);
}
