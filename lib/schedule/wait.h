// Parts a collective's end from its start, so that a pass can put other ops between them.
#pragma once

#include "lib/ir/ir.h"

// Builds an spmd.wait just after the launch, and makes the launch's users use the wait.
void build_wait(Program *program, Op launch);
