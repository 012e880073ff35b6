// Which values make sense for an argument, judging by what the program does with it.
#pragma once

#include "lib/ir/ir.h"

typedef struct {
  int64_t index_bound; // it becomes an index into this many elements; 0 if it does not
  bool positive;       // it reaches a root or a logarithm with its sign
} Domain;

// The Domain of each argument of the entry functions that has one, by name. The caller frees it.
GHashTable *argument_domains(Program *program);
