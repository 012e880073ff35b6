// In a native library, a custom op calls a C function that the user links: see shardc/custom.h.
#pragma once

#include "lib/ir/builder.h"
#include "lib/support/options.h"

#include <jansson.h>

// Declares each function once, at the location of its first op. Returns false after reporting every
// op that no C function can stand for, and every function that is certain to be missing.
bool declare_custom_functions(Builder *module, const Options *options);
json_t *custom_attributes(Op op); // of its step in the manifest
