// Splits an axis in two wherever a load divides it, so that addresses become linear again: the
// channels of a grouped convolution, the heads of attention, a flattened image.
#include "passes/passes.h"

#include <inttypes.h>

// Leaves room for the axes that schedules add.
enum { MOST_AXES = MAX_RANK + 4 };

typedef struct {
    const Index *axis;
    int64_t inner; // the extent of the faster part
} Split;

static bool find_split(const Index *index, const Indices *axes, Split *split) {
    if ((index->kind == INDEX_DIV || index->kind == INDEX_MOD) && index_is_constant(index->right)) {
        for (int i = 0; i < axes->count; i++) {
            int64_t stride, divisor = index->right->constant;
            const Index *extent = axes->at[i]->extent;
            if (!index_is_constant(extent) || !index_stride(index->left, axes->at[i], &stride) ||
                stride == 0 || divisor % stride != 0)
                continue;
            *split = (Split){axes->at[i], divisor / imaxabs(stride)};
            if (split->inner > 1 && split->inner < extent->max && extent->max % split->inner == 0)
                return true;
        }
    }
    for (int i = 0; i < index->term_count; i++)
        if (find_split(index->terms[i].atom, axes, split))
            return true;
    return index->left &&
           (find_split(index->left, axes, split) || find_split(index->right, axes, split));
}

// Splits one of `axes` if a load in `body` asks for it, and gives the old axis in `values`.
static bool split_one(Pool *pool, const Expr *body, Indices *axes, Map *values) {
    ExprList nodes = expr_nodes(values->arena, body);
    Split split;
    bool found = false;
    list_each (node, nodes)
        for (int i = 0; !found && (*node)->kind == EXPR_LOAD && i < (*node)->indices->count; i++)
            found = find_split((*node)->indices->at[i], axes, &split);
    if (!found || axes->count >= MOST_AXES)
        return false;

    const char *name = split.axis->name;
    const Index *outer = index_axis(pool, name, index_over(pool, split.axis->extent, split.inner));
    const Index *inner = index_axis(pool, name, index_constant(pool, split.inner));
    map_put(values, split.axis, index_add(pool, index_times(pool, outer, split.inner), inner));
    Indices result = {0};
    for (int i = 0; i < axes->count; i++) {
        indices_push(&result, axes->at[i] == split.axis ? outer : axes->at[i]);
        if (axes->at[i] == split.axis)
            indices_push(&result, inner);
    }
    *axes = result;
    return true;
}

static const Expr *split_reduction(Pool *pool, const Expr *expr, void *scratch) {
    if (expr->kind != EXPR_REDUCE)
        return expr;
    Indices axes = *expr->indices;
    const Expr *term = expr->args[0];
    for (Map values = {.arena = scratch}; split_one(pool, term, &axes, &values);)
        term = expr_substitute(pool, term, &values);
    return expr_reduce(pool, expr->op, &axes, term);
}

void split_axes(Graph *graph) {
    Arena *scratch = arena_create();
    list_each (each, graph->stages) {
        Stage *stage = *each;
        Indices axes = stage->axes;
        Map values = {.arena = scratch};
        while (!stage->is_serial && split_one(graph->pool, stage->body, &axes, &values))
            stage_change_axes(graph->pool, stage, &axes, &values);
        stage_rewrite(graph->pool, stage, split_reduction, scratch);
        arena_reset(scratch);
    }
    arena_destroy(scratch);
}
