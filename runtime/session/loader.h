#pragma once

#include "runtime/core/library.h"

// Fills the library from its model's manifest.
SHARDC_MUST_USE ShardcStatus manifest_decode(ShardcLibrary *library);
// dlopen, for another of the runtime's own libraries.
void *open_beside_runtime(const char *name, int flags);
