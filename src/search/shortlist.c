#include "search/shortlist.h"

#include "search/coverage.h"

#include <math.h>

#define RANDOM_SHARE 0.05

int shortlist(const Study *study, const Population *population, int wanted, Random *random,
              Schedule *chosen) {
    Coverage coverage = coverage_of(study);
    Arena *arena = arena_create();
    List(int) untried = {0};
    for (int i = 0; i < population->count; i++)
        if (!study_has_tried(study, &population->schedules[i]))
            list_push(arena, &untried, i);

    int count = 0;
    for (; count < wanted && untried.count; count++) {
        int *pick = &untried.at[random_below(random, untried.count)];
        if (random_unit(random) >= RANDOM_SHARE) {
            double highest = -INFINITY;
            list_each (member, untried) {
                double promise = population->scores[*member] +
                                 coverage_bonus(&coverage, &population->schedules[*member]);
                pick = promise > highest ? member : pick;
                highest = fmax(promise, highest);
            }
        }
        chosen[count] = population->schedules[*pick];
        coverage_add(&coverage, &chosen[count]);
        *pick = untried.at[--untried.count];
    }
    arena_destroy(arena);
    return count;
}
