// What the fuzz targets share. Each target is linked with libFuzzer by `make fuzz`, and with
// replay.c in every other build. A target fails by a sanitizer's report or an assertion.
#pragma once

#include "base/random.h"

#include <stddef.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

// Both change the bytes in place and return their new size, at most `room`. A target that knows its
// format defines the second.
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);

// Writes a file in a folder that is removed at exit. The path is valid until the next call.
const char *fuzz_file(const char *name, const void *bytes, size_t size);

void fuzz_touch(const void *bytes, size_t size); // reads them all, for the sanitizer to see
