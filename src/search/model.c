#include "search/model.h"

#include "schedule/space.h"
#include "search/features.h"
#include "search/trees.h"

#include <math.h>

enum { FEWEST_NEW_TRIALS = 16 };

// Guided trees are smaller than Ansor's: they have only the analytic model's error to learn.
static const TreeShape shapes[] = {
    [MODEL_PLAIN] = {.depth = 10, .least_leaf_weight = 0, .least_gain = 1},
    [MODEL_GUIDED] = {.depth = 5, .least_leaf_weight = 2},
    [MODEL_UNAIDED] = {.depth = 10, .least_leaf_weight = 0, .least_gain = 1},
};

struct CostModel {
    CostModelKind kind;
    int columns; // features
    Trees *trees;
    int trials; // that its studies had when it was fitted
    int rows;   // that it was fitted to
};

CostModel *model_create(Arena *arena, CostModelKind kind) {
    CostModel *model = arena_new(arena, CostModel);
    *model = (CostModel){kind, kind == MODEL_UNAIDED ? COUNTED_FEATURES : ANALYTIC_FEATURES,
                         trees_create(arena, shapes[kind])};
    return model;
}

// A loser that was timed faster than the leader was lucky.
float model_score(const Study *study, double relative) {
    return (float)fmin(study->leader.relative / relative, 1);
}

double model_relative(const Study *study, float score) {
    return score > 0 && isfinite(study->leader.relative) ? study->leader.relative / score : 0;
}

// Fills in the features, and returns the analytic estimate of the score.
static float describe(const CostModel *model, const Study *study, const Schedule *schedule,
                      float *features) {
    Cost cost = study_cost(study, schedule);
    if (model->kind == MODEL_UNAIDED)
        features_counted(study->space, schedule, &cost, features);
    else
        features_analytic(study->task, schedule, &cost, &study->cost, features);
    return (float)fmin(fmax(study->cost.cycles, 1) / fmax(cost.cycles, 1), 1);
}

// Each study's first trial is its baseline, which teaches a guided model nothing.
static int trials_of(const CostModel *model, StudyList studies) {
    int trials = 0;
    list_each (study, studies)
        trials += (*study)->trials - (model->kind == MODEL_GUIDED);
    return trials;
}

bool model_is_stale(const CostModel *model, StudyList studies) {
    int fresh = trials_of(model, studies) - model->trials;
    if (model->kind != MODEL_GUIDED)
        return fresh > 0;
    return fresh >= FEWEST_NEW_TRIALS && (fresh >= model->trials / 8 || fresh >= MOST_OBSERVATIONS);
}

bool model_train(CostModel *model, StudyList studies, Error *error) {
    size_t capacity = 0, columns = (size_t)model->columns;
    list_each (study, studies)
        capacity += (size_t)(*study)->observations.count;
    SCRATCH(arena);
    float *features = arena_array(arena, float, capacity *columns);
    float *targets = arena_array(arena, float, capacity);
    float *scores = arena_array(arena, float, capacity);
    size_t rows = 0;
    list_each (study, studies) {
        if (target_is_gpu((*study)->space->target))
            trees_keep_to_cpu(model->trees);
        list_each (seen, (*study)->observations) {
            float score = scores[rows] = model_score(*study, seen->relative);
            float estimate = describe(model, *study, &seen->schedule, features + rows * columns);
            targets[rows++] = model->kind != MODEL_GUIDED ? score : logf(score / estimate);
        }
    }
    // Weighting by the score spends the trees on telling fast schedules apart.
    Table table = {features, (int)rows, model->columns};
    model->trials = trials_of(model, studies);
    model->rows = (int)rows;
    return !rows || trees_fit(model->trees, table, targets, scores, error);
}

bool model_can_predict(const CostModel *model) {
    return model->kind == MODEL_GUIDED || model->rows > 0;
}

bool model_predict(const CostModel *model, const Study *study, const Schedule *schedules, int count,
                   float *scores, Error *error) {
    SCRATCH(arena);
    size_t columns = (size_t)model->columns;
    float *features = arena_array(arena, float, (size_t)count *columns);
    float *learnt = arena_array(arena, float, count);
    for (int i = 0; i < count; i++)
        scores[i] = describe(model, study, &schedules[i], features + (size_t)i * columns);
    bool is_predicted =
        trees_predict(model->trees, (Table){features, count, model->columns}, learnt, error);
    for (int i = 0; i < count; i++)
        scores[i] = model->kind != MODEL_GUIDED ? learnt[i] : scores[i] * expf(learnt[i]);
    return is_predicted;
}
