// ONNX Runtime gives a provider a graph, and Kintune reads ONNX files: this writes one as the
// other. The same graph always gives the same bytes, by which Kintune's cache knows a model.
#pragma once

#include "graph.h"

// An ONNX file holds 2 GiB. This leaves room for the nodes.
#define MOST_WEIGHT_BYTES 2e9

typedef struct {
    char *at; // from malloc, and the caller's to free even if the job fails
    size_t size, capacity;
    size_t graph_start; // of a frame
} Bytes;

void bytes_release(const OrtApi *api, void *bytes); // for job_defer; it leaves them empty

// The whole graph for kintune_survey: every value is annotated, and large constants have no data.
// `is_lost` receives, for each node, whether it has an attribute that could not be read, or
// that did not fit.
void serialize_outline(Job *job, const OrtGraph *graph, Bytes *bytes, bool *is_lost);

// A model to run is a *frame*, followed by weights and by inputs. The frame has the graph's nodes,
// its outputs and those `constants`.
void serialize_frame(Job *job, const OrtGraph *graph, Values constants, Values outputs,
                     Bytes *frame);

// Only the inputs that are `shaped` get a shape, or all if that is NULL.
void serialize_inputs(Job *job, Values inputs, const Names *shaped, Bytes *bytes);

typedef struct {
    const Names *names;
    const OrtValue **tensors;
} Weights;

void serialize_model(Job *job, const Bytes *frame, Weights weights, const Bytes *inputs,
                     Bytes *model);

// Whether the model, which has that frame, was written with these weights.
bool serialize_has_weights(Job *job, const Bytes *frame, Weights weights, const Bytes *model);
