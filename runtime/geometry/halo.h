// A rank's halo is what its windows read of a sharded dimension, and its shard lacks.
//
// Take 10 elements on 3 ranks, which hold 0-3, 4-7 and 8-9, and a window of 3 that is padded by 1.
// The halos are {4}, {3, 8} and {7}. Each rank has room for the largest, so the exchange gives a
// tensor of 3 * 2 along that dimension, and in the other dimensions the shard's own sizes.
#pragma once

#include "runtime/geometry/exchange.h"
#include "runtime/geometry/window.h"

enum { MAX_HALO_READERS = 8, MAX_HALO_RUNS = 2 * MAX_HALO_READERS };

// The positions are sharded by the same axes as the elements.
typedef struct {
  int64_t positions; // along a dimension of variable size, their number less that size
  SlidingWindow window;
} HaloReader;

// What several readers lack is sent once. Their windows have the same window_step. A dimension of
// variable size has one reader, whose window is a shift.
struct Halo {
  int64_t dim, count;
  HaloReader readers[MAX_HALO_READERS];
  // If set, the exchange gives only the halo of this one's halo, along a later dimension. Each
  // element then goes straight to a diagonal neighbour.
  const Halo *corner;
};

// The IR and the manifest write a halo's fields in order, and then those of its corner.
enum {
  READER_NUMBERS = sizeof(HaloReader) / sizeof(int64_t),
  MAX_HALO_NUMBERS = 2 * (2 + MAX_HALO_READERS * READER_NUMBERS)
};
bool halo_parse(const int64_t *numbers, int count, Halo halos[2]); // the second is for the corner
// Whether the result of a halo exchange fits its operand, and every window the operand's size.
bool halo_is_valid(const Exchange *exchange);

// Below, `part` is the dimension's only part, and a member is a rank's axes_position on its axes.
// Only halo_room, and the functions that take an Exchange, accept a variable size.

static inline const Part *halo_part(const Layout *layout, const Halo *halo) {
  return layout->dims[halo->dim]->parts;
}
static inline int64_t halo_step(const Halo *halo) {
  return window_step(&halo->readers[0].window);
}

// A member's share of `size` elements, or positions, that are sharded like the part.
Span member_span(const Part *part, int64_t size, int member);

// A member's halo, in the order in which it is stored. A run's elements are halo_step apart.
int halo_runs(const Halo *halo, const Part *part, int member, Span runs[MAX_HALO_RUNS]);
// The size of the largest, or for a variable size a bound on it.
int64_t halo_room(const Halo *halo, const Part *part);

// A run of one member's halo that another holds. Offsets are local, along the dimension.
typedef struct {
  int sender, receiver;
  int64_t source, target, count;
} HaloPiece;

// Visits all that a member sends, in a time that does not grow with the number of members.
typedef void HaloPieceVisitor(void *context, const HaloPiece *piece);
void halo_pieces(const Halo *halo, const Part *part, int sender, HaloPieceVisitor *visit,
                 void *context);

// What the functions of exchange.h give for a COLLECTIVE_HALO. These take ranks.
enum { ALL_RECEIVERS = -1 };
int64_t halo_elements(const Exchange *exchange, int sender, int receiver);
void halo_boxes(const Exchange *exchange, int sender, int receiver, BoxVisitor *visit,
                void *context);
