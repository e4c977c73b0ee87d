// Moves a softmax's division past the product that follows it: the sum over k of (e[k] / s) * v[k]
// becomes (the sum of e[k] * v[k]) / s. Attention then never makes a pass over its probabilities.
// The terms must be exponentials of something less its maximum, so that their sum cannot overflow.
#include "compute/reduction.h"
#include "passes/passes.h"

// What a load stands for, if its tensor is computed at run time by `op` alone. Else NULL.
static const Expr *definition_by(Pool *pool, const Expr *load, Op op) {
    const Stage *stage = load->kind == EXPR_LOAD ? load->tensor->definition : NULL;
    if (!stage || stage->is_serial || load->tensor->is_constant || stage->body->op != op)
        return NULL;
    return stage_inline(pool, stage, load->indices);
}

static bool is_at_most_one(Pool *pool, const Expr *load) {
    const Expr *power = definition_by(pool, load, OP_EXP);
    const Expr *difference = power ? power->args[0] : NULL;
    if (difference && difference->kind == EXPR_LOAD)
        difference = definition_by(pool, difference, OP_SUB);
    if (!difference || difference->op != OP_SUB)
        return false;
    const Expr *greatest = definition_by(pool, difference->args[1], OP_MAX);
    return greatest && greatest->kind == EXPR_REDUCE && greatest->args[0]->tensor &&
           greatest->args[0]->tensor == difference->args[0]->tensor;
}

static void defer(Pool *pool, Stage *stage, const Map *readers) {
    Reduction sum = reduction_find(stage->body);
    const Expr *quotient =
        sum.data && !sum.condition ? definition_by(pool, sum.data, OP_DIV) : NULL;
    if (!quotient || quotient->args[1]->kind != EXPR_LOAD ||
        !is_at_most_one(pool, quotient->args[0]) ||
        ((const StageList *)map_get(readers, sum.data->tensor))->count > 1)
        return;
    for (int i = 0; i < sum.reduce->indices->count; i++)
        if (load_uses(quotient->args[1], sum.reduce->indices->at[i]))
            return;
    const Expr *undivided = expr_replace(pool, sum.reduce, sum.data, quotient->args[0]);
    stage->body = expr_replace(pool, stage->body, sum.reduce,
                               expr_binary(pool, OP_DIV, undivided, quotient->args[1]));
}

void defer_divisions(Graph *graph) {
    Arena *scratch = arena_create();
    Map readers = find_readers(scratch, graph);
    list_each (stage, graph->stages)
        if (!(*stage)->is_serial)
            defer(graph->pool, *stage, &readers);
    arena_destroy(scratch);
    remove_dead_stages(graph);
}
