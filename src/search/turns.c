#include "search/turns.h"

#include "search/gradient.h"

#include <math.h>

// The study with the most potential; unless `sibling` is NULL, among the others of its family.
static int steepest(const Turns *turns, const Study *sibling) {
    int chosen = -1;
    double slope = INFINITY;
    for (int i = 0; i < turns->count; i++) {
        const Study *study = &turns->studies[i];
        if (study->is_retired || study == sibling || (sibling && study->family != sibling->family))
            continue;
        double gradient = gradient_of(turns->studies, turns->count, i);
        chosen = gradient < slope ? i : chosen;
        slope = fmin(gradient, slope);
    }
    return chosen;
}

static Turn choose(Turns *turns) {
    for (; turns->warmed < turns->count; turns->warmed++)
        if (!turns->studies[turns->warmed].rounds && !turns->studies[turns->warmed].is_retired)
            return (Turn){turns->warmed, turns->round};

    // A task that retired had nothing to measure, so its family's model has learnt nothing.
    const Study *cause = turns->cause;
    turns->cause = NULL;
    int task = cause && !cause->is_retired ? steepest(turns, cause) : -1;
    if (task >= 0)
        return (Turn){task, turns->foresee, .is_foreseen = true};

    task = steepest(turns, NULL);
    if (task >= 0 && turns->foresee)
        turns->cause = &turns->studies[task];
    return (Turn){task, turns->round};
}

Turn turns_next(Turns *turns) {
    Turn turn = choose(turns);
    if (turn.task >= 0)
        turns->studies[turn.task].rounds++;
    return turn;
}
