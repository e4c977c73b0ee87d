// The learned cost model, which any group of studies can share.
//
// It predicts a schedule's *score*, Ansor's label: the time of the task's best over its own. The
// analytic model gives the first estimate, and trees learn by what factor that is off. So it is
// useful before it has seen a single measurement.
#pragma once

#include "search/study.h"

typedef struct CostModel CostModel;

CostModel *model_create(Arena *arena);

// Whether the studies have had enough new trials to be worth fitting again.
bool model_is_stale(const CostModel *model, const Study *studies, int count);
bool model_train(CostModel *model, const Study *studies, int count, Error *error);

bool model_predict(const CostModel *model, const Study *study, const Schedule *schedules, int count,
                   float *scores, Error *error);

float model_score(const Study *study, double relative); // what a measured schedule scores
