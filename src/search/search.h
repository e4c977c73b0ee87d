// Tuning a model's tasks. docs/search.md describes the method.
//
// The search has no clock and no chance of its own: the same seed, database and measurements give
// the same trials. Open it, start it, try any schedules that are known to be good, run it, and
// settle it.
#pragma once

#include "search/limit.h"
#include "search/method.h"
#include "search/queue.h"

typedef struct {
    const Plan *plan;
    Space *const *spaces; // one for each task of the plan
    const char *name;     // the model's, for the database
    Archive archive;
    Method method;
    uint64_t seed;
    int64_t trials; // the most to make; 0 for no limit

    SearchListener *listener; // may be NULL
    void *context;
} SearchSetup;

typedef struct Search Search;

// Carries on from the database. The search lives in `arena`.
Search *search_open(Arena *arena, const SearchSetup *setup, Error *error);

// When there is no point in going on. Zeros stand for none.
typedef struct {
    double latency;    // the model is fast enough at this share of its untuned time
    Roofline roofline; // no task can be faster than this allows
} Goal;

// Whether `search_run` has a use for a roofline, which takes over a second to measure.
bool search_heeds_limits(const Search *search);

// Times the best of each task. The measurer must last as long as the search is tried or run.
bool search_start(Search *search, Measurer *measurer, Goal goal, Error *error);

// Gives each a trial, in order, while the budget lasts. It skips those that have had one.
bool search_try(Search *search, const Proposal *proposals, int count, Error *error);

// Returns when the budget is spent, the goal is reached, or no task has anything left to try.
bool search_run(Search *search, Error *error);

// Ends a warm search with a playoff, for which the steps above have kept some time.
bool search_settle(Search *search, Error *error);

typedef enum { END_BUDGET, END_GOAL, END_EXHAUSTED } Ending;

Ending search_ending(const Search *search);
Standing search_standing(const Search *search);
const Study *search_study(const Search *search, int task);
const Families *search_families(const Search *search);

// Fills in the best schedule of each task, and returns how many are not the analytic one.
int search_bests(const Search *search, Schedule *schedules);
