// What the cost model sees of a schedule: the terms of the analytic model, and the decisions.
// Features are computed when they are needed and never stored, so they may change at any time.
#pragma once

#include "schedule/cost.h"

enum {
    COST_TERMS = sizeof(StageCost) / sizeof(double),
    FEATURED_STAGES = 3,
    FEATURE_COUNT = 7 + COST_TERMS + FEATURED_STAGES * (COST_TERMS + DECISION_COUNT),
};

// `best` is the cost of the task's leader. Terms relative to it mean the same in
// every task, so that what one task teaches carries over to the others.
void features_extract(const Task *task, const Schedule *schedule, const Cost *cost,
                      const Cost *best, float features[FEATURE_COUNT]);
