#include "search/model.h"

#include "search/features.h"
#include "search/trees.h"

#include <math.h>

enum { FEWEST_NEW_TRIALS = 16 };

struct CostModel {
    Trees *trees;
    int trials; // that its studies had when it was fitted
};

CostModel *model_create(Arena *arena) {
    CostModel *model = arena_new(arena, CostModel);
    model->trees = trees_create(arena);
    return model;
}

// A loser that was timed faster than the best was lucky.
float model_score(const Study *study, double relative) {
    return (float)fmin(study->relative / relative, 1);
}

// Fills in the features, and returns the analytic estimate of the score.
static float describe(const Study *study, const Schedule *schedule, float *features) {
    Cost cost = schedule_cost(study->space, schedule);
    features_extract(study->task, schedule, &cost, &study->cost, features);
    return (float)fmin(fmax(study->cost.cycles, 1) / fmax(cost.cycles, 1), 1);
}

// A study's first trial is its baseline, which teaches nothing.
static int trials_of(const Study *studies, int count) {
    int trials = 0;
    for (int i = 0; i < count; i++)
        trials += studies[i].trials - 1;
    return trials;
}

bool model_is_stale(const CostModel *model, const Study *studies, int count) {
    int fresh = trials_of(studies, count) - model->trials;
    return fresh >= FEWEST_NEW_TRIALS && (fresh >= model->trials / 8 || fresh >= MOST_OBSERVATIONS);
}

bool model_train(CostModel *model, const Study *studies, int count, Error *error) {
    size_t capacity = 0;
    for (int i = 0; i < count; i++)
        capacity += (size_t)studies[i].observations.count;
    Arena *arena = arena_create();
    float *features = arena_array(arena, float, capacity *FEATURE_COUNT);
    float *errors = arena_array(arena, float, capacity);
    float *scores = arena_array(arena, float, capacity);
    size_t rows = 0;
    for (const Study *study = studies; study < studies + count; study++) {
        list_each (seen, study->observations) {
            scores[rows] = model_score(study, seen->relative);
            float estimate = describe(study, &seen->schedule, features + rows * FEATURE_COUNT);
            errors[rows] = logf(scores[rows] / estimate);
            rows++;
        }
    }
    // Weighting by the score spends the trees on telling fast schedules apart.
    bool is_fitted =
        trees_fit(model->trees, (Table){features, (int)rows, FEATURE_COUNT}, errors, scores, error);
    arena_destroy(arena);
    model->trials = trials_of(studies, count);
    return is_fitted;
}

bool model_predict(const CostModel *model, const Study *study, const Schedule *schedules, int count,
                   float *scores, Error *error) {
    Arena *arena = arena_create();
    float *features = arena_array(arena, float, (size_t)count *FEATURE_COUNT);
    float *errors = arena_array(arena, float, count);
    for (int i = 0; i < count; i++)
        scores[i] = describe(study, &schedules[i], features + (size_t)i * FEATURE_COUNT);
    bool is_predicted =
        trees_predict(model->trees, (Table){features, count, FEATURE_COUNT}, errors, error);
    for (int i = 0; i < count; i++)
        scores[i] *= expf(errors[i]);
    arena_destroy(arena);
    return is_predicted;
}
