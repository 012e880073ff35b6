// A collective as a transport receives it: bound to one rank's memory and one call's sizes.
#pragma once

#include "runtime/geometry/exchange.h"

// What one rank gives another. Packed, it is its boxes one after another, each in row-major order.
typedef struct {
  int peer; // may be the rank itself
  int64_t elements;
  int box_count;
  const Box *boxes; // `source` is in the sender's operand, `target` in the receiver's result
} Message;

// One tensor of a collective.
typedef struct {
  Exchange exchange; // `from->combiner` reduces
  DType type;
  int element_bytes;
  AxisList group; // the axes that data crosses
  const void *source;
  void *target; // may be `source` in an all-reduce
  int64_t source_elements, target_elements;
  bool is_ragged; // the messages follow from data, and not from the exchange's layouts
  int record;     // the elements that the combiner takes as one; 1 for the plain ones
  // In the order of the peers' positions in the group, without empty ones; none in an all-reduce.
  // A reduce-scatter receives the same boxes from every member, and combines them in that order.
  int send_count, receive_count;
  const Message *sends, *receives;
} Transfer;

// Every rank of the mesh gets every collective, in the same order, even if it has nothing to send.
typedef struct {
  CollectiveKind kind;
  int count;
  const Transfer *transfers;
} CollectiveStep;
