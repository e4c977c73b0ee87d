// The schedule database: every measurement that tuning has made, and the best schedule of each
// task. docs/database.md describes the format. Several processes may use one file at once.
#pragma once

#include "measure/trial.h"
#include "passes/plan.h"

typedef struct Store Store;

typedef enum {
    STORE_READ,  // a missing file is an empty database, and is not made
    STORE_WRITE, // makes the file and its folder
} StoreMode;

// `path` may be NULL for $KINTUNE_DB, or else a file under the XDG data folder. The store is closed
// when the arena goes. A file that is damaged, foreign or newer is refused and left as it is.
Store *store_open(Arena *arena, const char *path, StoreMode mode, Error *error);

const char *store_chosen_path(const char *option); // `option`, else $KINTUNE_DB, else NULL
const char *store_path(const Store *store);
bool store_is_database(const char *path); // any of SQLite's, sound or not

// Where a measurement holds. With GENERATOR_VERSION and a task's digest it is a record's key.
typedef struct {
    const Target *target;
    int threads;
} Platform;

// What `compile` builds. Fills `schedules`, which like `spaces` follows the plan's tasks, with each
// task's stored best, or its analytic schedule where there is none that parses. If this model's
// latest verdict went against the tuned build, all are analytic. `is_stored` receives for each
// task whether it has been tuned, or is in an untuned build that has beaten another plan.
bool store_choose(Store *store, Platform platform, const Plan *plan, Space *const *spaces,
                  Schedule *schedules, bool *is_stored, Error *error);

// Follows store_choose. Where a task is not `is_settled`, and what won with other threads or ranges
// on this CPU is a safe gain here too, its schedule becomes that. `adapted` receives their number.
// A model that has a verdict on this platform gets none, since it is to be built as it was judged.
bool store_adapt(Store *store, Platform platform, const Plan *plan, Space *const *spaces,
                 const bool *is_settled, Schedule *schedules, int *adapted, Error *error);

// `fingerprint` becomes that of the CPU on which most of the model's tasks have been tuned for the
// platform's instruction set and threads. The platform's own wins a tie, and then the latest.
bool store_find_stand_in(Store *store, Platform platform, const Plan *plan, Digest *fingerprint,
                         Error *error);

// Whether store_choose and store_adapt would still choose the same can be told without the plan.
// Its *subjects* are the digests of the model and then of each task, with its outline after it if
// it has one. `stamp` changes with what is stored on them.
Words store_subjects(Arena *arena, const Plan *plan);
bool store_stamp(Store *store, Platform platform, const Words *subjects, Digest *stamp,
                 Error *error);

// A task's shapes as they are stored: a JSON list of the output's and then each input's.
const char *store_shapes(Arena *arena, const Task *task);

// One trial, as it is kept.
typedef struct {
    int64_t id;
    const char *schedule; // text from a file: it means nothing until schedule_parse accepts it
    const char *compiler;
    Outcome outcome;
    double seconds;
    double relative;   // time over that of the task's baseline; 0 for a failure
    int64_t reference; // the id of the record that it alternated with, or 0

    // Written, and not read back.
    const TimedPair *pairs;
    int pair_count;
    const char *note;
} Record;

typedef List(Record) RecordList;

// Makes the model, its tasks and the platform known. The other writes need that.
bool store_add_model(Store *store, Platform platform, const Plan *plan, const char *name,
                     Error *error);

// Saves the record and gives it its id. A winner becomes the task's best, unless another process
// has stored a faster one meanwhile. So does a baseline, if its reference is the stored best, which
// it thereby withdraws, or if there is none.
bool store_add_record(Store *store, Platform platform, const Task *task, Record *record,
                      Error *error);

// `best->id` is 0 when the task has not been tuned.
bool store_best(Store *store, Platform platform, const Task *task, Arena *arena, Record *best,
                Error *error);

// The task's latest `limit` records by one compiler, newest first.
bool store_history(Store *store, Platform platform, const Task *task, const char *compiler,
                   int limit, Arena *arena, RecordList *records, Error *error);

// What may be said of a gain.
typedef enum {
    GAIN_NONE,
    GAIN_FASTER,  // in runs that chose nothing, and by more than their error
    GAIN_BUSY,    // other programs took the cores
    GAIN_UNTIMED, // the budget had no room for such runs
} GainFinding;

// As in the database and in reports.
static inline const char *gain_finding_name(GainFinding finding) {
    return (const char *[]){"none", "faster", "busy", "untimed"}[finding];
}

// How the whole model did with its tasks' bests, against its analytic schedules.
typedef struct {
    double untuned_seconds, tuned_seconds;
    bool is_accepted;
    GainFinding finding;
    double low, high;    // the 95% interval of the speed-up, or zeros
    const char *sizes;   // at which it was timed, as in "batch=1, seq=128"; may be NULL
    const char *choices; // that make the tuned build's plan from the usual one; may be NULL
} Verdict;

bool store_add_verdict(Store *store, Platform platform, const Plan *plan, Verdict verdict,
                       Error *error);

// A busy machine's verdict is little more than chance, so it must not replace one that was not
// busy. If the latest is such a one, `*stands` is true and `*is_accepted` is what it says.
bool store_calm_verdict(Store *store, Platform platform, const Plan *plan, bool *stands,
                        bool *is_accepted, Error *error);

// Those of the latest verdict, if it was accepted; else "". The text comes from a file.
bool store_choices(Store *store, Platform platform, const Plan *plan, Arena *arena,
                   const char **choices, Error *error);
