// The spmd dialect's ops: builders for them, and their descriptions, which lib/ops/families holds.
#pragma once

#include "lib/ir/interfaces.h"
#include "lib/ops/build.h"

// A context with the dialects that shardc reads and writes. Unregistered ops parse. The first call
// registers the ops' descriptions.
MlirContext context_create(void);
