// A model as stages on typed tensors. An operator adds the stages that define it, so the passes
// work on tensor expressions alone and know no operator by name.
#pragma once

#include "base/error.h"
#include "compute/stage.h"

// An input or output of the model: dense, row-major, in the caller's memory.
typedef struct {
    const char *name;
    Tensor *tensor;
} Port;

typedef List(Port) PortList;

typedef struct {
    Pool *pool; // owns the graph and everything in it
    PortList inputs;
    PortList outputs; // any tensor: an input, a constant or the same one twice will do
    StageList stages; // producers first
} Graph;

Graph *graph_create(Pool *pool);
Tensor *graph_add_input(Graph *graph, const char *name, Type type, const Indices *shape);

// `data` is not copied. It must be aligned for its type and live as long as the pool.
Tensor *graph_add_constant(Graph *graph, const char *name, Type type, const Indices *shape,
                           const void *data);

// Appends a stage and returns its output, which `is_constant` if all that the stage reads is.
Tensor *graph_add_stage(Graph *graph, Stage *stage);
void graph_add_output(Graph *graph, const char *name, Tensor *tensor);

// Gives a tensor that `is_constant` its `data`, evaluating what it depends on.
bool graph_fold(Graph *graph, Tensor *tensor, Error *error);

// Runs the reference evaluator. The buffers follow the order of the ports.
bool graph_evaluate(const Graph *graph, const void *const *inputs, void *const *outputs,
                    Error *error);

void graph_print(Text *text, const Graph *graph);
