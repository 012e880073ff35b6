// The sizes at which the compiler changes its method. Any value of them gives a correct program.
//
// Tests lower them, so that small programs take the paths that otherwise only large ones take:
// with SHARDC_THRESHOLDS="logits_bytes=64,unrolled_chunks=2" a loss on 200 bytes of logits becomes
// a loop over chunks. Each name has an entry in test/Inputs/differential/thresholds.py.
#pragma once

#include <stdint.h>

// `usual`, or a smaller value that SHARDC_THRESHOLDS gives for `name`.
int64_t threshold(const char *name, int64_t usual);
