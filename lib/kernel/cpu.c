// A kernel for one CPU thread: a range of items, in explicit vectors that LLVM fits to the machine.

#include "lib/kernel/schedule.h"
#include "lib/kernel/targets.h"

enum {
  VECTOR_WIDTH = 16,
  COLUMN_WIDTH = 64, // a walk down columns uses several cache lines of each row
  SHORTEST_ROW = 5,  // with shorter rows, a vector spans several rows
};

static int fitted_width(const Body *body, const LoopNest *nest, int width) {
  while (width > 1 && width / 2 >= innermost_bound(body, nest))
    width /= 2;
  return width;
}

static int item_width(const Body *body) {
  const LoopNest *items = body_nest(body, ITEM_NEST);
  // Each lane would walk along a row of its own.
  if (body->ordered && !body->columns)
    return 1;
  int64_t row = innermost_bound(body, items);
  if (row < VECTOR_WIDTH && row == innermost_factor(items))
    return (int)row;
  return fitted_width(body, items, body->columns ? COLUMN_WIDTH : VECTOR_WIDTH);
}

static int inner_width(const Schedule *s, const LoopNest *nest) {
  return fitted_width(s->e.body, nest, VECTOR_WIDTH);
}

static void share_sweep(Schedule *s, Sweep *sweep, const LoopNest *nest) {
  sweep_range(s, sweep, llvm_index(&s->e.b, 0), emit_extent(&s->e, nest->size),
              innermost_factor(nest) % s->e.width == 0);
}

static Value *load_all(Builder *b, Value array, MlirType type, int count) {
  Value *values = g_new(Value, count);
  for (int i = 0; i < count; i++)
    values[i] = llvm_load(b, type, llvm_address(b, array, type, llvm_index(b, i)), 0);
  return values;
}

KernelLaunch define_cpu_kernel(Builder *module, const char *name, const Body *body) {
  MlirType pointer = llvm_pointer(module, 0), i64 = llvm_type(module, I64, 1);
  Op function =
      llvm_function(module, name, NO_TYPE, COUNTED(MlirType, pointer, pointer, i64, i64, pointer));
  Schedule s = {.e = {llvm_define(module, function), body, .has_masked_vectors = true, .width = 1},
                .across_items = prefers_across_items(body, SHORTEST_ROW),
                .inner_width = inner_width,
                .share_sweep = share_sweep,
                .team = 1};
  Builder *b = &s.e.b;
  Value arguments[5];
  for (int i = 0; i < 5; i++)
    arguments[i] = mlirBlockGetArgument(b->block, i);
  g_autofree Value *buffers = load_all(b, arguments[0], pointer, buffer_count(body));
  g_autofree Value *sizes = load_all(b, arguments[1], i64, size_count(body));
  s.e.buffers = buffers;
  s.e.sizes = sizes;
  s.e.fault = arguments[4];

  const LoopNest *items = body_nest(body, ITEM_NEST);
  if (s.across_items)
    s.e.width = item_width(body);
  // Where vectors tile the rows, the runtime hands out whole ones and no mask is needed.
  bool whole = innermost_factor(items) % s.e.width == 0;
  KernelLaunch launch = {1, whole ? s.e.width : 1};
  Value unit = llvm_index(b, launch.items_per_unit);
  Sweep *sweep = schedule_begin(&s);
  Value begin = llvm_binary(b, S_MUL, arguments[2], unit);
  sweep_range(&s, sweep, begin, llvm_binary(b, S_MUL, arguments[3], unit), whole);
  schedule_end(&s, sweep);
  llvm_return(b);
  return launch;
}
