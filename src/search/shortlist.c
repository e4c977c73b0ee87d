// Ansor measures the schedules with the highest scores. With a few trials a round those would be
// copies of the best that differ where it hardly matters, since the model is surest of them. So a
// schedule also earns a bonus for changing what has seldom been changed, in a stage that takes
// time.
#include "search/shortlist.h"

#include <math.h>

#define RANDOM_SHARE 0.05
#define DECISION_BONUS 0.15 // about the analytic model's error within one algorithm...
#define ALGORITHM_BONUS 0.6 // ...and between two
#define CHANGE_PENALTY 0.004

enum { MOST_ALGORITHMS = 16 };

// How often trials have departed from the best in each way.
typedef struct {
    const Schedule *best;
    Cost cost;
    int decisions[MAX_STAGES][DECISION_COUNT][2]; // down, up
    int algorithms[MOST_ALGORITHMS];
} Coverage;

static void cover(Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    coverage->algorithms[schedule->winograd % MOST_ALGORITHMS]++;
    if (schedule->winograd != best->winograd)
        return;
    for (int stage = 0; stage < coverage->cost.stage_count; stage++) {
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->stages[stage][i], usual = best->stages[stage][i];
            coverage->decisions[stage][i][value > usual] += value != usual;
        }
    }
}

static double bonus(const Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    if (schedule->winograd != best->winograd) {
        int trials = coverage->algorithms[schedule->winograd % MOST_ALGORITHMS];
        return ALGORITHM_BONUS / pow(1 + trials, 1.5);
    }
    double novelty = 0, total = 0;
    int changes = 0;
    for (int stage = 0; stage < coverage->cost.stage_count; stage++)
        total += coverage->cost.stages[stage].cycles;
    for (int stage = 0; stage < coverage->cost.stage_count; stage++) {
        double share = coverage->cost.stages[stage].cycles / fmax(total, 1);
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->stages[stage][i], usual = best->stages[stage][i];
            if (value == usual)
                continue;
            novelty += sqrt(share / (1 + coverage->decisions[stage][i][value > usual]));
            changes++;
        }
    }
    return changes ? DECISION_BONUS * novelty / changes - CHANGE_PENALTY * changes : 0;
}

int shortlist(const Study *study, const Population *population, int wanted, Random *random,
              Schedule *chosen) {
    Coverage coverage = {.best = &study->best, .cost = schedule_cost(study->space, &study->best)};
    list_each (seen, study->observations)
        cover(&coverage, &seen->schedule);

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
                double promise =
                    population->scores[*member] + bonus(&coverage, &population->schedules[*member]);
                pick = promise > highest ? member : pick;
                highest = fmax(promise, highest);
            }
        }
        chosen[count] = population->schedules[*pick];
        cover(&coverage, &chosen[count]);
        *pick = untried.at[--untried.count];
    }
    arena_destroy(arena);
    return count;
}
