// What `inspect` says about run-time dimensions.
#pragma once

#include "api/compilation.h"

// Puts "at" into the report: the sizes of the option "at", and typical ones for the rest. Each task
// in `tasks` that has run-time dimensions gets its "ukernels", with their marks at these sizes, and
// the "cover" of the chosen one. The schedules must have been chosen.
bool ukernels_describe(const Compilation *work, Tree *report, Tree *const *tasks, Error *error);
