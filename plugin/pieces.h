// What a part keeps in order to write itself as an ONNX model. That is not its weights: a session
// may replace those of the file, with add_initializer, and ONNX Runtime shows the ones that count
// only as inputs of the part's node, when it runs.
#pragma once

#include "serialize.h"

// Some of the node's inputs.
typedef struct {
    Names names;
    size_t *positions;
} Ports;

typedef struct {
    Bytes frame;
    Bytes inputs, loose_inputs; // as annotated, and with only the shapes that are sure
    Ports variables, weights;
    Names outputs;
} Pieces;

// What ONNX Runtime shows while it creates the part.
typedef struct {
    Values variables;
    Weights weights;
} Shown;

// `sure` are the values whose shapes are enforced. `pieces` is zeroed at first, and is to be freed
// even if the job fails.
Shown pieces_init(Job *job, Pieces *pieces, const OrtGraph *graph, const OrtNode *fused,
                  const Names *sure);
void pieces_free(Pieces *pieces);

const OrtValue **ports_read(Job *job, const Ports *ports, const OrtKernelContext *node);
Weights pieces_weights(Job *job, const Pieces *pieces, const OrtKernelContext *node);
