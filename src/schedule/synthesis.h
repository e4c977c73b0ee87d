// The synthesis index of FTuner: which of a schedule's uKernels runs at given sizes.
//
// Each is ranked by rate * occupancy * padding efficiency. Its rate is the one it had at the
// nearest sample, and the other two follow from how it cuts the actual extents. All are sizes, so
// that the kernel computes them from the very expressions that `inspect` and the tuner evaluate.
#pragma once

#include "schedule/space.h"

enum { FULL_MARKS = 1000 }; // for each of the three

typedef struct {
    const Index *rate, *occupancy, *padding;
} Marks;

// What samples are told apart by: the rows that share one set of weights in the heaviest stage, or
// if that is constant, all its points and steps.
const Index *synthesis_extent(Pool *pool, const Space *space);

// The rate is full if the schedule has only one uKernel.
Marks synthesis_marks(Pool *pool, const Space *space, const Schedule *schedule, int ukernel);

// The number of the uKernel with the greatest product of marks; of equals, the first.
int synthesis_choice(Pool *pool, const Space *space, const Schedule *schedule,
                     const int64_t *dimensions);

int synthesis_heaviest(const Algorithm *algorithm);              // the number of that stage
int synthesis_last(const Space *space, const Schedule *ukernel); // of the stage that ends its phase
