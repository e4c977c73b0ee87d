// Turns proposals into trials: it builds them in batches, plays their matches, tells their studies
// and the listener, and keeps to the budget.
#pragma once

#include "measure/measurer.h"
#include "search/study.h"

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
    Study *studies;
    int count;
    const Archive *archive;
    Measurer *measurer;
    int64_t most_trials;      // 0 for no limit
    double goal;              // it is full once `found` is this share of `untuned`
    double reserve;           // seconds at the end that are not for trials
    SearchListener *listener; // may be NULL
    void *context;

    Standing counts;      // without the sums
    double trial_seconds; // what a trial took in the last batch, with its share of building
} Queue;

Standing queue_standing(const Queue *queue);
bool queue_has_reached_goal(const Queue *queue);

int64_t queue_budget(const Queue *queue); // the trials that are left, going by the latest pace
int queue_room(const Queue *queue);       // as many of those as make a batch

// For a step that plays its own matches: a decided trial is counted, stored and reported.
bool queue_record(Queue *queue, const Trial *trial, const Proposal *proposal, Error *error);

// The same for a rematch, which is not counted. See study_settle.
bool queue_settle(Queue *queue, const Trial *trial, double relative, Error *error);

// Stops early when the budget is spent. Skips candidates that their study has tried.
bool queue_run(Queue *queue, const Proposal *proposals, int count, Error *error);
