// A set of schedules of one task, with the scores that the cost model gives them.
#pragma once

#include "search/model.h"

typedef struct {
    Schedule *schedules; // all different
    float *scores;
    int count, capacity;
    int scored; // the members before this one have a score
    Map members;
} Population;

Population population_create(Arena *arena, int capacity);

// Returns the member's number, whether it is new or not.
int population_admit(Population *population, Schedule schedule);

bool population_score(Population *population, const CostModel *model, const Study *study,
                      Error *error);

// The members' numbers, from the highest score down.
int *population_rank(Arena *arena, const Population *population);
