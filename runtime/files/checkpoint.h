// What the runtime needs of a checkpoint beyond the shardc_file_* functions.
#pragma once

#include "runtime/core/status.h"

#include <stdbool.h>

// Opens the weights that an export has written into `folder`, whatever else lies there.
SHARDC_MUST_USE ShardcStatus checkpoint_open_export(const char *folder, ShardcTensorFile **file);

// The names of all its tensors. The file owns the list.
SHARDC_MUST_USE ShardcStatus checkpoint_names(ShardcTensorFile *file, const char ***names,
                                              int *count);

// Refuses the weights of an export that has replaced a library's by another program, or with
// `only_own` all but the library's own. `own` is the identifier of the library's export, or NULL.
SHARDC_MUST_USE ShardcStatus checkpoint_check_export(const ShardcTensorFile *file, const char *own,
                                                     bool only_own);
