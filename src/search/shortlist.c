#include "search/shortlist.h"

#include "search/coverage.h"

#include <math.h>

#define RANDOM_SHARE 0.05

typedef List(int) Members;

static int *most_promising(const Members *members, const Population *population,
                           const Coverage *coverage) {
    int *pick = members->at;
    double highest = -INFINITY;
    list_each (member, *members) {
        double promise =
            population->scores[*member] + coverage_bonus(coverage, &population->schedules[*member]);
        pick = promise > highest ? member : pick;
        highest = fmax(promise, highest);
    }
    return pick;
}

void shortlist(Round *round, const Population *population) {
    Coverage coverage = coverage_of(round->study);
    list_each (proposal, round->proposals)
        coverage_add(&coverage, &proposal->schedule);
    Members untried = {0};
    for (int i = 0; i < population->count; i++)
        if (!study_has_tried(round->study, &population->schedules[i]))
            list_push(round->arena, &untried, i);

    while (round->proposals.count < round->wanted && untried.count) {
        bool is_random = random_unit(round->random) < RANDOM_SHARE;
        int *pick = is_random ? &untried.at[random_below(round->random, untried.count)]
                              : most_promising(&untried, population, &coverage);
        round_add(round, &population->schedules[*pick], is_random ? ORIGIN_RANDOM : ORIGIN_EVOLVED,
                  population->scores[*pick]);
        coverage_add(&coverage, &population->schedules[*pick]);
        *pick = untried.at[--untried.count];
    }
}
