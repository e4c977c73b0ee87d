// Checking that a candidate computes its task, before it may become the best.
#pragma once

#include "measure/expected.h"
#include "measure/layout.h"

// What a task's candidates are compared with. It is worked out for the first one and then kept.
typedef struct {
    Arena *arena;
    bool is_ready;
    Expected expected; // without an `output` if no test data suits the task
} Reference;

// Gives the trial an outcome unless the candidate is right. `best` is the task's best kernel, or
// NULL. `time_limit` is for one run of either.
bool check_candidate(Worker *worker, Reference *reference, const Candidate *candidate,
                     const Candidate *best, double time_limit, Trial *trial, Error *error);
