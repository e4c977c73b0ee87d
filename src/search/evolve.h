// Guided evolution: breeding schedules that the cost model likes, from those known to be good.
#pragma once

#include "search/population.h"

// Every schedule that the evolution met, with its predicted score. The first are the study's
// observations.
bool evolve(Arena *arena, Study *study, const CostModel *model, Random *random,
            Population *population, Error *error);
