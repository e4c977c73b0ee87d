// What the benchmarks' programs share: each takes a model and a thread count, and prints JSON.
#pragma once

#include "base/tree.h"
#include "measure/toolchain.h"
#include "passes/plan.h"
#include "schedule/schedule.h"

// A model, planned for this machine as `kintune tune` plans it.
typedef struct {
    Pool *pool;
    Target target;
    int threads;
    Plan *plan;
    Space **spaces; // one for each task of the plan
    int count;
    Toolchain *toolchain;
} Subject;

typedef struct {
    const char *usage; // the arguments after MODEL and THREADS
    int argument_count;
    bool (*run)(const Subject *subject, char **arguments, Tree *result, Error *error);
} Tool;

int subject_main(Tool tool, int argc, char **argv); // returns the exit status
