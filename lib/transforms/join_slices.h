// Makes one op of a chain of slices, pads and concatenations that moves a tensor by a little. The
// tensors in between have other sizes, and so other shards, and elements would travel twice.
//
//   slice(pad x), pad(pad x)         ->  pad x, with negative edges
//   slice(concatenate edge, x, edge) ->  concatenate edge, slice x
//   concatenate(slice x, slice x)    ->  concatenate_slices x, x
#pragma once

#include "lib/ir/program.h"

void join_slices(Program *program); // before planning
// After planning, spells out each spmd.concatenate_slices that needs no halo.
void separate_slices(Program *program);
