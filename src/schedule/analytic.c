// The default schedule: the cheapest that a descent on the analytic model finds.
#include "schedule/cost.h"
#include "schedule/space.h"

#include <math.h>

enum { MAX_ROUNDS = 4, MOVE_SIZE = 3, NONE = DECISION_COUNT };

// Decisions that pay off only together are tried together.
static const int MOVES[][MOVE_SIZE] = {
    {DECIDE_WIDTH, DECIDE_HEIGHT, NONE},
    {DECIDE_SWEEP, DECIDE_DEPTH, DECIDE_PREFETCH},
    {DECIDE_COLUMNS, DECIDE_SPLIT, DECIDE_OUTER},
    {DECIDE_COLUMNS, DECIDE_SPLIT, DECIDE_ROWS},
    {DECIDE_SWEEP, DECIDE_PREFETCH, DECIDE_ROWS},
    {DECIDE_OUTER, DECIDE_ROWS, NONE},
    {DECIDE_UNROLL, NONE, NONE},
};

typedef struct {
    Schedule schedule;
    double cycles;
} Scored;

static void try_move(const Space *space, Schedule schedule, int stage, const int *move, int left,
                     Scored *best) {
    if (left == 0 || *move == NONE) {
        double cycles = schedule_cost(space, &schedule).cycles;
        if (cycles < best->cycles * (1 - 1e-6))
            *best = (Scored){schedule, cycles};
        return;
    }
    Choices choices = schedule_choices(space, &schedule, stage, *move);
    for (int i = choices.count - 1; i >= 0; i--) {
        Schedule changed = schedule;
        changed.stages[stage][*move] = choices.at[i];
        if (choices.at[i] != schedule.stages[stage][*move])
            schedule_repair(space, &changed);
        try_move(space, changed, stage, move + 1, left - 1, best);
    }
}

static Scored descend(const Space *space, const Algorithm *algorithm, uint32_t fused) {
    Scored best = {.schedule = {.winograd = algorithm->winograd}};
    for (int stage = 0; stage < algorithm->nests.count; stage++)
        best.schedule.stages[stage][DECIDE_FUSE] = (int32_t)(fused >> stage & 1);
    schedule_repair(space, &best.schedule);
    best.cycles = schedule_cost(space, &best.schedule).cycles;
    double before = INFINITY;
    for (int round = 0; round < MAX_ROUNDS && best.cycles < before; round++) {
        before = best.cycles;
        for (int move = 0; move < COUNT_OF(MOVES); move++)
            for (int stage = 0; stage < algorithm->nests.count; stage++)
                try_move(space, best.schedule, stage, MOVES[move], MOVE_SIZE, &best);
    }
    return best;
}

Schedule schedule_default(const Space *space) {
    Scored best = {.cycles = NAN};
    list_each (algorithm, space->algorithms) {
        // Every way to fuse up to three stages; for more, all of them or all but the first.
        uint32_t all = (1U << (algorithm->nests.count - 1)) - 1;
        for (uint32_t unfused = 0; unfused <= (all <= 3 ? all : 1); unfused++) {
            Scored found = descend(space, algorithm, all & ~unfused);
            if (!(found.cycles >= best.cycles))
                best = found;
        }
    }
    return best.schedule;
}
