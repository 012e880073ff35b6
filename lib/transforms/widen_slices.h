// Does elementwise work on slices at the size of the tensor that they are cut from, where that
// costs a rank next to nothing more. A slice is sharded anew, so its elements change ranks on the
// way out and again on the way back; at full size they stay where they are.
//
//   pad(u[2:] - u[:-2], 1, 1)   ->   where(1 <= iota < n - 1, shift(u, -1) - shift(u, 1), 0)
//   sum(held[-1] ** 2)          ->   sum(where(iota == n - 1, held ** 2, 0))
//
// The first takes most of its dimension. In the second, `held` has a pipeline's stages, one on each
// rank, so all ranks work for as long as the last one would.
#pragma once

#include "lib/ir/program.h"

// The program has its gradients, and is about to be planned.
void widen_slices(Program *program);
