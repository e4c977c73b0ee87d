// The real measurer: a crew builds each batch, and then times it on all its devices at once.
#pragma once

#include "measure/batch.h"
#include "measure/measurer.h"
#include "passes/plan.h"

typedef struct {
    const Pool *pool; // the spaces'; nothing may be interned in it while the measurer lives
    const Plan *plan;
    Space *const *spaces; // one for each task of the plan
    const Crew *crew;
    Cutoff cutoff;
    Precompiled analytic; // the kernels of the analytic schedules; may be empty
} RigSetup;

// It has the crew's workers until the arena goes.
Measurer *rig_create(Arena *arena, const RigSetup *setup);
