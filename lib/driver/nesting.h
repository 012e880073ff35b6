// Counts how deep MLIR text nests, without parsing it.
#pragma once

// How deep brackets of all kinds may nest, counted through aliases. MLIR's parser recurses on
// them, and overflows its stack at about 3,000.
enum { MAX_NESTING = 512 };

// The first token that lies too deep, or NULL.
const char *find_deep_nesting(const char *text);
