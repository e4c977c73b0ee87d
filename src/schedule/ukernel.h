// The uKernels of a task with run-time dimensions, after FTuner.
//
// A uKernel is one set of decisions: register tiles, blocks and reduction steps. They come from the
// analytic model that gives static tasks their schedules, asked at each sample size. A few that are
// fast at different samples, and that read the same packed weights, make up the task's schedule.
#pragma once

#include "schedule/samples.h"

typedef struct {
    Schedule schedule;         // of this uKernel alone
    double times[MAX_SAMPLES]; // at each sample, in cycles
} Ukernel;

typedef List(Ukernel) UkernelList;

enum { MOST_SURVIVORS = 10 };

// Those worth timing, best first, with the model's cycles for their times. Some differ in how they
// pack the weights.
UkernelList ukernel_survivors(Arena *arena, const Space *space, const Samples *samples);

// The schedule of the uKernels that together take least time. The first is the fastest at the
// typical sample.
Schedule ukernel_combine(const Space *space, const Samples *samples, const UkernelList *ukernels);

Schedule ukernel_default(const Space *space); // what schedule_default gives for such a task
