// A study is what the search knows of one task: its best schedule, and the others it has tried.
//
// Times are *relative*: over the time of the task's analytic schedule. They are products of ratios
// from alternating runs, so they do not drift with the machine and hold from one run to the next.
//
// The *best* is confirmed, checked and stored, and every candidate is timed against it. The
// *leader* is the fastest schedule that the search may know of. They are the same unless the study
// started cold: then the best is only a yardstick, and the leader is the fastest of the study's own
// trials.
#pragma once

#include "schedule/cost.h"
#include "store/store.h"

typedef enum {
    ORIGIN_BASELINE, // the analytic schedule, or the stored best
    ORIGIN_EVOLVED,
    ORIGIN_RANDOM,
    ORIGIN_SIBLING,   // from a tuned member of the task's family
    ORIGIN_RUNNER_UP, // the analytic model's choice for another structure
    ORIGIN_DONOR,     // from another model, or another platform
    ORIGIN_UKERNEL,
    ORIGIN_PLAYOFF, // it has had its trial, and is timed again at the end
    ORIGIN_SPLIT,   // its threads divide the work as its neighbours' can
    ORIGIN_COUNT,
} Origin;

static inline const char *origin_name(Origin origin) {
    return (const char *[ORIGIN_COUNT]){"baseline", "evolved", "random",  "sibling", "runner-up",
                                        "donor",    "ukernel", "playoff", "split"}[origin];
}

// A schedule that some part of the search would like to see measured.
typedef struct {
    int task;
    Schedule schedule;
    Origin origin;
    double predicted; // its relative time according to the cost model; 0 if none was asked
    bool is_foreseen; // it belongs to a foresee round
} Proposal;

typedef List(Proposal) ProposalList;

// Where studies keep their records.
typedef struct {
    Store *store;
    Platform platform;
    const char *compiler;
} Archive;

typedef struct {
    Schedule schedule;
    double relative;
} Observation;

// Some of a task's schedules, to which a search can be kept. Tuning has none: they are for replays,
// which know the times of only so many.
typedef struct Subspace Subspace;
struct Subspace {
    Schedule (*sample)(const Subspace *subspace, Random *random);
    Schedule (*mutate)(const Subspace *subspace, const Schedule *member, Random *random);
    Schedule (*nearest)(const Subspace *subspace, const Schedule *any);
    Cost (*cost)(const Subspace *subspace, const Schedule *member);
};

enum { MOST_OBSERVATIONS = 512, REMEMBERED_ROUNDS = 4 };

typedef struct {
    Arena *arena;
    const Task *task;
    const Space *space;
    const Subspace *subspace; // NULL for all of the space
    const Archive *archive;
    int calls; // in one inference
    int family;

    Schedule analytic;
    RunnersUp runners_up; // none if it starts cold
    Schedule best;
    Origin origin;   // the best's
    double relative; // the best's
    double seconds;  // of one call of the best; 0 until its baseline has been timed
    Record stored;   // the best in the database, when the study began
    int64_t record;  // the best's id

    Observation leader; // infinitely slow until a cold study has measured something
    Cost cost;          // the leader's, by the analytic model

    List(Observation) observations; // what the cost model learns from; the oldest give way
    Map tried;                      // the hash of every schedule that has had a trial
    int trials;                     // including those of earlier runs
    int earlier_trials;
    int quiet; // trials of this run since the leader last changed

    double proven;     // the best's relative time after the last playoff, or at first
    int proven_trials; // how many there had been then

    int rounds;
    double past[REMEMBERED_ROUNDS]; // the leader's time after the latest rounds, newest first
    int failed_baselines;
    bool is_retired;
} Study;

typedef List(Study *) StudyList;

// The best is the database's. Only a study that `starts_warm` takes it as its leader, and learns
// from the stored trials.
bool study_open(Study *study, Arena *arena, const PlanTask *used, const Space *space,
                const Archive *archive, bool starts_warm, Error *error);

// A strategy gets its schedules from these, and passes any other through study_nearest.
Schedule study_sample(const Study *study, Random *random);
Schedule study_mutate(const Study *study, const Schedule *schedule, Random *random);
Schedule study_nearest(const Study *study, Schedule schedule);
Cost study_cost(const Study *study, const Schedule *schedule); // of one of those

// Gives a trial of the study what the measurer needs to know.
Trial study_trial(const Study *study, const Proposal *proposal);

// The trial's relative time, or 0 if it has none. Ask before adding it.
double study_rate(const Study *study, const Trial *trial);

// Learns from a decided trial, and saves it. One that was not made because it had a twin is only
// noted.
bool study_add(Study *study, const Trial *trial, Origin origin, Error *error);

// Saves a rematch that has failed or won. The winner becomes the best, with a `relative` time that
// may well be higher than the study believed.
bool study_settle(Study *study, const Trial *trial, double relative, Error *error);

// A schedule that has had a trial has been timed with more care.
void study_correct(Study *study, const Schedule *schedule, double relative);

void study_end_round(Study *study);

double study_leader_seconds(const Study *study); // of one call
bool study_has_tried(const Study *study, const Schedule *schedule);
bool study_has_improved(const Study *study); // whether the best is not the analytic schedule
