// Builds the collectives that one op of the partitioned program becomes. Its tensors go through
// their steps together, so that those of a grouped launch are still sent together.
#pragma once

#include "lib/cost/machine.h"
#include "lib/ops/localization.h"
#include "lib/sharding/manual.h"

typedef struct {
  Builder *b;
  Positions *positions;
  const Machine *machine;
  GHashTable *known_rounds; // of GArray, for rounds.c
  GArray *requests;
} GroupLauncher;

typedef struct {
  OpKind kind; // one of the OP_GROUP_*
  AxisList axes;
  Combiner combiner;
  MlirAttribute sources;
} GroupCall;

// Asks for a collective on *value, which launch_requests replaces by its result. Dimension 0 need
// not exist or divide: the collective then works on the elements in row-major order.
void request(GroupLauncher *launcher, GroupCall call, Value *value);
// Builds one op for all requests with the same call and element type.
void launch_requests(GroupLauncher *launcher);

// One operand of a local slice or a collective. `value` starts in the first layout, and ends in the
// second.
typedef struct {
  const Layout *from, *to;
  Value value;
  // Of a sum in which all ranks but one have -0. Those are the bits of the least integer, so the
  // ranks can take a maximum of integers instead.
  bool is_sent_as_bits;
} MovedTensor;

// For all-reduce and reduce-scatter, and for the other kinds. No tensor is empty.
void localize_reductions(GroupLauncher *launcher, MovedTensor *tensors, int count);
void localize_exchanges(GroupLauncher *launcher, MovedTensor *tensors, int count);
void localize_halos(GroupLauncher *launcher, const LocalOp *local);

// The axes of `set` that are not in `removed`, which must lie in it.
AxisList axes_without(AxisList set, const AxisList *removed);
AxisList dim_axes(const DimSharding *dim); // of all its parts, in order
