// The space of a task on a GPU. form.h explains the two ways in which a stage is laid out.
//
//                tiled                                     direct
//     fuse       -                                         run in the slots of the next stage
//     rows       of the block's tile                       slots in a block
//     columns    of the block's tile                       -
//     height     rows of a thread's sums                   -
//     width      columns of a thread's sums                4 for vectors, else 1
//     depth      steps in the block's memory at once       -
//     prefetch   fetch the next slice during this one      -
//     sweep      blocks are numbered down the rows         -
//     team       threads that share the steps of one sum
//     split      blocks that share them; a second launch adds their parts, in order
//     unroll     of the loop over a thread's steps
#pragma once

#include "schedule/backend.h"
#include "schedule/gpu/form.h"

// The parts of the GPUs' Backend.
void gpu_repair(const Space *space, const Pipeline *pipeline, Ukernel *ukernel);
Choices gpu_choices(const Space *space, const Ukernel *ukernel, int stage, Decision decision);
Cost gpu_cost(const Space *space, const Ukernel *ukernel);
Marks gpu_marks(Pool *pool, const Space *space, const Ukernel *ukernel, int stage);

// For a direct stage that is too small a part of its task to have decisions.
void gpu_decide_plainly(const Gpu *gpu, const Form *form, int32_t *decided);

// With the stage before or after it. The last stage of a phase holds its `rows` and `team`.
bool gpu_is_fused(const Ukernel *ukernel, int stage);

// What the decisions of a tiled stage come to.
typedef struct {
    int sides[2];   // of the block's tile
    int sums[2];    // of a thread, along each side
    int spread[2];  // threads along each side
    int pitches[2]; // floats from one step of an operand's slice to the next
    int team, threads, depth, copies;
    int64_t bytes; // of the block's memory
} Tiling;

Tiling gpu_tiling(const Form *form, const int32_t *decided);

int tiling_fetch_lanes(const Tiling *tiling, const Form *form, int side); // floats in one fetch
int tiling_fetches(const Tiling *tiling, const Form *form, int side); // by a thread, for a slice

// How many of a thread's rows or columns lie side by side, and are read as one vector.
int tiling_run(const Tiling *tiling, int side);
