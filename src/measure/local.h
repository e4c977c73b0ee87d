// The measurer for this machine: it builds on all cores, and then times in a worker process.
#pragma once

#include "measure/measurer.h"
#include "measure/worker.h"
#include "passes/plan.h"

typedef struct {
    const Pool *pool; // the spaces'; nothing may be interned in it while the measurer lives
    const Plan *plan;
    Space *const *spaces; // one for each task of the plan
    const Target *target;
    int threads;
    const Toolchain *toolchain;
    Cutoff cutoff;
} LocalSetup;

// Its process and files last until the arena goes.
Measurer *local_measurer(Arena *arena, const LocalSetup *setup, Error *error);
