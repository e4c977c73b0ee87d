#include "measure/match.h"

#include "base/number.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#define SHORT_SECONDS 1e-3 // for a longer kernel the last step would cost more than another trial

enum { BASELINE_SAMPLES = 5, SCREENING_PAIRS = 7 };

// A candidate goes on while its median ratio, after so many pairs, is under the limit.
static const struct {
    int pairs;
    double limit;
} screening[] = {{1, 1.5}, {3, 1.06}, {SCREENING_PAIRS, 0.995}};

// A sign test on the fresh pairs. At each step, a candidate that is no faster has less than one
// chance in a hundred of so many wins.
static const struct {
    int pairs, wins;
    double winning, hopeful; // the median ratios to win with, and to go on with
} confirming[] = {{7, 7, 0.95, 1.01},
                  {15, 13, 0.995, 1},
                  {27, 21, 0.995, 0.995},
                  {41, 29, 0.995, 0.99},
                  {MAX_PAIRS - SCREENING_PAIRS, 52, 0.995, 0}};

static int compare_numbers(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_numbers);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

Score match_score(const TimedPair *pairs, int count) {
    assert(count > 0 && count <= MAX_PAIRS);
    double candidates[MAX_PAIRS], references[MAX_PAIRS], ratios[MAX_PAIRS];
    int wins = 0;
    for (int i = 0; i < count; i++) {
        candidates[i] = pairs[i].candidate;
        references[i] = pairs[i].reference;
        ratios[i] = references[i] > 0 ? candidates[i] / references[i] : 1;
        wins += ratios[i] < 1;
    }
    return (Score){median(candidates, count), median(references, count), median(ratios, count),
                   wins};
}

typedef struct {
    Measurer *measurer;
    Trial *trial;
    Error *error;
    bool is_broken; // the measurer has failed
    int wins;
} Match;

// Times until the trial has `total` pairs, and scores those from `first` on. Says whether it could.
static bool play_until(Match *match, int first, int total) {
    Trial *trial = match->trial;
    if (trial->outcome || match->measurer->seconds_left(match->measurer) <= 0)
        return false;
    match->is_broken =
        !match->measurer->time(match->measurer, trial, total - trial->pair_count, match->error);
    if (match->is_broken || trial->outcome || trial->pair_count < total)
        return false;
    Score score = match_score(trial->pairs + first, total - first);
    trial->seconds = score.candidate;
    trial->ratio = score.ratio;
    match->wins = score.wins;
    return true;
}

// The same for an odd number of pairs, but it stops as soon as their median is sure not to be under
// `limit`. The median of those played is then not under it either.
static bool play_while_hopeful(Match *match, int first, int total, double limit) {
    const Trial *trial = match->trial;
    for (;;) {
        int spare = (total - first + 1) / 2; // so many more at or over the limit settle it
        for (int i = first; i < trial->pair_count; i++)
            spare -= trial->pairs[i].candidate / trial->pairs[i].reference >= limit;
        if (spare <= 0 || trial->pair_count == total)
            return true;
        if (!play_until(match, first, (int)min_of(trial->pair_count + spare, total)))
            return false;
    }
}

static Outcome contest(Match *match) {
    const Trial *trial = match->trial;
    for (int i = 0; i < COUNT_OF(screening); i++) {
        double limit = screening[i].limit * fmax(trial->rival, 1);
        if (!play_while_hopeful(match, 0, screening[i].pairs, limit))
            return OUTCOME_NONE;
        if (trial->ratio >= limit)
            return OUTCOME_LOST;
    }
    if (trial->ratio >= screening[COUNT_OF(screening) - 1].limit)
        return OUTCOME_LOST;
    for (int i = 0; i < COUNT_OF(confirming); i++) {
        if (!play_while_hopeful(match, SCREENING_PAIRS, SCREENING_PAIRS + confirming[i].pairs,
                                fmax(confirming[i].winning, confirming[i].hopeful)))
            return OUTCOME_NONE;
        if (match->wins >= confirming[i].wins && trial->ratio < confirming[i].winning)
            return OUTCOME_WON;
        if (trial->ratio >= confirming[i].hopeful ||
            (i + 2 == COUNT_OF(confirming) && trial->seconds > SHORT_SECONDS))
            break;
    }
    return OUTCOME_LOST;
}

bool match_decide(Measurer *measurer, Trial *trial, Error *error) {
    Match match = {.measurer = measurer, .trial = trial, .error = error};
    Outcome outcome = OUTCOME_NONE;
    if (!trial->is_baseline)
        outcome = contest(&match);
    else if (play_until(&match, 0, BASELINE_SAMPLES))
        outcome = OUTCOME_BASELINE;
    if (match.is_broken)
        return false;

    bool is_best = outcome_is_best(outcome);
    if (is_best && !trial->is_trusted && !measurer->check(measurer, trial, error))
        return false;
    if (!trial->outcome && (!is_best || trial->is_trusted))
        trial->outcome = outcome;
    return true;
}

bool match_play(Measurer *measurer, Trial *trial, Error *error) {
    if (!match_decide(measurer, trial, error))
        return false;
    if (outcome_is_best(trial->outcome))
        measurer->promote(measurer, trial);
    return true;
}
