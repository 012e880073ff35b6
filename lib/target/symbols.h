// The names in a lowered module. None comes from the model, but for what follows CUSTOM_PREFIX.
#pragma once

#define MANIFEST_SYMBOL "manifest"
#define CONSTANTS_SYMBOL "constants"
#define ENTRY_SYMBOL "entry%d"
#define KERNEL_SYMBOL "kernel%d"
#define DEVICE_SYMBOL "device"         // the nested module of a CUDA program's kernels
#define CUSTOM_PREFIX "shardc_custom_" // of the functions that the user links
