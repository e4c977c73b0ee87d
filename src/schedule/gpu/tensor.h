// The algorithm `tensor`: a task as it is written, with its tiled stages on tensor cores.
//
// A warp multiplies *fragments*, which have 16 places along a side and 32 bytes along the steps. It
// keeps `height` by `width` squares of 16 by 16 sums. Slices go from device memory to the block's
// without passing through registers, and `prefetch` of them are on their way during the products.
#pragma once

#include "compute/tensor_cores.h"
#include "schedule/gpu/limits.h"
#include "schedule/gpu/space.h"

enum { WARP_THREADS = 32, FRAGMENT_SIDE = 16, FRAGMENT_BYTES = 32, COPY_BYTES = 16 };
enum { MAX_FRAGMENTS = 4 };    // of a warp, along one side
enum { COPIES_UNROLLED = 16 }; // with more, a thread works out their places again for each slice

Rewrite tensor_rewrite(Pool *pool, const StageList *stages, const InstructionSet *isa,
                       int parameter);

// Puts a tiled stage on tensor cores, if it is allowed there and its operands can be copied.
void tensor_adopt(Pool *pool, Form *form);

Limits tensor_limits(const Gpu *gpu, const Form *form, const int32_t *decided, Decision decision);
Tiling tensor_tiling(const Form *form, const int32_t *decided); // `sums` and `spread` are by warp

int tensor_steps(const Form *form); // in a fragment

// Whether its sums are so long that they are taken in parts, which doubles their registers.
bool tensor_has_parts(const Form *form);

// Where an element of an operand's slice lies in the block's memory, in elements from the slice's
// start. A warp's reads of a fragment meet in no bank.
const Index *tensor_offset(Pool *pool, const Form *form, const Tiling *tiling, int side,
                           const Index *place, const Index *step);
