// Splits a stage that picks its value by ranges of one axis into one stage for each range, each
// writing its own piece of the output. Fusion then makes the producers write there directly.
#include "passes/passes.h"

// Where the first range ends if `body` is guard(axis < end, ...), else 0.
static int64_t range_end(const Expr *body, const Index *axis) {
    const Index *condition = body->kind == EXPR_GUARD ? body->index : NULL;
    bool matches = condition && condition->term_count == 1 && condition->terms[0].atom == axis &&
                   condition->terms[0].factor == -1;
    return matches ? condition->constant + 1 : 0;
}

static Stage *cut_piece(Pool *pool, const Stage *stage, int dimension, int64_t start, int64_t end,
                        const Expr *body) {
    const Index *axis = stage->position.at[dimension];
    Indices shape = indices_extents(&stage->axes);
    shape.at[indices_find(&stage->axes, axis)] = index_constant(pool, end - start);
    Indices axes = indices_axes(pool, "i", &shape), shifted = axes;
    int along = indices_find(&stage->axes, axis);
    shifted.at[along] = index_plus(pool, axes.at[along], start);
    body = stage_inline(pool, &(Stage){.axes = stage->axes, .body = body}, &shifted);

    Stage *piece = stage_derive(pool, stage, &axes, body);
    for (int i = 0; i < axes.count; i++)
        piece->position.at[i] = axes.at[indices_find(&stage->axes, stage->position.at[i])];
    Tensor *output = piece->output, *whole = stage->output;
    output->shape = indices_extents(&piece->position);
    output->strides = whole->strides;
    output->whole = whole;
    output->offset = start * index_value(whole->strides.at[dimension]);
    return piece;
}

static bool split_stage(Pool *pool, const Stage *stage, StageList *stages) {
    for (int dimension = 0; !stage->is_serial && dimension < stage->position.count; dimension++) {
        const Index *axis = stage->position.at[dimension];
        const Expr *rest = stage->body;
        int64_t start = 0;
        if (!index_is_constant(axis->extent) ||
            !index_is_constant(stage->output->strides.at[dimension]))
            continue;
        for (int64_t end; (end = range_end(rest, axis)) > start; start = end) {
            list_push(pool->arena, stages,
                      cut_piece(pool, stage, dimension, start, end, rest->args[0]));
            rest = rest->args[1];
        }
        if (start == 0)
            continue;
        list_push(pool->arena, stages,
                  cut_piece(pool, stage, dimension, start, axis->max + 1, rest));
        stage->output->definition = NULL;
        return true;
    }
    return false;
}

void split_concats(Graph *graph) {
    StageList stages = {0};
    list_each (stage, graph->stages)
        if (!split_stage(graph->pool, *stage, &stages))
            list_push(graph->pool->arena, &stages, *stage);
    graph->stages = stages;
}
