// A schedule is the list of decisions that turn a task into loops; a space is all the legal
// schedules of one task on one machine. Everything that hands out a Schedule hands out a legal one.
#pragma once

#include "base/error.h"
#include "base/random.h"
#include "compute/task.h"
#include "target/target.h"

// Goes up when the code for a task and a schedule text changes so much that stored timings no
// longer say which schedule is the faster. That turns them into hints, so users must tune again.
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
    DECIDE_DECODE,   // 1: decode each panel of weights once, into a buffer that its tiles read
    DECISION_COUNT,
} Decision;

enum { MAX_UKERNELS = 4, MAX_SAMPLES = 8, MOST_IN_TEXT = 999999999 };

// One way to cut a task into loops. It is plain data, as a Schedule is: copy it, and compare or
// hash its bytes.
typedef struct {
    int32_t algorithm;                             // a row of the table in algorithm.h
    int32_t decisions[MAX_STAGES][DECISION_COUNT]; // 0 where one does not apply
} Ukernel;

// A task of fixed sizes has one uKernel, and all that follows it is 0. With run-time dimensions it
// may have several that pack its weights alike, and their rates choose (see synthesis.h).
typedef struct {
    int32_t count;
    Ukernel ukernels[MAX_UKERNELS];
    int32_t extents[MAX_SAMPLES];             // of the samples, rising; 0 past the last
    int32_t rates[MAX_UKERNELS][MAX_SAMPLES]; // of each uKernel at each sample
} Schedule;

static inline Schedule schedule_of(Ukernel ukernel) {
    return (Schedule){1, {ukernel}};
}

typedef struct Space Space; // space_create, in backend/backend.h, makes one

// The analytic model's choice. It measures nothing and is the same every time.
Schedule schedule_default(const Space *space);

// A schedule's *structure* is its algorithm and the stages that it fuses. The *runners-up* are the
// analytic model's choices for other structures than the default's, the cheapest first. A task with
// run-time dimensions has none.
enum { MOST_RUNNERS_UP = 12 };
typedef struct {
    int count;
    Ukernel at[MOST_RUNNERS_UP];
} RunnersUp;

RunnersUp schedule_runners_up(const Space *space);

// Works both out for each space, on all cores, so that asking for them costs nothing from then on.
void spaces_learn_defaults(Space *const *spaces, int count);

Schedule schedule_sample(const Space *space, Random *random);

// A neighbour of `schedule`; the schedule itself when the space has no other.
Schedule schedule_mutate(const Space *space, const Schedule *schedule, Random *random);

// One line of ASCII.
void schedule_print(Text *text, const Space *space, const Schedule *schedule);

// Fails, with the reason, on text that is malformed or not in the space.
bool schedule_parse(const Space *space, const char *text, Schedule *schedule, Error *error);
