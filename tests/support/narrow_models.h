// The kinds of random model that have narrow weights or integer arithmetic.
#pragma once

#include "support/model_maker.h"

// Weights that the product itself widens.
Tensor *narrow_weights(Maker *m);

// Float32 weights that a half type holds exactly.
Tensor *half_values(Maker *m);

Tensor *levels_in_blocks(Maker *m);
Tensor *rounded_data(Maker *m);
Tensor *quantised_convolution(Maker *m);
Tensor *quantised_bottleneck(Maker *m);
Tensor *quantised_dense(Maker *m);
