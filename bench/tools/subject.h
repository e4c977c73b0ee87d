// What the benchmarks' programs share: each takes a model and a thread count, and prints JSON.
#pragma once

#include "base/tree.h"
#include "measure/measurer.h"
#include "measure/toolchain.h"
#include "passes/plan.h"
#include "schedule/schedule.h"

// A model, planned for this machine as `kintune tune` plans it. Options come before its path:
//
//     --dim NAME=SIZE, --dim NAME=MIN..MAX@TYPICAL   as for `kintune`
//     --heaviest N   keeps only so many tasks, each fixed at its typical sizes, and no calls
//     --gpu TARGET, --tensor-cores WHICH             as `--target` and `--tensor-cores` there
typedef struct {
    Pool *pool;
    Target target;
    int threads;
    Plan *plan;
    Space **spaces; // one for each task of the plan
    int count;
    double coverage; // the tasks' share of the model's time, by the analytic model
    Toolchain *toolchain;
} Subject;

typedef struct {
    const char *usage; // the arguments after MODEL and THREADS
    int argument_count;
    bool (*run)(const Subject *subject, char **arguments, Tree *result, Error *error);
} Tool;

// This machine's, until the arena goes. Its deadline is by clock_now, and may be infinite.
Measurer *subject_measurer(const Subject *subject, Arena *arena, double deadline, Error *error);

int subject_main(Tool tool, int argc, char **argv); // returns the exit status
