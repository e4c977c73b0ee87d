// Inside schedule/: making loops as long and as few as they can be.
#pragma once

#include "compute/stage.h"

// Copies of `stages` in which the steps of each reduction run in the order of memory, and
// neighbouring axes that walk memory as one are one: the pixels of a pointwise convolution, or
// every axis of an element-wise stage. Each intermediate gets one dimension for each axis of its
// stage.
StageList merge_axes(Pool *pool, const StageList *stages);
