// Tuning a model's tasks. docs/tuning.md describes the method.
//
// The search has no clock and no chance of its own: the same seed, database and measurements give
// the same trials.
#pragma once

#include "measure/measurer.h"
#include "search/study.h"

typedef struct {
    int64_t trials;   // of candidates, by this run; baselines are not counted
    int64_t failures; // among those
    int stored;       // tasks that the database had a best for
    int timed;        // tasks whose baseline has been timed
    double latency;   // the sum of their best kernels' seconds...
    double untuned;   // ...and of their analytic ones'
} Standing;

typedef struct {
    const Plan *plan;
    Space *const *spaces; // one for each task of the plan
    const char *name;     // the model's, for the database
    Archive archive;
    uint64_t seed;
    int64_t trials; // the most to make; 0 for no limit

    // Hears of each decided trial; may be NULL.
    void (*listener)(void *context, const Trial *trial, Standing standing);
    void *context;
} SearchSetup;

typedef struct Search Search;

// Carries on from the database. The search lives in `arena`.
Search *search_open(Arena *arena, const SearchSetup *setup, Error *error);

// Returns when the time or the trials are spent, or no task has anything left to try.
bool search_run(Search *search, Measurer *measurer, Error *error);

Standing search_standing(const Search *search);

// Fills in the best schedule of each task, and returns how many are not the analytic one.
int search_bests(const Search *search, Schedule *schedules);
