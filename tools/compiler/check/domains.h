// Which values make sense for an argument, judging by what the program does with it.
#pragma once

#include "lib/ops/ops.h"

// The Domain of each argument of the entry functions that has one, by name. The caller frees it.
GHashTable *argument_domains(Program *program);
