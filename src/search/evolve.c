// Guided evolution: breeding schedules that the cost model likes, from those known to be good.
#include "search/population.h"
#include "search/strategy.h"

#include <math.h>

// Ansor breeds 2,048 at a time and then measures for a minute. Here a round is measured in a
// second.
enum { GENERATIONS = 4, BROOD = 128, NEIGHBOURS = 192, STRANGERS = 64 };
#define RANDOM_SHARE 0.05 // of the trials
#define LEAST_SCORE 1e-6F // trees by themselves may predict none

// Ansor measures the schedules with the highest scores. With a few trials a round those would be
// copies of the best that differ where it hardly matters, since the model is surest of them. So a
// schedule also earns a bonus for changing what has seldom been changed, in a stage that takes
// time.
#define DECISION_BONUS 0.15 // about the analytic model's error within one structure...
#define STRUCTURE_BONUS 0.3 // ...and between two
#define CHANGE_PENALTY 0.004

// The other decisions of a good schedule with one structure say little about those of another.
static int coverage_structure(const Schedule *schedule) {
    int structure = schedule->ukernels[0].algorithm;
    for (int stage = MAX_STAGES - 1; stage >= 0; stage--)
        structure = 2 * structure + schedule->ukernels[0].decisions[stage][DECIDE_FUSE];
    return structure;
}

enum { STRUCTURE_COUNTERS = 251 }; // two structures may share one

// How often trials have departed from the best in each way.
typedef struct {
    const Schedule *best;
    const Cost *cost;
    bool gives_bonus;
    int decisions[MAX_STAGES][DECISION_COUNT][2]; // down, up
    int restructured;                             // trials with another structure than the best's
    int structures[STRUCTURE_COUNTERS];
} Coverage;

static void coverage_add(Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    coverage->structures[coverage_structure(schedule) % STRUCTURE_COUNTERS]++;
    if (coverage_structure(schedule) != coverage_structure(best)) {
        coverage->restructured++;
        return;
    }
    for (int stage = 0; stage < coverage->cost->stage_count; stage++) {
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->ukernels[0].decisions[stage][i],
                    usual = best->ukernels[0].decisions[stage][i];
            coverage->decisions[stage][i][value > usual] += value != usual;
        }
    }
}

// What to add to the schedule's predicted score.
static double coverage_bonus(const Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    if (!coverage->gives_bonus)
        return 0;
    if (coverage_structure(schedule) != coverage_structure(best)) {
        int trials = coverage->structures[coverage_structure(schedule) % STRUCTURE_COUNTERS];
        return STRUCTURE_BONUS / pow(1 + trials, 1.5) / sqrt(1 + coverage->restructured / 2.0);
    }
    double novelty = 0, total = 0;
    int changes = 0;
    for (int stage = 0; stage < coverage->cost->stage_count; stage++)
        total += coverage->cost->stages[stage].cycles;
    for (int stage = 0; stage < coverage->cost->stage_count; stage++) {
        double share = coverage->cost->stages[stage].cycles / fmax(total, 1);
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->ukernels[0].decisions[stage][i],
                    usual = best->ukernels[0].decisions[stage][i];
            if (value == usual)
                continue;
            novelty += sqrt(share / (1 + coverage->decisions[stage][i][value > usual]));
            changes++;
        }
    }
    return changes ? DECISION_BONUS * novelty / changes - CHANGE_PENALTY * changes : 0;
}

typedef struct {
    const Study *study;
    const CostModel *model;
    Population *population;
    Coverage coverage;
    double *fitness; // for each member: its score and its bonus
} Evolution;

static bool score_newcomers(Evolution *evolution, Error *error) {
    const Study *study = evolution->study;
    Population *population = evolution->population;
    int first = population->scored;
    if (!population_score(population, evolution->model, study, error))
        return false;
    for (int i = first; i < population->count; i++) {
        population->scores[i] = i < study->observations.count
                                    ? model_score(study, study->observations.at[i].relative)
                                    : fmaxf(population->scores[i], LEAST_SCORE);
        evolution->fitness[i] =
            population->scores[i] + coverage_bonus(&evolution->coverage, &population->schedules[i]);
    }
    return true;
}

// Scores that matter lie within a tenth of each other, too close for chances in proportion to them
// to tell apart. So a parent is the best of a few drawn at random.
static const Schedule *draw_parent(const Evolution *evolution, Random *random) {
    const double *fitness = evolution->fitness;
    int64_t parent = random_below(random, evolution->population->scored);
    for (int i = 0; i < 7; i++) {
        int64_t rival = random_below(random, evolution->population->scored);
        parent = fitness[rival] > fitness[parent] ? rival : parent;
    }
    return &evolution->population->schedules[parent];
}

// Each pick lowers the bonus of its like, so that a round does not try one idea several times.
static void propose(Round *round, const Population *population, Coverage *coverage) {
    list_each (proposal, round->proposals)
        coverage_add(coverage, &proposal->schedule);
    List(int) untried = {0};
    for (int i = 0; i < population->count; i++)
        if (!study_has_tried(round->study, &population->schedules[i]))
            list_push(round->arena, &untried, i);

    while (round->proposals.count < round->wanted && untried.count) {
        list_sort(untried, member,
                  -population->scores[*member] -
                      coverage_bonus(coverage, &population->schedules[*member]));
        bool is_random = random_unit(round->random) < RANDOM_SHARE;
        int *pick = &untried.at[is_random ? random_below(round->random, untried.count) : 0];
        round_add(round, &population->schedules[*pick], is_random ? ORIGIN_RANDOM : ORIGIN_EVOLVED,
                  population->scores[*pick]);
        coverage_add(coverage, &population->schedules[*pick]);
        *pick = untried.at[--untried.count];
    }
}

bool evolve(Round *round, Error *error) {
    Arena *arena = round->arena;
    Study *study = round->study;
    Random *random = round->random;
    int capacity =
        MOST_OBSERVATIONS + 1 + MOST_RUNNERS_UP + NEIGHBOURS + STRANGERS + GENERATIONS * BROOD;
    Population members = population_create(arena, capacity), *population = &members;
    Evolution evolution = {
        .study = study,
        .model = round->model,
        .population = population,
        .coverage = {&study->best, &study->cost, !(round->left_out & PART_BONUS)},
        .fitness = arena_array(arena, double, capacity)};
    list_each (seen, study->observations) {
        coverage_add(&evolution.coverage, &seen->schedule);
        population_admit(population, seen->schedule);
    }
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
        if (!score_newcomers(&evolution, error))
            return false;
        for (int i = 0; i < BROOD; i++)
            population_admit(population,
                             study_mutate(study, draw_parent(&evolution, random), random));
    }
    if (!score_newcomers(&evolution, error))
        return false;
    propose(round, population, &evolution.coverage);
    return true;
}
