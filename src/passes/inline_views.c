// Turns views (reshapes, transposes, slices, broadcasts) into addressing in whatever reads them.
#include "passes/passes.h"

// Reshapes between unrelated shapes do not simplify, and a chain of them would double its index
// arithmetic at each link. Past this size the view stays a copy.
enum { MAX_INDEX_SIZE = 64 };

static const Expr *read_through(Pool *pool, const Expr *expr, void *context) {
    (void)context;
    const Stage *view = expr->kind == EXPR_LOAD ? expr->tensor->definition : NULL;
    if (!view || view->is_serial || view->body->kind != EXPR_LOAD)
        return expr;
    const Expr *load = stage_inline(pool, view, expr->indices);
    int64_t size = 0;
    for (int i = 0; i < load->indices->count; i++)
        size += load->indices->at[i]->size;
    return size <= MAX_INDEX_SIZE ? load : expr;
}

void inline_views(Graph *graph) {
    list_each (stage, graph->stages)
        stage_rewrite(graph->pool, *stage, read_through, NULL);
    remove_dead_stages(graph);
}
