// The spmd dialect. Shapes and shardings are checked in C: see lib/ops/families.

include "shardc/dialect/Base.td"
include "shardc/dialect/Structure.td"
include "shardc/dialect/Elementwise.td"
include "shardc/dialect/Tensor.td"
include "shardc/dialect/Network.td"
include "shardc/dialect/Pooling.td"
include "shardc/dialect/Custom.td"
include "shardc/dialect/Collectives.td"
include "shardc/dialect/Halos.td"
include "shardc/dialect/Manual.td"
include "shardc/dialect/Ranks.td"
include "shardc/dialect/Lowering.td"
