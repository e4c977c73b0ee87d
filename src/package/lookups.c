#include "package/lookups.h"

ExprList lookups_of(Arena *arena, const Task *task) {
    ExprList lookups = {0};
    list_each (stage, task->stages) {
        ExprList nodes = expr_nodes(arena, (*stage)->body);
        list_each (node, nodes) {
            if ((*node)->kind == EXPR_LOOKUP)
                list_push(arena, &lookups, *node);
        }
    }
    return lookups;
}

// Whether `expr` loads the tensor at a position that uses `axis`, or at any if that is NULL.
static bool loads(Arena *arena, const Expr *expr, const Tensor *tensor, const Index *axis) {
    ExprList nodes = expr_nodes(arena, expr);
    list_each (node, nodes) {
        if ((*node)->tensor == tensor && (!axis || expr_uses(*node, axis)))
            return true;
    }
    return false;
}

bool lookup_selects_by(Arena *arena, const Expr *lookup, const Tensor *tensor) {
    return loads(arena, lookup->args[0], tensor, NULL);
}

bool lookup_selects_from(Arena *arena, const Expr *lookup, const Tensor *tensor) {
    return loads(arena, lookup->args[1], tensor, lookup->index);
}
