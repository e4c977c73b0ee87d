// Reading ONNX Runtime's graphs. Everything but Names lives until the job ends.
#pragma once

#include "job.h"

typedef struct {
    const OrtNode **at;
    size_t count;
} Nodes;

typedef struct {
    const OrtValueInfo **at; // an omitted input or output is NULL
    size_t count;
} Values;

Nodes graph_nodes(Job *job, const OrtGraph *graph); // each after those that it reads
Values graph_inputs(Job *job, const OrtGraph *graph);
Values graph_outputs(Job *job, const OrtGraph *graph);
Values graph_own_initializers(Job *job, const OrtGraph *graph); // and not an outer graph's

// Of all that the nodes read, each constant once, in the order of their names.
Values nodes_constants(Job *job, Nodes nodes);

double node_inner_bytes(Job *job, const OrtNode *node); // of its sub-graphs' own initializers

Values node_inputs(Job *job, const OrtNode *node);
Values node_captures(Job *job, const OrtNode *node); // what its sub-graphs take from outside
Values node_outputs(Job *job, const OrtNode *node);

typedef struct {
    char **at;
    size_t count;
} Names;

// `names` is empty at first, and is to be freed even if the job fails.
void names_copy(Job *job, Values values, Names *names);
bool names_have(const Names *names, const char *name);
void names_free(Names *names); // and leaves them empty

// A value's type. Anything but a tensor is all zeros.
typedef struct {
    ONNXTensorElementDataType element;
    bool has_shape;
    size_t rank;
    int64_t *sizes;     // -1 for a free dimension...
    const char **names; // ...which has this name, or ""
} Form;

const char *value_name(Job *job, const OrtValueInfo *value); // "" if it is omitted
bool value_is_constant(Job *job, const OrtValueInfo *value);
const OrtValue *value_tensor(Job *job, const OrtValueInfo *constant); // NULL if it is not given
Form value_form(Job *job, const OrtValueInfo *value);
Form tensor_form(Job *job, const OrtValue *tensor);

// Of an element that takes whole bytes and that Kintune has, and otherwise 0.
size_t element_bytes(ONNXTensorElementDataType element);

double form_bytes(const Form *form); // of a fixed shape; an element takes one at least
