// Rewrites convenient forms of ops to the basic ones.
#pragma once

#include "lib/ir/program.h"

// Applies OpInfo's `expand` throughout the module until none applies. Annotations stay.
void expand_ops(Program *program);
