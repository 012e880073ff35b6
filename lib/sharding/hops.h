// Builds the ops that routes are made of.
#pragma once

#include "lib/ir/builder.h"

// A local slice or a collective that takes `value` to `layout`. `reason` may be NULL.
Value build_hop(Builder *b, OpKind kind, Value value, const Layout *layout, const char *reason);
