// What moves between ranks when a tensor goes from one layout to another.
//
// Both layouts have the same whole shape. Going from [{"x"}, {}] to [{}, {"x"}] with x=2, a 4x6
// tensor's rank 0 keeps one 2x3 box, and receives another from rank 1.
#pragma once

#include "runtime/geometry/layout.h"

typedef enum {
  COLLECTIVE_ALL_REDUCE, // equal dimensions; the result's pending axes are some of the operand's
  COLLECTIVE_REDUCE_SCATTER, // a rank's result lies within its operand shard
  COLLECTIVE_ALL_GATHER,     // these three keep the pending axes, and never cross them
  COLLECTIVE_ALL_TO_ALL,
  COLLECTIVE_PERMUTE,
  COLLECTIVE_HALO, // the result is no layout of the operand: see halo.h
} CollectiveKind;

static inline bool collective_reduces(CollectiveKind kind) {
  return kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_REDUCE_SCATTER;
}

typedef struct Halo Halo;

typedef struct {
  CollectiveKind kind;
  const Layout *from, *to;
  const int64_t *symbols;
  const Halo *halo; // for COLLECTIVE_HALO
  // NULL, or for a permute between equal layouts in which each rank holds one row: the row that
  // each row is copied from, or -1.
  const int64_t *sources;
} Exchange;

// The axes that data may cross. A rank's peers are axes_member(&group, rank, position).
AxisList exchange_group(const Exchange *exchange);

// The bytes that a rank sends. In a group of n, that is (n-1)/n of its larger buffer for an
// all-gather or a reduce-scatter, twice that for an all-reduce, and otherwise what leaves it.
int64_t exchange_bytes_sent(const Exchange *exchange, int rank);

// How many elements `sender` gives `receiver`, which is in its group and may be itself. In a
// reduction every member gives its term. Otherwise a rank gets each element once, from itself if it
// can, and replicas of a shard take turns to serve the ranks that need it.
int64_t exchange_elements(const Exchange *exchange, int sender, int receiver);

enum { MAX_BOX_RANK = 6 };

// Strided elements of two dense shards. Offsets and strides count elements. There is at least
// one dimension, none is empty, and the last has stride 1 on both sides.
typedef struct {
  int rank;
  int64_t source, target;
  int64_t size[MAX_BOX_RANK], source_stride[MAX_BOX_RANK], target_stride[MAX_BOX_RANK];
} Box;

int64_t box_elements(const Box *box);

// Visits disjoint boxes that cover what the shard of `holder` in `from` and the shard of
// `receiver` in `to` have in common. Both ranks find the same boxes in the same order.
typedef void BoxVisitor(void *context, const Box *box);
void exchange_boxes(const Exchange *exchange, int holder, int receiver, BoxVisitor *visit,
                    void *context);
