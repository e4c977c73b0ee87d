// Guided evolution: breeding schedules that the cost model likes, from those known to be good.
#include "search/population.h"
#include "search/strategy.h"

#include <math.h>

// Ansor breeds 2,048 at a time and then measures for a minute. Here a round is measured in a
// second.
enum { GENERATIONS = 4, BROOD = 128, NEIGHBOURS = 192, STRANGERS = 64 };
#define RANDOM_SHARE 0.05 // of the trials
#define LEAST_SCORE 1e-6F // trees by themselves may predict none

static bool score_newcomers(const Round *round, Population *population, Error *error) {
    const Study *study = round->study;
    int first = population->scored;
    if (!population_score(population, round->model, study, error))
        return false;
    for (int i = first; i < population->count; i++)
        population->scores[i] = i < study->observations.count
                                    ? model_score(study, study->observations.at[i].relative)
                                    : fmaxf(population->scores[i], LEAST_SCORE);
    return true;
}

// Scores that matter lie within a tenth of each other, too close for chances in proportion to them
// to tell apart. So a parent is the best of a few drawn at random.
static const Schedule *draw_parent(const Population *population, Random *random) {
    int64_t parent = random_below(random, population->scored);
    for (int i = 0; i < 7; i++) {
        int64_t rival = random_below(random, population->scored);
        parent = population->scores[rival] > population->scores[parent] ? rival : parent;
    }
    return &population->schedules[parent];
}

static void propose(Round *round, const Population *population) {
    List(int) untried = {0};
    for (int i = 0; i < population->count; i++)
        if (!study_has_tried(round->study, &population->schedules[i]))
            list_push(round->arena, &untried, i);

    while (round->proposals.count < round->wanted && untried.count) {
        list_sort(untried, member, -population->scores[*member]);
        bool is_random = random_unit(round->random) < RANDOM_SHARE;
        int *pick = &untried.at[is_random ? random_below(round->random, untried.count) : 0];
        round_add(round, &population->schedules[*pick], is_random ? ORIGIN_RANDOM : ORIGIN_EVOLVED,
                  population->scores[*pick]);
        *pick = untried.at[--untried.count];
    }
}

bool evolve(Round *round, Error *error) {
    Study *study = round->study;
    Random *random = round->random;
    int capacity =
        MOST_OBSERVATIONS + 1 + MOST_RUNNERS_UP + NEIGHBOURS + STRANGERS + GENERATIONS * BROOD;
    Population members = population_create(round->arena, capacity), *population = &members;
    list_each (seen, study->observations)
        population_admit(population, seen->schedule);
    population_admit(population, study->analytic);
    // Mutations never change the algorithm, and land at a poor point when they change what is
    // fused.
    for (int i = 0; i < study->runners_up.count && !(round->left_out & PART_RUNNERS_UP); i++)
        population_admit(population, study_nearest(study, schedule_of(study->runners_up.at[i])));
    for (int i = 0; i < NEIGHBOURS; i++)
        population_admit(population, study_mutate(study, &study->best, random));
    for (int i = 0; i < STRANGERS; i++)
        population_admit(population, study_sample(study, random));

    for (int generation = 0; generation < GENERATIONS; generation++) {
        if (!score_newcomers(round, population, error))
            return false;
        for (int i = 0; i < BROOD; i++)
            population_admit(population,
                             study_mutate(study, draw_parent(population, random), random));
    }
    if (!score_newcomers(round, population, error))
        return false;
    propose(round, population);
    return true;
}
