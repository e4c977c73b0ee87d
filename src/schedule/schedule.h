// A schedule is the list of decisions that turn a task into loops; a space is all the legal
// schedules of one task on one machine. Everything that hands out a Schedule hands out a legal one.
#pragma once

#include "base/error.h"
#include "base/random.h"
#include "compute/task.h"
#include "target/target.h"

// Goes up whenever the same task and schedule text would give other code, which turns stored
// measurements into hints.
enum { GENERATOR_VERSION = 2 };

typedef enum {
    DECIDE_FUSE,     // 1: compute this stage inside the blocks of the next, in a private buffer
    DECIDE_OUTER,    // a block's extent along the outer axis
    DECIDE_ROWS,     // ...along the row axis
    DECIDE_COLUMNS,  // ...along the vector axis
    DECIDE_SPLIT,    // what threads divide first: 0 rows, 1 columns
    DECIDE_HEIGHT,   // rows in the register tile
    DECIDE_WIDTH,    // vectors in the register tile
    DECIDE_SWEEP,    // the innermost tile loop: 0 along the columns, 1 down the rows
    DECIDE_DEPTH,    // steps of the outermost reduction axis in one pass over a block
    DECIDE_UNROLL,   // of the innermost reduction loop
    DECIDE_PREFETCH, // 1: fetch the next panel of weights while this one is in use
    DECIDE_TEAM,     // only on a GPU, where gpu/space.h gives the meaning of them all
    DECISION_COUNT,
} Decision;

enum { MAX_UKERNELS = 4, MAX_SAMPLES = 8, MOST_IN_TEXT = 999999999 };

// Plain data: copy it, and compare or hash its bytes. A decision that does not apply is 0.
typedef struct {
    int32_t winograd; // the output tile of Winograd's algorithm, or 0 for the task as written
    int32_t stages[MAX_STAGES][DECISION_COUNT];

    // With run-time dimensions, `stages` may be the first of several uKernels (see ukernel.h).
    // Otherwise all that follows is 0.
    int32_t other_count;
    int32_t others[MAX_UKERNELS - 1][MAX_STAGES][DECISION_COUNT];
    int32_t extents[MAX_SAMPLES];             // of the samples, rising; 0 past the last
    int32_t rates[MAX_UKERNELS][MAX_SAMPLES]; // of each uKernel at each sample
} Schedule;

// One of the schedule's uKernels, as a schedule by itself. Number 0 is always there.
Schedule schedule_ukernel(const Schedule *schedule, int number);

typedef struct Space Space;

// The space lives in `pool`, which must be the task's or a child of it. `target` must outlive it.
Space *space_create(Pool *pool, const Task *task, const Target *target, int threads);

// The analytic model's choice. It measures nothing and is the same every time.
Schedule schedule_default(const Space *space);

// Works it out for each space, on all cores, so that asking for it costs nothing from then on.
void spaces_learn_defaults(Space *const *spaces, int count);

Schedule schedule_sample(const Space *space, Random *random);

// A neighbour of `schedule`; the schedule itself when the space has no other.
Schedule schedule_mutate(const Space *space, const Schedule *schedule, Random *random);

// One line of ASCII.
void schedule_print(Text *text, const Space *space, const Schedule *schedule);

// Fails, with the reason, on text that is malformed or not in the space.
bool schedule_parse(const Space *space, const char *text, Schedule *schedule, Error *error);
