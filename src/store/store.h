// The schedule database: every measurement that tuning has made, and the best schedule of each
// task. docs/tuning.md describes the format. Several processes may use one file at once.
#pragma once

#include "passes/plan.h"
#include "schedule/schedule.h"

typedef struct Store Store;

typedef enum {
    STORE_READ,  // a missing file is an empty database, and is not made
    STORE_WRITE, // makes the file and its folder
} StoreMode;

// `path` may be NULL for $KINTUNE_DB, or else a file under the XDG data folder. The store is closed
// when the arena goes. A file that is damaged, foreign or newer is refused and left as it is.
Store *store_open(Arena *arena, const char *path, StoreMode mode, Error *error);

// Where a measurement holds. With GENERATOR_VERSION and a task's digest it is a record's key.
typedef struct {
    const Target *target;
    int threads;
} Setting;

// What `compile` builds. Fills `schedules`, which like `spaces` follows the plan's tasks, with each
// task's stored best, or its analytic schedule where there is none that parses. If this model's
// latest verdict went against the tuned build, all are analytic. `stored` receives the number of
// tasks that have been tuned.
bool store_choose(Store *store, Setting setting, const Plan *plan, Space *const *spaces,
                  Schedule *schedules, int *stored, Error *error);
