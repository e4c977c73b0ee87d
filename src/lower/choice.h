// Inside lower/: joining the uKernels of a schedule into one kernel.
#pragma once

#include "lower/builder.h"
#include "schedule/schedule.h"

// A phase that ranks the uKernels by their synthesis index and runs the best one's phase. `phases`
// has one for each uKernel, or NULL where that has finished already. All threads choose alike, and
// so do all phases.
const Phase *lower_choice(Builder *builder, const Space *space, const Schedule *schedule,
                          const Phase *const *phases);

// The condition that uKernel `number` is the one to run, on variables that it adds to the phase.
const Index *choice_is(Builder *builder, const Space *space, const Schedule *schedule, int number);
