// Building many candidates at once.
#pragma once

#include "lower/kernel.h"
#include "measure/cutoff.h"
#include "measure/toolchain.h"

typedef struct {
    const Kernel *kernel; // NULL: nothing to build
    const char *name;     // of its functions
    const char *library;  // the shared object that has them; NULL if it was not built
    const char *failure;  // why not; NULL too if time ran out
} Candidate;

// Writes the headers that kernels include.
bool batch_write_headers(Arena *arena, const char *folder, Error *error);

// Builds into `folder`, which must be just below the one with the headers, and gives up at
// the cutoff. Kernels share a library where they can, because starting the compiler and the linker
// costs as much as a small kernel.
bool batch_build(Arena *arena, const Toolchain *toolchain, const char *folder,
                 Candidate *candidates, int count, Cutoff cutoff, Error *error);
