#include "lib/schedule/wait.h"

#include "lib/ops/build.h"

void build_wait(Program *program, Op launch) {
  g_autofree Value *values = g_new(Value, result_count(launch));
  int count = copy_results(launch, values);
  Builder b = builder_after(program, launch);
  Op wait = build_forwarding(&b, OP_WAIT, values, count, NO_ATTRS, 0);
  for (int i = 0; i < count; i++)
    route_uses_through(wait, i);
}
