// What an index can come to while its variables stay within given intervals. The result holds every
// value that is taken, and may hold more. A run-time dimension stands for itself, and any other
// variable that is given no interval has its own range.
#pragma once

#include "index/index.h"

typedef struct {
    const Index *first, *last;
} Interval;

// `intervals` maps a variable to its Interval.
Interval index_interval(Pool *pool, const Index *index, const Map *intervals);

// An upper bound that is tighter than `max` on the length of such an interval, whose ends move
// together.
int64_t index_most(Pool *pool, const Index *index);

typedef struct {
    int64_t first, last;
} Bounds;

// The same on numbers, for a caller that cannot afford to allocate.
Bounds index_bounds(const Index *index, const Indices *variables, const Bounds *bounds);
