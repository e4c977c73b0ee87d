#include "search/coverage.h"

#include <math.h>

#define DECISION_BONUS 0.15 // about the analytic model's error within one algorithm...
#define ALGORITHM_BONUS 0.4 // ...and between two
#define CHANGE_PENALTY 0.004

Coverage coverage_of(const Study *study) {
    Coverage coverage = {.best = &study->best, .cost = &study->cost};
    list_each (seen, study->observations)
        coverage_add(&coverage, &seen->schedule);
    return coverage;
}

void coverage_add(Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    coverage->algorithms[schedule->winograd % MOST_ALGORITHMS]++;
    if (schedule->winograd != best->winograd)
        return;
    for (int stage = 0; stage < coverage->cost->stage_count; stage++) {
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->stages[stage][i], usual = best->stages[stage][i];
            coverage->decisions[stage][i][value > usual] += value != usual;
        }
    }
}

double coverage_bonus(const Coverage *coverage, const Schedule *schedule) {
    const Schedule *best = coverage->best;
    if (schedule->winograd != best->winograd) {
        int trials = coverage->algorithms[schedule->winograd % MOST_ALGORITHMS];
        return ALGORITHM_BONUS / pow(1 + trials, 1.5);
    }
    double novelty = 0, total = 0;
    int changes = 0;
    for (int stage = 0; stage < coverage->cost->stage_count; stage++)
        total += coverage->cost->stages[stage].cycles;
    for (int stage = 0; stage < coverage->cost->stage_count; stage++) {
        double share = coverage->cost->stages[stage].cycles / fmax(total, 1);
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
