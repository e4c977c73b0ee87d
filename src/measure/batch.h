// Building many candidates at once.
//
// The unit of building is the phase, because a mutation usually changes one phase of a kernel and
// the others can stay as they were built. Phases share a library, because starting the compiler and
// the linker costs as much as a small phase.
#pragma once

#include "lower/kernel.h"
#include "measure/cutoff.h"
#include "measure/toolchain.h"
#include "runtime/worker.h"

// The machine code of one phase.
typedef struct {
    uint64_t hash;   // of its source
    int batch;       // that built it
    KtRoutine place; // the library's name is empty until then
} Routine;

typedef struct {
    const Kernel *kernel;
    Routine *routines;   // one for each phase
    uint64_t hash;       // of its task and all its source
    const char *failure; // why it was not built; NULL too if time ran out
} Candidate;

Candidate candidate_create(Arena *arena, const Kernel *kernel);
bool candidate_is_built(const Candidate *candidate);

// Writes the headers that kernels include.
bool batch_write_headers(Arena *arena, const char *folder, Error *error);

typedef struct Batch Batch;

// `folder` has the headers. Each batch in it needs a number of its own.
Batch *batch_create(Arena *arena, const char *folder, int number);

// `earlier` may be NULL, or a built candidate whose routines are used where they fit. New functions
// are named `stem` and a number from `serial`.
void batch_add(Batch *batch, Candidate *candidate, const Candidate *earlier, const char *stem,
               int *serial);

bool batch_build(Batch *batch, const Toolchain *toolchain, Cutoff cutoff, Error *error);

void batch_remove(const char *folder, int number); // its files
