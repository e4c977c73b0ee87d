// How fast a task could be: it takes at least as long as its arithmetic, and as reading its
// weights.
#pragma once

#include "schedule/schedule.h"

// As measured with the threads that tasks will have; zero where unknown.
typedef struct {
    double peak;      // operations a second
    double bandwidth; // bytes a second, from wherever the weights stay between two inferences
} Roofline;

double limit_seconds(const Space *space, Roofline roofline); // of one call
