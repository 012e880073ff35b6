// Turns what a user hands over into a verified program.
#pragma once

#include "lib/ir/ir.h"

// `text` comes from read_input, and `name` is its file. Returns NULL after reporting an error.
Program *parse_input(MlirContext context, const GString *text, const char *name);
