// Counts how deep MLIR text nests, without parsing it.
#pragma once

#include "lib/ir/ir.h"

// How deep brackets of all kinds may nest, counted through aliases. MLIR's parser recurses on
// them, and overflows its stack at about 3,000.
enum { MAX_NESTING = 512 };

typedef struct {
  const char *token;
  bool is_affine; // an affine map or set, on whose every term the parser recurses
} Hazard;

// The first token that lies too deep or starts an affine map or set. It is NULL if there is none.
Hazard find_hazard(const char *text);
bool report_hazard(MlirLocation location, Hazard hazard); // returns false
