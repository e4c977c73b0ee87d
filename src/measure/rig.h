// The real measurer: a crew builds each batch, and then times it on all its devices at once.
#pragma once

#include "measure/crew/crew.h"
#include "measure/measurer.h"
#include "passes/plan.h"

typedef struct {
    const Pool *pool; // the spaces'; nothing may be interned in it while the measurer lives
    const Plan *plan;
    Space *const *spaces; // one for each task of the plan
    const Crew *crew;
    Cutoff cutoff;
} RigSetup;

// It has the crew's workers until the arena goes.
Measurer *rig_create(Arena *arena, const RigSetup *setup);
