// Inside schedule/: Winograd's minimal filtering, F(m x m, 3 x 3), as a rewrite of one stage into
// three. It follows "Fast Algorithms for Convolutional Neural Networks" (Lavin and Gray).
#pragma once

#include "compute/stage.h"

// The input transform with the padding, the products, and the output transform with the epilogue.
// Empty unless `stage` is a dense 3 by 3 convolution of stride 1 with constant weights. `tile` is 2
// or 4.
StageList winograd_stages(Pool *pool, const Stage *stage, int tile);
