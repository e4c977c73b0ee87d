#include "measure/visits.h"

#include "base/number.h"

#include <assert.h>
#include <math.h>

#define USUAL_SPREAD 0.015 // of one ratio; it keeps a few that agree by chance from seeming sure
#define SETUP_SECONDS 1e-3 // to load two kernels and fill their inputs
#define SHORTEST_SAMPLE 300e-6

static void insert(Visits *visits, double log_ratio) {
    int place = visits->count++;
    for (; place && visits->log_ratios[place - 1] > log_ratio; place--)
        visits->log_ratios[place] = visits->log_ratios[place - 1];
    visits->log_ratios[place] = log_ratio;
}

int visits_made(const Visits *visits) {
    return visits->count / (VISIT_PAIRS / 2);
}

// The first pair still feels what ran before it, and is left out.
bool visits_add(Visits *visits, Measurer *measurer, Trial *trial, Error *error) {
    assert(visits_made(visits) < MOST_VISITS);
    trial->pair_count = 0;
    if (!measurer->time(measurer, trial, VISIT_PAIRS, error))
        return false;
    if (trial->outcome || trial->pair_count < VISIT_PAIRS)
        return true;
    for (const TimedPair *two = trial->pairs + 1; two + 1 < trial->pairs + VISIT_PAIRS; two += 2)
        insert(visits,
               log(two[0].candidate * two[1].candidate / (two[0].reference * two[1].reference)) /
                   2);
    return true;
}

// The mean of the middle half.
static double middle(const Visits *visits) {
    int skipped = visits->count / 4;
    double sum = 0;
    for (int i = skipped; i < visits->count - skipped; i++)
        sum += visits->log_ratios[i];
    return visits->count ? sum / (visits->count - 2 * skipped) : 0;
}

double visits_ratio(const Visits *visits) {
    return exp(middle(visits));
}

// As for any trimmed mean: from the spread that is left when the outer quarters are pulled in.
double visits_error(const Visits *visits) {
    int count = visits->count, skipped = count / 4;
    double mean = middle(visits), squares = 0;
    for (int i = 0; i < count; i++)
        squares +=
            pow(visits->log_ratios[max_of(skipped, min_of(i, count - 1 - skipped))] - mean, 2);
    double kept = count ? 1 - 2.0 * skipped / count : 1;
    double variance = (squares / (kept * kept) + 2 * USUAL_SPREAD * USUAL_SPREAD) / (count + 1);
    return sqrt(variance / fmax(count, 1));
}

double visit_seconds(double call_seconds) {
    return SETUP_SECONDS + 2 * (VISIT_PAIRS + 1) * fmax(call_seconds, SHORTEST_SAMPLE);
}
