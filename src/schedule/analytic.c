// The default schedule, and the rest of a partial uKernel: the cheapest that a descent on the
// analytic model finds.
#include "base/parallel.h"
#include "schedule/backend.h"
#include "schedule/ukernel.h"

#include <string.h>

enum { MAX_ROUNDS = 4 };

typedef struct {
    const Space *space;
    const Ukernel *partial; // what it decides stays as it is, as far as that is legal
    Ukernel best;
    double cycles;
} Descent;

static void settle(const Descent *descent, Ukernel *ukernel) {
    int stages = space_pipeline(descent->space, ukernel->algorithm)->nests.count;
    for (int stage = 0; stage < stages; stage++)
        for (int i = 0; i < DECISION_COUNT; i++)
            if (descent->partial->decisions[stage][i] != UNDECIDED)
                ukernel->decisions[stage][i] = descent->partial->decisions[stage][i];
    ukernel_repair(descent->space, ukernel);
}

static void try_move(Descent *descent, Ukernel ukernel, int stage, const Decision *move, int left) {
    for (; left && descent->partial->decisions[stage][*move] != UNDECIDED; left--)
        move++;
    if (left == 0) {
        if (memcmp(&ukernel, &descent->best, sizeof ukernel) == 0)
            return;
        double cycles = ukernel_cost(descent->space, &ukernel).cycles;
        if (cycles < descent->cycles * (1 - 1e-6)) {
            descent->best = ukernel;
            descent->cycles = cycles;
        }
        return;
    }
    Choices choices = ukernel_choices(descent->space, &ukernel, stage, *move);
    for (int i = choices.count - 1; i >= 0; i--) {
        Ukernel changed = ukernel;
        changed.decisions[stage][*move] = choices.at[i];
        if (choices.at[i] != ukernel.decisions[stage][*move])
            settle(descent, &changed);
        try_move(descent, changed, stage, move + 1, left - 1);
    }
}

static Descent descend(const Space *space, const Ukernel *partial, int stages, uint32_t fused) {
    Descent descent = {space, partial, {.algorithm = partial->algorithm}};
    for (int stage = 0; stage < stages; stage++)
        descent.best.decisions[stage][DECIDE_FUSE] = (int32_t)(fused >> stage & 1);
    settle(&descent, &descent.best);
    descent.cycles = ukernel_cost(space, &descent.best).cycles;
    int moves = 0;
    while (space->backend->moves[moves].count)
        moves++;
    // It ends once every move has been tried since the last gain.
    for (int turn = 0, end = moves * stages; turn < end && turn < MAX_ROUNDS * moves * stages;
         turn++) {
        const Move *move = &space->backend->moves[turn / stages % moves];
        double before = descent.cycles;
        try_move(&descent, descent.best, turn % stages, move->at, move->count);
        end = descent.cycles < before ? turn + 1 + moves * stages : end;
    }
    return descent;
}

// The cheapest uKernels of the structures so far. Among equals the earlier one leads.
typedef struct {
    int count;
    Ukernel at[1 + MOST_RUNNERS_UP];
    double cycles[1 + MOST_RUNNERS_UP];
} Ranking;

static void rank(Ranking *ranking, const Descent *found) {
    int place = 0;
    for (; place < ranking->count && found->cycles >= ranking->cycles[place]; place++)
        if (memcmp(&ranking->at[place], &found->best, sizeof found->best) == 0)
            return; // a way to fuse that was not legal has been repaired to another
    if (place == COUNT_OF(ranking->at))
        return;
    ranking->count += ranking->count < COUNT_OF(ranking->at);
    for (int i = ranking->count - 1; i > place; i--) {
        ranking->at[i] = ranking->at[i - 1];
        ranking->cycles[i] = ranking->cycles[i - 1];
    }
    ranking->at[place] = found->best;
    ranking->cycles[place] = found->cycles;
}

// Tries every way to fuse up to three stages. Among more, a phase may end only after the first
// stage or after one that has weights.
static void try_fusions(const Space *space, const Ukernel *partial, Ranking *ranking) {
    const Pipeline *pipeline = space_pipeline(space, partial->algorithm);
    int stages = pipeline->nests.count;
    uint32_t all = (1U << (stages - 1)) - 1, decided = 0;
    for (int stage = 0; stage < stages; stage++) {
        bool may_end = stages <= 3 || stage == 0 || pipeline->nests.at[stage].packs_weights;
        decided |= (uint32_t)(!may_end || partial->decisions[stage][DECIDE_FUSE] != UNDECIDED)
                   << stage;
    }
    for (uint32_t unfused = 0; unfused <= all; unfused++) {
        if (unfused & decided)
            continue;
        Descent found = descend(space, partial, stages, all & ~unfused);
        rank(ranking, &found);
    }
}

Ukernel ukernel_undecided(int algorithm) {
    Ukernel partial = {algorithm};
    for (int stage = 0; stage < MAX_STAGES; stage++)
        for (int i = 0; i < DECISION_COUNT; i++)
            partial.decisions[stage][i] = UNDECIDED;
    return partial;
}

Ukernel ukernel_complete(const Space *space, const Ukernel *partial) {
    Ranking ranking = {0};
    try_fusions(space, partial, &ranking);
    return ranking.at[0];
}

static Schedule choose(const Space *space, RunnersUp *runners_up) {
    runners_up->count = 0;
    if (space->typical)
        return design_default(space);
    Ranking ranking = {0};
    list_each (pipeline, space->pipelines) {
        Ukernel partial = ukernel_undecided(pipeline->algorithm);
        try_fusions(space, &partial, &ranking);
    }
    for (int i = 1; i < ranking.count; i++)
        runners_up->at[runners_up->count++] = ranking.at[i];
    return schedule_of(ranking.at[0]);
}

Schedule schedule_default(const Space *space) {
    return space->knows_default ? space->known_default : choose(space, &(RunnersUp){0});
}

RunnersUp schedule_runners_up(const Space *space) {
    RunnersUp runners_up = space->known_runners_up;
    if (!space->knows_default)
        choose(space, &runners_up);
    return runners_up;
}

static void learn_default(void *spaces, int number) {
    Space *space = ((Space *const *)spaces)[number];
    if (!space->knows_default)
        space->known_default = choose(space, &space->known_runners_up);
    space->knows_default = true;
}

void spaces_learn_defaults(Space *const *spaces, int count) {
    parallel_for(count, learn_default, (void *)spaces);
}
