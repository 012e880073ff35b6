// MLIR compares extents as text, so `m*n` and `n*m` would be different types.
#pragma once

#include "lib/ir/program.h"

// Gives each value of a verified program the type that the passes would build for it.
void respell_types(Program *program);
