// Turns what a user hands over into a verified program.
#pragma once

#include "lib/ir/ir.h"

// How deep brackets of all kinds may nest, counted through aliases. MLIR's parser recurses on
// them, and overflows its stack at about 3,000. In bytecode, it bounds what the brackets stand for.
enum { MAX_NESTING = 512 };

// `text` comes from read_input, and `name` is its file. Returns NULL after reporting an error.
Program *parse_input(MlirContext context, const GString *text, const char *name);
