#include "passes/passes.h"

void remove_dead_stages(Graph *graph) {
    Map needed = {.arena = arena_create()};
    list_each (port, graph->outputs)
        map_visit(&needed, port->tensor);
    StageList *stages = &graph->stages;
    int first = stages->count;
    for (int i = stages->count - 1; i >= 0; i--) {
        const Tensor *output = stages->at[i]->output;
        if (output->data || tensor_elements(output) == 0 ||
            !map_get(&needed, output->whole ? output->whole : output))
            continue;
        TensorList inputs = stage_inputs(needed.arena, stages->at[i]);
        list_each (input, inputs)
            map_visit(&needed, *input);
        stages->at[--first] = stages->at[i];
    }
    stages->count -= first;
    for (int i = 0; i < stages->count; i++)
        stages->at[i] = stages->at[first + i];
    arena_destroy(needed.arena);
}

Map find_readers(Arena *arena, const Graph *graph) {
    Map readers = {.arena = arena};
    list_each (stage, graph->stages) {
        TensorList inputs = stage_inputs(arena, *stage);
        list_each (input, inputs) {
            if (!map_get(&readers, *input))
                map_put(&readers, *input, arena_new(arena, StageList));
            StageList *list = map_get(&readers, *input);
            list_push(arena, list, *stage);
        }
    }
    return readers;
}

ExprList find_loads(Arena *arena, const Stage *stage, const Tensor *tensor) {
    ExprList nodes = stage_nodes(arena, stage), loads = {0};
    list_each (node, nodes)
        if ((*node)->kind == EXPR_LOAD && (!tensor || (*node)->tensor == tensor))
            list_push(arena, &loads, *node);
    return loads;
}

Stage *stage_derive(Pool *pool, const Stage *origin, const Indices *axes, const Expr *body) {
    const char *name = arena_format(pool->arena, "%s.%d", origin->node, pool->serial);
    Stage *stage = stage_create(pool, name, axes, body);
    stage->node = origin->node;
    stage->operator_name = origin->operator_name;
    return stage;
}

Stage *stage_tabulate(Pool *pool, const Stage *origin, const Expr *expr, const Indices *variables,
                      const Expr **load) {
    Indices shape = indices_extents(variables), axes = indices_axes(pool, "i", &shape);
    const Expr *body = stage_inline(pool, &(Stage){.axes = *variables, .body = expr}, &axes);
    Stage *stage = stage_derive(pool, origin, &axes, body);
    *load = expr_load(pool, stage->output, variables);
    return stage;
}
