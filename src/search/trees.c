#include "search/trees.h"

#include "base/list.h"

#include <math.h>
#include <string.h>
#include <xgboost/c_api.h>

// Smaller than Ansor's trees: a run has hundreds of noisy samples, not tens of thousands, and the
// trees have only the analytic model's error to learn.
enum { TREE_COUNT = 32 };

static const char *const parameters[][2] = {
    {"nthread", "1"},    {"verbosity", "0"},        {"objective", "reg:squarederror"},
    {"base_score", "0"}, {"tree_method", "hist"},   {"max_bin", "32"},
    {"max_depth", "5"},  {"min_child_weight", "2"}, {"eta", "0.2"},
};

struct Trees {
    BoosterHandle booster;
};

static void forget(void *object) {
    Trees *trees = object;
    if (trees->booster)
        XGBoosterFree(trees->booster);
    trees->booster = NULL;
}

Trees *trees_create(Arena *arena) {
    Trees *trees = arena_new(arena, Trees);
    arena_defer(arena, forget, trees);
    return trees;
}

static int make_matrix(Table table, DMatrixHandle *matrix) {
    return XGDMatrixCreateFromMat_omp(table.values, (bst_ulong)table.rows, (bst_ulong)table.columns,
                                      NAN, matrix, 1);
}

static bool finish(DMatrixHandle matrix, bool has_failed, Error *error) {
    if (has_failed)
        error_set(error, "XGBoost failed: %s", XGBGetLastError());
    if (matrix)
        XGDMatrixFree(matrix);
    return !has_failed;
}

bool trees_fit(Trees *trees, Table table, const float *targets, const float *weights,
               Error *error) {
    forget(trees);
    DMatrixHandle matrix = NULL;
    bool has_failed = make_matrix(table, &matrix) ||
                      XGDMatrixSetFloatInfo(matrix, "label", targets, (bst_ulong)table.rows) ||
                      XGDMatrixSetFloatInfo(matrix, "weight", weights, (bst_ulong)table.rows) ||
                      XGBoosterCreate(&matrix, 1, &trees->booster);
    for (int i = 0; !has_failed && i < COUNT_OF(parameters); i++)
        has_failed = XGBoosterSetParam(trees->booster, parameters[i][0], parameters[i][1]);
    for (int i = 0; !has_failed && i < TREE_COUNT; i++)
        has_failed = XGBoosterUpdateOneIter(trees->booster, i, matrix);
    return finish(matrix, has_failed, error);
}

bool trees_predict(const Trees *trees, Table table, float *predictions, Error *error) {
    size_t bytes = sizeof *predictions * (size_t)table.rows;
    if (!trees->booster || !table.rows) {
        memset(predictions, 0, bytes);
        return true;
    }
    DMatrixHandle matrix = NULL;
    bst_ulong count;
    const float *results = NULL;
    bool has_failed = make_matrix(table, &matrix) ||
                      XGBoosterPredict(trees->booster, matrix, 0, 0, 0, &count, &results);
    if (!has_failed)
        memcpy(predictions, results, bytes);
    return finish(matrix, has_failed, error);
}
