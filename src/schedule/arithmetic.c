#include "schedule/arithmetic.h"

#include "schedule/gpu/form.h"

#include <string.h>

// How many steps of a sum the widest product in the stage takes at once; 0 if it has no product.
static int widest_product(const Stage *stage) {
    SCRATCH(arena);
    ExprList nodes = stage_nodes(arena, stage);
    int steps = 0;
    list_each (node, nodes)
        if ((*node)->kind == EXPR_APPLY && op_steps((*node)->op) > steps)
            steps = op_steps((*node)->op);
    return steps;
}

// A stage that quantises has an integer output, but does its work in the float before it.
static Type unreduced_arithmetic(const Stage *stage) {
    SCRATCH(arena);
    ExprList nodes = stage_nodes(arena, stage);
    Type type = stage->body->type;
    list_each (node, nodes)
        if (type != TYPE_F64 && ((*node)->type == TYPE_F32 || (*node)->type == TYPE_F64))
            type = (*node)->type;
    return type;
}

static Type stage_arithmetic(const Stage *stage) {
    int steps = widest_product(stage);
    if (steps > 1)
        return steps == 2 ? TYPE_I16 : TYPE_I8;
    const Expr *term = reduction_find(stage->body).term;
    return term ? term->type : unreduced_arithmetic(stage);
}

static int busiest_nest(const Pipeline *pipeline) {
    const Nest *nests = pipeline->nests.at;
    int busiest = 0;
    for (int i = 1; i < pipeline->nests.count; i++)
        busiest = stage_flops(nests[i].stage) > stage_flops(nests[busiest].stage) ? i : busiest;
    return busiest;
}

static Type space_arithmetic(const Space *space, int algorithm) {
    const Pipeline *pipeline = space_pipeline(space, algorithm);
    return stage_arithmetic(pipeline->nests.at[busiest_nest(pipeline)].stage);
}

const char *space_arithmetic_name(const Space *space, int algorithm) {
    const Pipeline *pipeline = space_pipeline(space, algorithm);
    for (int i = 0; pipeline->forms && i < pipeline->nests.count; i++)
        if (pipeline->forms[i].fragments)
            return pipeline->forms[i].fragments == TYPE_F32 ? "tf32" : type_name(TYPE_F16);
    return type_name(space_arithmetic(space, algorithm));
}

bool space_has_one_arithmetic(const Space *space) {
    const char *direct = space_arithmetic_name(space, ALGORITHM_DIRECT);
    list_each (pipeline, space->pipelines)
        if (strcmp(space_arithmetic_name(space, pipeline->algorithm), direct) != 0)
            return false;
    return true;
}

bool space_has_dots(const Space *space) {
    list_each (pipeline, space->pipelines)
        list_each (nest, pipeline->nests)
            if (widest_product(nest->stage) > 1)
                return true;
    return false;
}
