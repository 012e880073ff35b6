// Gives each op that reads along a sharded dimension through a window what its rank lacks.
//
//   y = slice x start [1]     ->     h = halo x           one element from the next rank
//                                    y = splice x, h
//
// An op that computes, such as a convolution, stays, and takes the splice as its operand. Several
// dimensions are spliced one after another, and a corner is the halo of a halo.
#pragma once

#include "lib/ir/program.h"

// The program is propagated, and still has its spmd.reshard ops.
void insert_halos(Program *program);
