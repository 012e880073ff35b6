// Dimensions that pass from op to op unchanged form a class, and reshapes relate one class to
// another. That tells a matmul that its 2304 columns will be read as 3*12*64, and every op which
// axes the annotations mean to spread it over.
#pragma once

#include "lib/planner/graph.h"

// Fills in each role's `patterns`, and adds to its `wanted_axes`.
void describe_classes(Graph *graph);
