// Tuning a model's tasks. docs/search.md describes the method.
//
// The search has no clock and no chance of its own: the same seed, database and measurements give
// the same trials. Open it, start it, try any schedules that are known to be good, run it, and
// settle it.
#pragma once

#include "measure/measurer.h"
#include "search/strategy.h"

typedef struct {
    int64_t trials;   // of candidates, by this run; baselines are not counted
    int64_t failures; // among those
    int stored;       // tasks that the database had a best for
    int timed;        // tasks whose baseline has been timed

    // Sums of the seconds that kernels take in one inference.
    double untuned; // the analytic schedules
    double latency; // the bests
    double found;   // the leaders; infinite until every timed task has one

    double training_seconds, proposing_seconds, building_seconds, timing_seconds;
} Standing;

// A decided trial, a twin that takes the lead, or a result of the playoff.
typedef struct {
    const Trial *trial;
    const Study *study; // it has learnt from the trial already
    Origin origin;
    bool is_foreseen;
    double predicted, measured; // relative times; 0 for none
    bool takes_lead;
    Standing standing;
} SearchEvent;

typedef void SearchListener(void *context, const SearchEvent *event);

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

    const Subspace *const *subspaces; // NULL, or one for each task
} SearchSetup;

// Studies that share a cost model.
typedef struct {
    StudyList members;
    CostModel *model;
} ModelGroup;

typedef enum { END_BUDGET, END_GOAL, END_EXHAUSTED } Ending;

// Only src/search changes it.
struct Search {
    SearchSetup setup;
    const Strategy *strategy; // the setup's
    Study *studies;           // one for each task of the plan
    int count;
    Families families;
    ModelGroup *groups;
    Random random;

    // From search_start on.
    Measurer *measurer;
    double started;
    double goal;          // it ends once `found` is this share of `untuned`
    double reserve;       // seconds at the end that are not for trials
    Standing counts;      // without the sums
    double trial_seconds; // what a trial took in the last batch, with its share of building
    Ending ending;        // of search_run
};

// Carries on from the database. The search lives in `arena`.
Search *search_open(Arena *arena, const SearchSetup *setup, Error *error);

// Times the best of each task. The measurer must last as long as the search is tried or run. The
// model is fast enough at the share `goal` of its untuned time; 0 stands for none.
bool search_start(Search *search, Measurer *measurer, double goal, Error *error);

// Gives each a trial, in order, while the budget lasts. It skips those that have had one.
bool search_try(Search *search, const Proposal *proposals, int count, Error *error);

// Returns when the budget is spent, the goal is reached, or no task has anything left to try.
bool search_run(Search *search, Error *error);

// Holds a playoff if the strategy has one. The steps above have kept some time for it.
bool search_settle(Search *search, Error *error);

Standing search_standing(const Search *search);
double search_share(const Search *search, const Study *study); // of the model's time

// Fills in the best schedule of each task, and returns how many are not the analytic one.
int search_bests(const Search *search, Schedule *schedules);
