// Makes intermediate values visible, by returning them as further results.
#pragma once

#include "lib/ir/function.h"

// The values that result `index` depends on, in program order, itself included. A loop or branch
// counts as one op. The caller frees the array of Value.
GArray *values_feeding(Program *program, Op function, int index);

// Appends results to the function. They are named by probe_name, counting from 0.
void add_probes(Program *program, Op function, const Value *values, int count);
char *probe_name(int index); // the caller frees it
