// The learned cost model, which any group of studies can share.
//
// It predicts a schedule's *score*, Ansor's label: the time of the task's leader over its own.
#pragma once

#include "search/study.h"

typedef enum {
    MODEL_PLAIN,   // Ansor's: trees learn the score itself, and know nothing until they have
    MODEL_GUIDED,  // the analytic model estimates it, and trees learn by what factor that is off
    MODEL_UNAIDED, // plain, and without the analytic estimates among its features; for benchmarks
} CostModelKind;

typedef struct CostModel CostModel;

CostModel *model_create(Arena *arena, CostModelKind kind);

// Whether the studies have had enough new trials to be worth fitting again.
bool model_is_stale(const CostModel *model, StudyList studies);
bool model_train(CostModel *model, StudyList studies, Error *error);
bool model_can_predict(const CostModel *model);

bool model_predict(const CostModel *model, const Study *study, const Schedule *schedules, int count,
                   float *scores, Error *error);

float model_score(const Study *study, double relative); // what a measured schedule scores
double model_relative(const Study *study, float score); // the reverse; 0 if there is no telling
