// Folds constant factors and terms of an epilogue into the weights and the bias: BatchNorm after a
// convolution, or the scale of attention's queries. The new constants are left to fold_constants.
#include "compute/reduction.h"
#include "passes/passes.h"

#include <math.h>

typedef struct {
    const Stage *stage;
    StageList *stages;
    Arena *scratch;
} Folding;

// sum + bias, where the sum is a contraction with constant weights.
typedef struct {
    Reduction sum;
    const Expr *bias; // may be NULL
} Affine;

static bool is_known(const Expr *expr) {
    return expr->kind == EXPR_CONSTANT || (expr->kind == EXPR_LOAD && expr->tensor->is_constant);
}

// An infinite or huge factor could turn a finite result into NaN once it is inside the sum.
static bool is_tame(const Expr *factor) {
    if (factor->kind == EXPR_CONSTANT)
        return fabs(factor->value.f) < 1e12;
    const Tensor *tensor = factor->tensor;
    for (int64_t i = 0; tensor->data && i < tensor_elements(tensor); i++)
        if (!(fabs(scalar_read(tensor->type, tensor->data, i).f) < 1e12))
            return false;
    return tensor->data != NULL;
}

static bool match_affine(const Expr *expr, Affine *affine) {
    affine->bias = NULL;
    if (expr->kind == EXPR_APPLY && expr->op == OP_ADD && is_known(expr->args[1])) {
        affine->bias = expr->args[1];
        expr = expr->args[0];
    }
    if (expr->kind != EXPR_REDUCE || !type_is_float(expr->type))
        return false;
    affine->sum = reduction_find(expr);
    return affine->sum.weights && affine->sum.weights->tensor->is_constant;
}

static bool varies_within(Folding *folding, const Expr *part, const Expr *whole) {
    IndexList variables = expr_variables(folding->scratch, part);
    list_each (variable, variables)
        if (!expr_uses(whole, *variable))
            return false;
    return true;
}

// Whether a table over the variables of `expr` is all inside its tensor, and no larger.
static bool is_tabular(Folding *folding, const Expr *expr) {
    if (expr->kind != EXPR_LOAD)
        return true;
    IndexList variables = expr_variables(folding->scratch, expr);
    double points = 1;
    list_each (variable, variables) {
        if ((*variable)->slots) // a table's shape is fixed
            return false;
        points *= (double)(*variable)->max + 1;
    }
    for (int i = 0; i < expr->indices->count; i++)
        if (expr->indices->at[i]->min < 0 ||
            expr->indices->at[i]->max >= expr->tensor->shape.at[i]->min)
            return false;
    return points <= (double)tensor_elements(expr->tensor);
}

static const Expr *precompute(Pool *pool, Folding *folding, Op op, const Expr *a, const Expr *b) {
    const Expr *expr = expr_binary(pool, op, a, b), *load;
    if (is_known(expr))
        return expr;
    IndexList used = expr_variables(folding->scratch, expr);
    Indices variables = {0};
    list_each (variable, used)
        indices_push(&variables, *variable);
    Stage *stage = stage_tabulate(pool, folding->stage, expr, &variables, &load);
    stage->output->is_constant = true;
    list_push(pool->arena, folding->stages, stage);
    return load;
}

static bool can_merge(Folding *folding, const Expr *a, const Expr *b) {
    return is_tabular(folding, a) && is_tabular(folding, b) &&
           (varies_within(folding, a, b) || varies_within(folding, b, a));
}

static const Expr *fold(Pool *pool, const Expr *expr, void *context) {
    Folding *folding = context;
    Affine affine;
    if (expr->kind != EXPR_APPLY || (expr->op != OP_ADD && expr->op != OP_MUL))
        return expr;
    bool is_swapped = is_known(expr->args[0]);
    const Expr *value = expr->args[is_swapped], *constant = expr->args[!is_swapped];
    if (!is_known(constant) || !match_affine(value, &affine))
        return expr;
    const Expr *sum = affine.sum.reduce, *weights = affine.sum.weights, *bias = affine.bias;
    if (bias && !can_merge(folding, bias, constant))
        return expr;
    if (expr->op == OP_ADD)
        return expr_binary(pool, OP_ADD, sum,
                           bias ? precompute(pool, folding, OP_ADD, bias, constant) : constant);

    if (!is_tame(constant) || !can_merge(folding, weights, constant) ||
        !varies_within(folding, constant, weights))
        return expr;
    sum = expr_replace(pool, sum, weights, precompute(pool, folding, OP_MUL, weights, constant));
    return bias ? expr_binary(pool, OP_ADD, sum, precompute(pool, folding, OP_MUL, bias, constant))
                : sum;
}

// Folding a sum that has two users would leave two sums to compute.
static int count_sums(Arena *arena, const Expr *body) {
    ExprList nodes = expr_nodes(arena, body);
    int count = 0;
    list_each (node, nodes)
        count += (*node)->kind == EXPR_REDUCE;
    return count;
}

void fold_scales(Graph *graph) {
    StageList stages = {0};
    Folding folding = {.stages = &stages, .scratch = arena_create()};
    list_each (each, graph->stages) {
        Stage *stage = *each;
        folding.stage = stage;
        if (count_sums(folding.scratch, stage->body) == 1) {
            const Expr *body = expr_rewrite(graph->pool, stage->body, fold, &folding);
            if (count_sums(folding.scratch, body) == 1)
                stage->body = body;
        }
        list_push(graph->pool->arena, &stages, stage);
        arena_reset(folding.scratch);
    }
    graph->stages = stages;
    arena_destroy(folding.scratch);
}
