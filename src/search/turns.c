#include "search/turns.h"

#include <math.h>
#include <string.h>

#define HINDSIGHT 0.2 // the weight of recent progress, against that of the optimistic guess

// Some algorithms skip most of the operations that a task counts.
static bool are_similar(const Study *a, const Study *b) {
    return a->task->flops < 2 * b->task->flops && b->task->flops < 2 * a->task->flops &&
           a->leader.schedule.ukernels[0].algorithm == b->leader.schedule.ukernels[0].algorithm &&
           strcmp(a->task->kernel_class, b->task->kernel_class) == 0;
}

// A task that runs at under half the rate of a similar one can be expected to catch up that far,
// unless it has had more rounds than that one and still has not.
static double time_at_half_the_best_rate(const Study *studies, int count, const Study *study) {
    double seconds = INFINITY;
    for (const Study *other = studies; other < studies + count; other++)
        if (other->seconds > 0 && study->rounds <= other->rounds + 1 && are_similar(study, other))
            seconds = fmin(seconds, 2 * study->task->flops * study_leader_seconds(other) /
                                        other->task->flops);
    return seconds;
}

double gradient_of(const Study *studies, int count, int which) {
    const Study *study = &studies[which];
    double now = study_leader_seconds(study);
    if (isinf(now)) // none of its trials has run, so it has everything to gain
        return -INFINITY;
    double earlier = now * study->past[REMEMBERED_ROUNDS - 1] / study->leader.relative;
    double backward = isnormal(earlier) ? (now - earlier) / (REMEMBERED_ROUNDS - 1) : 0;
    double next =
        fmin(now - now / study->rounds, time_at_half_the_best_rate(studies, count, study));
    return study->calls * (HINDSIGHT * backward + (1 - HINDSIGHT) * (next - now));
}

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
