// How far a study's trials have explored around its best.
//
// Ansor measures the schedules with the highest scores. With a few trials a round those would be
// copies of the best that differ where it hardly matters, since the model is surest of them. So a
// schedule also earns a bonus for changing what has seldom been changed, in a stage that takes
// time.
#pragma once

#include "search/study.h"

// A schedule's *structure* is its algorithm and the stages that it fuses. The other decisions of a
// good schedule with one structure say little about those of another.
int coverage_structure(const Schedule *schedule);

enum { STRUCTURE_COUNTERS = 251 }; // two structures may share one

// How often trials have departed from the best in each way.
typedef struct {
    const Schedule *best;
    const Cost *cost;
    int decisions[MAX_STAGES][DECISION_COUNT][2]; // down, up
    int restructured;                             // trials with another structure than the best's
    int structures[STRUCTURE_COUNTERS];
} Coverage;

Coverage coverage_of(const Study *study);
void coverage_add(Coverage *coverage, const Schedule *schedule);

// What to add to the schedule's predicted score.
double coverage_bonus(const Coverage *coverage, const Schedule *schedule);
