// The default schedule, and the rest of a partial one: the cheapest that a descent on the analytic
// model finds.
#include "base/parallel.h"
#include "schedule/cost.h"
#include "schedule/space.h"
#include "schedule/ukernel.h"

#include <math.h>

enum { MAX_ROUNDS = 4, MOVE_SIZE = 4, NONE = DECISION_COUNT };

// Decisions that pay off only together are tried together.
static const int MOVES[][MOVE_SIZE] = {
    {DECIDE_WIDTH, DECIDE_HEIGHT, NONE},
    {DECIDE_SWEEP, DECIDE_DEPTH, DECIDE_PREFETCH, NONE},
    {DECIDE_COLUMNS, DECIDE_SPLIT, DECIDE_OUTER, NONE},
    {DECIDE_COLUMNS, DECIDE_SPLIT, DECIDE_ROWS, NONE},
    {DECIDE_SWEEP, DECIDE_PREFETCH, DECIDE_ROWS, NONE},
    {DECIDE_OUTER, DECIDE_ROWS, NONE},
    {DECIDE_UNROLL, NONE},
    {NONE},
};

static const int GPU_MOVES[][MOVE_SIZE] = {
    {DECIDE_DEPTH, DECIDE_PREFETCH, DECIDE_UNROLL, NONE},
    {DECIDE_WIDTH, DECIDE_HEIGHT, DECIDE_COLUMNS, DECIDE_ROWS},
    {DECIDE_TEAM, DECIDE_DEPTH, DECIDE_SPLIT, DECIDE_UNROLL},
    {DECIDE_COLUMNS, DECIDE_ROWS, DECIDE_TEAM, DECIDE_SPLIT},
    {DECIDE_WIDTH, DECIDE_HEIGHT, DECIDE_TEAM, DECIDE_DEPTH},
    {DECIDE_SWEEP, NONE},
    {NONE},
};

typedef struct {
    const Space *space;
    const Schedule *partial; // what it decides stays as it is, as far as that is legal
    Schedule best;
    double cycles;
} Descent;

static void settle(const Descent *descent, Schedule *schedule) {
    int stages = space_algorithm(descent->space, schedule->winograd)->nests.count;
    for (int stage = 0; stage < stages; stage++)
        for (int i = 0; i < DECISION_COUNT; i++)
            if (descent->partial->stages[stage][i] != UNDECIDED)
                schedule->stages[stage][i] = descent->partial->stages[stage][i];
    schedule_repair(descent->space, schedule);
}

static void try_move(Descent *descent, Schedule schedule, int stage, const int *move, int left) {
    for (; left && *move != NONE && descent->partial->stages[stage][*move] != UNDECIDED; left--)
        move++;
    if (left == 0 || *move == NONE) {
        double cycles = schedule_cost(descent->space, &schedule).cycles;
        if (cycles < descent->cycles * (1 - 1e-6)) {
            descent->best = schedule;
            descent->cycles = cycles;
        }
        return;
    }
    Choices choices = schedule_choices(descent->space, &schedule, stage, *move);
    for (int i = choices.count - 1; i >= 0; i--) {
        Schedule changed = schedule;
        changed.stages[stage][*move] = choices.at[i];
        if (choices.at[i] != schedule.stages[stage][*move])
            settle(descent, &changed);
        try_move(descent, changed, stage, move + 1, left - 1);
    }
}

static Descent descend(const Space *space, const Schedule *partial, int stages, uint32_t fused) {
    Descent descent = {space, partial, {.winograd = partial->winograd}};
    for (int stage = 0; stage < stages; stage++)
        descent.best.stages[stage][DECIDE_FUSE] = (int32_t)(fused >> stage & 1);
    settle(&descent, &descent.best);
    descent.cycles = schedule_cost(space, &descent.best).cycles;
    const int(*moves)[MOVE_SIZE] = target_is_gpu(space->target) ? GPU_MOVES : MOVES;
    double before = INFINITY;
    for (int round = 0; round < MAX_ROUNDS && descent.cycles < before; round++) {
        before = descent.cycles;
        for (int move = 0; *moves[move] != NONE; move++)
            for (int stage = 0; stage < stages; stage++)
                try_move(&descent, descent.best, stage, moves[move], MOVE_SIZE);
    }
    return descent;
}

// Tries every way to fuse up to three stages; for more, all of them or all but the first.
static void try_fusions(const Space *space, const Schedule *partial, Descent *best) {
    int stages = space_algorithm(space, partial->winograd)->nests.count;
    uint32_t all = (1U << (stages - 1)) - 1, decided = 0;
    for (int stage = 0; stage < stages; stage++)
        decided |= (uint32_t)(partial->stages[stage][DECIDE_FUSE] != UNDECIDED) << stage;
    for (uint32_t unfused = 0; unfused <= (all <= 3 ? all : 1); unfused++) {
        if (unfused & decided)
            continue;
        Descent found = descend(space, partial, stages, all & ~unfused);
        if (!(found.cycles >= best->cycles))
            *best = found;
    }
}

Schedule schedule_undecided(int winograd) {
    Schedule partial = {.winograd = winograd};
    for (int stage = 0; stage < MAX_STAGES; stage++)
        for (int i = 0; i < DECISION_COUNT; i++)
            partial.stages[stage][i] = UNDECIDED;
    return partial;
}

Schedule schedule_complete(const Space *space, const Schedule *partial) {
    Descent best = {.cycles = NAN};
    try_fusions(space, partial, &best);
    return best.best;
}

Schedule schedule_default(const Space *space) {
    if (space->knows_default)
        return space->known_default;
    if (space->typical)
        return ukernel_default(space);
    Descent best = {.cycles = NAN};
    list_each (algorithm, space->algorithms) {
        Schedule partial = schedule_undecided(algorithm->winograd);
        try_fusions(space, &partial, &best);
    }
    return best.best;
}

static void learn_default(void *spaces, int number) {
    Space *space = ((Space *const *)spaces)[number];
    space->known_default = schedule_default(space);
    space->knows_default = true;
}

void spaces_learn_defaults(Space *const *spaces, int count) {
    parallel_for(count, learn_default, (void *)spaces);
}
