#include "pieces.h"

// Its place, or their count.
static size_t find(Job *job, Values values, const OrtValueInfo *value) {
    const char *name = value_name(job, value);
    size_t at = 0;
    while (at < values.count && strcmp(value_name(job, values.at[at]), name) != 0)
        at++;
    return at;
}

// Of `values`, those that `others` has too, or else those that it lacks.
static Values filter(Job *job, Values values, Values others, bool are_shared) {
    Values kept = {job_array(job, const OrtValueInfo *, values.count)};
    for (size_t i = 0; i < values.count; i++)
        if (values.at[i] && (find(job, others, values.at[i]) < others.count) == are_shared)
            kept.at[kept.count++] = values.at[i];
    return kept;
}

static void ports_init(Job *job, Ports *ports, Values values, Values all) {
    names_copy(job, values, &ports->names);
    ports->positions = job_need(job, calloc(values.count + 1, sizeof *ports->positions));
    for (size_t i = 0; i < values.count; i++)
        ports->positions[i] = find(job, all, values.at[i]);
}

static void ports_free(Ports *ports) {
    names_free(&ports->names);
    free(ports->positions);
}

const OrtValue **ports_read(Job *job, const Ports *ports, const OrtKernelContext *node) {
    const OrtValue **tensors = job_array(job, const OrtValue *, ports->names.count);
    for (size_t i = 0; i < ports->names.count; i++)
        ORT(job, KernelContext_GetInput, node, ports->positions[i], &tensors[i]);
    return tensors;
}

// Before version 1.32, a constant that only a sub-graph reads may be no input of the node.
Shown pieces_init(Job *job, Pieces *pieces, const OrtGraph *graph, const OrtNode *fused,
                  const Names *sure) {
    Values all = node_inputs(job, fused), outputs = node_outputs(job, fused);
    Values constants = nodes_constants(job, graph_nodes(job, graph));
    Values variables = filter(job, all, constants, false);
    Values weights = filter(job, constants, all, true);
    ports_init(job, &pieces->variables, variables, all);
    ports_init(job, &pieces->weights, weights, all);
    names_copy(job, outputs, &pieces->outputs);
    serialize_frame(job, graph, filter(job, constants, all, false), outputs, &pieces->frame);
    serialize_inputs(job, variables, NULL, &pieces->inputs);
    serialize_inputs(job, variables, sure, &pieces->loose_inputs);

    const OrtValue **tensors = job_array(job, const OrtValue *, weights.count);
    for (size_t i = 0; i < weights.count; i++)
        tensors[i] = value_tensor(job, weights.at[i]);
    return (Shown){variables, {&pieces->weights.names, tensors}};
}

Weights pieces_weights(Job *job, const Pieces *pieces, const OrtKernelContext *node) {
    return (Weights){&pieces->weights.names, ports_read(job, &pieces->weights, node)};
}

void pieces_free(Pieces *pieces) {
    free(pieces->frame.at);
    free(pieces->inputs.at);
    free(pieces->loose_inputs.at);
    ports_free(&pieces->variables);
    ports_free(&pieces->weights);
    names_free(&pieces->outputs);
}
