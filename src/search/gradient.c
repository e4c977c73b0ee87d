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

// Winograd's algorithm skips most of the operations that a task counts.
static bool are_similar(const Study *a, const Study *b) {
    return a->task->flops < 2 * b->task->flops && b->task->flops < 2 * a->task->flops &&
           a->best.winograd == b->best.winograd &&
           strcmp(a->task->kernel_class, b->task->kernel_class) == 0;
}

// A task that runs at under half the rate of a similar one can be expected to catch up that far,
// unless it has had more rounds than that one and still has not.
static double time_at_half_the_best_rate(const Study *studies, int count, const Study *study) {
    double seconds = INFINITY;
    for (const Study *other = studies; other < studies + count; other++)
        if (other->seconds > 0 && study->rounds <= other->rounds + 1 && are_similar(study, other))
            seconds = fmin(seconds, 2 * study->task->flops * other->seconds / other->task->flops);
    return seconds;
}

double gradient_of(const Study *studies, int count, int which) {
    const Study *study = &studies[which];
    double now = study->seconds;
    double earlier = now * study->past[REMEMBERED_ROUNDS - 1] / study->relative;
    double backward = earlier > 0 ? (now - earlier) / (REMEMBERED_ROUNDS - 1) : 0;
    double next =
        fmin(now - now / study->rounds, time_at_half_the_best_rate(studies, count, study));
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
