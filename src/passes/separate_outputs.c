// Gives each output a stage of its own that copies it, so that from here on an output is a distinct
// tensor that is computed at run time and that nothing reads. Fusion removes most of the copies.
#include "passes/passes.h"

void separate_outputs(Graph *graph) {
    Pool *pool = graph->pool;
    list_each (port, graph->outputs) {
        Indices axes = indices_axes(pool, "i", &port->tensor->shape);
        Stage *copy = stage_create(pool, port->name, &axes, expr_load(pool, port->tensor, &axes));
        const Stage *origin = port->tensor->definition;
        copy->node = origin ? origin->node : port->name;
        copy->operator_name = origin ? origin->operator_name : "Identity";
        list_push(pool->arena, &graph->stages, copy);
        port->tensor = copy->output;
    }
}
