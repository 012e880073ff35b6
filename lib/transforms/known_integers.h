// Computes a tensor of integers at compile time, as for the indices `(arange(n) + 1) % n`.
#pragma once

#include "lib/ir/ir.h"

// Its elements, as int64_t in row-major order. NULL unless it comes from constants and iotas by
// elementwise arithmetic, in f32, f64 or integers, that stays within 32 bits.
GArray *known_integers(Program *program, Value integers);
