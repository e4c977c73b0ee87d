// Inside lower/: the loop over the blocks of a phase that fall to one thread.
#pragma once

#include "lower/tile.h"

typedef struct {
    const Index *job, *first;
    Indices counts;             // of blocks along each axis, slowest first
    IndexList movers[MAX_AXES]; // the variables that place a block along each
} Blocks;

// Opens the loop, and gives the sweep of the phase's last stage its spans.
Blocks blocks_open(const Space *space, Sweep *sweep);

// The condition that a producer's box is not the one that it computed for the block before, which
// is still in its buffer.
const Index *blocks_box_is_new(const Blocks *blocks, const Sweep *sweep);
