// The inside of a Space, for the analytic model and for lowering.
#pragma once

#include "schedule/algorithm.h"
#include "schedule/nest.h"
#include "schedule/schedule.h"

typedef struct Backend Backend; // schedule/backend.h

enum { COMMON_PANEL = 16 }; // columns that lie together in weights that are packed in common

struct Space {
    const Pool *pool;
    const Task *task;
    const Target *target;
    const Backend *backend;
    int threads;
    List(Pipeline) pipelines; // one for each algorithm that applies, the direct one first
    const Space *typical;     // with run-time dimensions: space_at their typical values

    // Its uKernels may differ in their algorithms, since those have no packed weights to share.
    bool mixes_algorithms;

    // Some call passes a buffer that does not start on a whole vector. Only GPUs mind.
    bool is_misaligned;

    // Its weights are packed in an order that depends on the algorithm alone, and not on the target
    // or the decisions, so that a fleet's variants can share them. Only CPUs do so.
    bool packs_in_common;

    bool knows_default;
    Schedule known_default;
    RunnersUp known_runners_up;
};

// space_create, given the target's back end.
Space *space_open(Pool *pool, const Task *task, const Target *target, const Backend *backend,
                  int threads);

// The space as the analytic model sees it when the dimensions have these values. Its schedules are
// those of `space` that are no larger than these extents; it cannot be lowered.
Space *space_at(Pool *pool, const Space *space, const int64_t *dimensions);

const Pipeline *space_pipeline(const Space *space, int algorithm); // NULL if it does not apply

// These make any decisions for one of the space's algorithms legal, changing as little as they can.
// They define what is legal: whatever they leave alone.
void ukernel_repair(const Space *space, Ukernel *ukernel);
void schedule_repair(const Space *space, Schedule *schedule);

// Copies the algorithm and the decisions that fix how weights are packed, which all uKernels of a
// task have in common unless it mixes algorithms.
void ukernel_share_weights(const Space *space, const Ukernel *from, Ukernel *to);

int ukernel_phase_end(const Ukernel *ukernel, int stage); // the last stage of its phase

// A *partial* uKernel leaves some decisions open.
enum { UNDECIDED = -1 };

Ukernel ukernel_undecided(int algorithm);

// The analytic model makes the open decisions. The others change only where they are not legal.
Ukernel ukernel_complete(const Space *space, const Ukernel *partial);

// Values worth trying for one decision, the others being as they are; at least one.
typedef struct {
    int count;
    int32_t at[48];
} Choices;

Choices ukernel_choices(const Space *space, const Ukernel *ukernel, int stage, Decision decision);
