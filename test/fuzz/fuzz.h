// A harness defines LLVMFuzzerTestOneInput, and aborts where the code under test breaks a promise.
// `./dev fuzz` links it with libFuzzer; in other builds replay.c runs it on the files named.
#pragma once

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
