// Ansor's evolutionary search: breeding schedules that the cost model likes, without measuring.
#pragma once

#include "search/model.h"

typedef struct {
    Schedule *schedules; // all different; the first are the study's observations
    float *scores;
    int count;
} Population;

// Every schedule that the evolution met, with its predicted score.
bool evolve(Arena *arena, Study *study, const CostModel *model, Random *random,
            Population *population, Error *error);
