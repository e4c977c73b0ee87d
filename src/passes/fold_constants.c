// Evaluates every constant that a run-time stage reads, and writes the uniform ones as literals.
#include "compute/reduction.h"
#include "passes/passes.h"

#include <string.h>

static bool is_uniform(const Tensor *tensor) {
    size_t size = type_size(tensor->type), bytes = tensor_bytes(tensor);
    return bytes && memcmp(tensor->data, (const char *)tensor->data + size, bytes - size) == 0;
}

static const Expr *to_literal(Pool *pool, const Expr *expr, void *weights) {
    if (expr->kind != EXPR_LOAD || expr == weights || !expr->tensor->data ||
        !is_uniform(expr->tensor))
        return expr;
    return expr_constant(pool, expr->type, scalar_read(expr->type, expr->tensor->data, 0));
}

bool fold_constants(Graph *graph, Error *error) {
    Arena *scratch = arena_create();
    bool ok = true;
    list_each (each, graph->stages) {
        Stage *stage = *each;
        if (stage->output->is_constant)
            continue;
        TensorList inputs = stage_inputs(scratch, stage);
        list_each (input, inputs)
            ok = ok && (!(*input)->is_constant || graph_fold(graph, *input, error));
        // Weights stay a load even when they are all alike, so that a contraction stays one.
        stage_rewrite(graph->pool, stage, to_literal, (void *)reduction_find(stage->body).weights);
    }
    arena_destroy(scratch);
    remove_dead_stages(graph);
    return ok;
}
