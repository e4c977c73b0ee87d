// A study is what the search knows of one task: its best schedule, and the others it has tried.
//
// Times are *relative*: over the time of the task's analytic schedule. They are products of ratios
// from alternating runs, so they do not drift with the machine and hold from one run to the next.
#pragma once

#include "schedule/cost.h"
#include "store/store.h"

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

enum { MOST_OBSERVATIONS = 256, REMEMBERED_ROUNDS = 4 };

typedef struct {
    Arena *arena;
    const Task *task;
    const Space *space;
    int calls; // in one inference

    Schedule analytic;
    Schedule best;
    Cost cost;       // the best's, by the analytic model
    double relative; // the best's
    double seconds;  // of one call of the best; 0 until its baseline has been timed
    Record stored;   // the best in the database, when the study began
    int64_t record;  // the best's id

    List(Observation) observations; // what the cost model learns from; the oldest give way
    Map tried;                      // the hash of every schedule that has had a trial
    int trials;                     // including those of earlier runs
    List(Schedule) seeds;           // analytically cheap schedules; evolve.c finds them

    int rounds;                     // the baseline counts as the first
    double past[REMEMBERED_ROUNDS]; // `relative` after each of the latest rounds, newest first
    int failed_baselines;
    bool is_retired;
} Study;

// Starts from what the database has.
bool study_open(Study *study, Arena *arena, const PlanTask *used, const Space *space,
                const Archive *archive, Error *error);

// The trial that gives the measurer the study's best.
Trial study_baseline(const Study *study, int task, const Archive *archive);

// Learns from a decided trial, and saves it.
bool study_add(Study *study, const Trial *trial, const Archive *archive, Error *error);

// Takes note of a trial that was not made because it had a twin.
void study_add_twin(Study *study, const Trial *trial);

void study_end_round(Study *study);

bool study_has_tried(const Study *study, const Schedule *schedule);
bool study_has_improved(const Study *study); // whether the best is not the analytic schedule
