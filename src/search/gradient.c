#include "search/gradient.h"

#include <math.h>
#include <string.h>

#define HINDSIGHT 0.2 // the weight of recent progress, against that of the optimistic guess

double gradient_latency(const Study *studies, int count) {
    double seconds = 0;
    for (int i = 0; i < count; i++)
        seconds += studies[i].calls * studies[i].seconds;
    return seconds;
}

static bool are_similar(const Task *a, const Task *b) {
    return a->flops < 2 * b->flops && b->flops < 2 * a->flops &&
           strcmp(a->kernel_class, b->kernel_class) == 0;
}

// A task that runs at under half the rate of a similar one can be expected to catch up that far.
static double time_at_half_the_best_rate(const Study *studies, int count, const Task *task) {
    double seconds = INFINITY;
    for (const Study *other = studies; other < studies + count; other++)
        if (other->seconds > 0 && are_similar(task, other->task))
            seconds = fmin(seconds, 2 * task->flops * other->seconds / other->task->flops);
    return seconds;
}

double gradient_of(const Study *studies, int count, int which) {
    const Study *study = &studies[which];
    double now = study->seconds, earlier = study->past[REMEMBERED_ROUNDS - 1];
    double backward = earlier > 0 ? (now - earlier) / (REMEMBERED_ROUNDS - 1) : 0;
    double next =
        fmin(now - now / study->rounds, time_at_half_the_best_rate(studies, count, study->task));
    return study->calls * (HINDSIGHT * backward + (1 - HINDSIGHT) * (next - now));
}

int gradient_choose(const Study *studies, int count) {
    // All the tasks that are left out take under 5% of the time together.
    double negligible = gradient_latency(studies, count) * fmin(0.005, 0.05 / count);
    int steepest = -1;
    double slope = INFINITY;
    for (int i = 0; i < count; i++) {
        if (studies[i].is_retired || studies[i].calls * studies[i].seconds <= negligible)
            continue;
        double gradient = gradient_of(studies, count, i);
        steepest = gradient < slope ? i : steepest;
        slope = fmin(gradient, slope);
    }
    return steepest;
}
