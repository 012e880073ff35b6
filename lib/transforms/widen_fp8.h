// 8-bit floats are stored, moved and sent, but no engine computes in them. Every other op takes its
// operands in a wider type, and its results are rounded once:
//
//   add %x, %y : f8E4M3FN   ->   cast (add (cast %x : f32), (cast %y : f32)) : f8E4M3FN
#pragma once

#include "lib/ir/builder.h"

bool computes_in_fp8(Op op);
// Builds the wider form of such an op, and stores the values that replace its results.
void widen_fp8(Builder *b, Op op, Value *results);
