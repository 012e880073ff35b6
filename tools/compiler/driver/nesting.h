// Finds text on which MLIR's recursive parser would overflow its stack, without parsing it.
#pragma once

#include "lib/ir/ir.h"

typedef struct {
  const char *token;
  bool is_affine; // an affine map or set, on whose every term the parser recurses
} Hazard;

// The first token that lies too deep or starts an affine map or set. It is NULL if there is none.
Hazard find_hazard(const char *text);
bool report_hazard(MlirLocation location, Hazard hazard); // returns false
