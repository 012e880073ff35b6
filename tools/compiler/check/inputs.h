// The tensors that one function is checked on: its arguments, and all frozen parameters.
#pragma once

#include "lib/ir/function.h"
#include "tools/compiler/check/tensors.h"

typedef struct Inputs Inputs;

// Takes each tensor from the last of `files` (NULL-terminated, or NULL) that has it. The others
// are random, from the seed and their name, at the largest sizes and within their Domain. Returns
// NULL after reporting an error.
Inputs *inputs_create(Program *program, Op function, char **files, uint32_t seed);
void inputs_destroy(Inputs *inputs);

const ShardcTensor *inputs_find(const Inputs *inputs, const char *name); // or NULL
int inputs_count(const Inputs *inputs);
int inputs_random_count(const Inputs *inputs);
// Halves the random indices, since a program that adds an offset to them may go out of range.
// Returns false if they are all zero already.
bool inputs_lower_indices(Inputs *inputs);
ShardcStatus inputs_save(const Inputs *inputs, const char *path);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Inputs, inputs_destroy)
