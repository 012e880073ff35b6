#include "lib/kernel/tiles.h"

#include "lib/kernel/position.h"
#include "lib/support/threshold.h"

// A tile of f32 is one cache line wide. Fewer items fit in the cache without tiles.
enum { TILE_WIDTH = 16, TILE_HEIGHT = 64 };
#define FEW_ITEMS threshold("tiled_items", 1 << 14)

// How an offset changes from one iteration of a loop to the next.
typedef enum { INVARIANT, CONTIGUOUS, STRIDED } Stride;

static Stride stride_of(Scalar node, const Stride *strides, int loop) {
  if (node->opcode == S_LOOP)
    return node->detail == loop ? CONTIGUOUS : INVARIANT;
  Stride stride = INVARIANT;
  for (int i = 0; i < 3 && node->args[i]; i++)
    stride = MAX(stride, strides[node->args[i]->id]);
  return stride == INVARIANT || node->opcode == S_ADD || node->opcode == S_SUB ? stride : STRIDED;
}

// Returns one stride per node. The caller frees them.
static Stride *strides_along(const Body *body, int loop) {
  Stride *strides = g_new(Stride, body->nodes->len);
  for (guint id = 0; id < body->nodes->len; id++)
    strides[id] = stride_of(body->nodes->pdata[id], strides, loop);
  return strides;
}

// Finds a load that is strided in the innermost loop, and returns an outer loop in which it is
// contiguous; or -1.
static int crossing_loop(const Body *body, const LoopNest *nest) {
  g_autofree Stride *inner = strides_along(body, nest->count - 1);
  for (int loop = nest->count - 2; loop >= 0; loop--) {
    g_autofree Stride *outer = strides_along(body, loop);
    for (guint id = 0; id < body->nodes->len; id++) {
      Scalar node = body->nodes->pdata[id];
      if (node->opcode == S_LOAD && inner[node->args[0]->id] == STRIDED &&
          outer[node->args[0]->id] == CONTIGUOUS)
        return loop;
    }
  }
  return -1;
}

// Splits off a minor loop of at most `most` iterations, a power of two. Returns the minor loop.
static int split_off(Body *body, LoopNest *nest, int loop, int64_t most) {
  int64_t constant = nest->loops[loop]->constant;
  Extent minor = size_extent(body->program, MIN(constant & -constant, most));
  if (extent_is(minor, 1) || extent_bound(body->program, nest->loops[loop]) <= most)
    return loop;
  split_loop(body->program, nest, loop, minor);
  return loop + 1;
}

bool tile_items(Body *body) {
  LoopNest *nest = body_nest(body, ITEM_NEST);
  if (body->nests->len > 1 || nest->count < 2 || nest->count > MAX_LOOPS - 2 ||
      nest->loops[nest->count - 1]->constant % TILE_WIDTH ||
      extent_bound(body->program, nest->size) < FEW_ITEMS)
    return false;
  int across = crossing_loop(body, nest);
  if (across < 0)
    return false;
  across = split_off(body, nest, across, TILE_HEIGHT);
  int target = split_off(body, nest, nest->count - 1, TILE_WIDTH) - 1;
  Extent moved = nest->loops[across];
  for (int loop = across; loop < target; loop++) {
    nest->loops[loop] = nest->loops[loop + 1];
    nest->digits[loop + 1] = loop;
  }
  nest->loops[target] = moved;
  nest->digits[across] = target;
  return true;
}
