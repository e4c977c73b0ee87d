// Small random graphs of odd shapes, written straight as tensor expressions: one of each kind of
// task that the passes make.
#pragma once

#include "base/random.h"
#include "graph/graph.h"

enum { MODEL_KINDS = 12 };

Graph *random_model(Pool *pool, int kind, Random *random);

// Values in (-1, 1) for floats, and 0 or 1 for the rest.
void random_fill(const Tensor *tensor, void *elements, Random *random);
