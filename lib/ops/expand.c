#include "lib/ops/ops.h"
