// The generated kernels of the pooling ops, which store no windows.
#pragma once

#include "lib/kernel/body.h"
#include "lib/ops/pooling.h"

void generate_pool(Body *body, Op op);
void generate_pool_argmax(Body *body, Op op);
void generate_unpool(Body *body, Op op);
