#include "tune/verdict.h"

#include "measure/match.h"

#include <math.h>

enum { FEWEST_RACE_PAIRS = 3, USUAL_RACE_PAIRS = 21 };
enum { FEWEST_ROUNDS = 4, MOST_ROUNDS = 10, ROBUST_PAIRS = 4, MOST_ROUND_PAIRS = 8 };

// Shares of the budget. The fewest rounds may take more than theirs, up to the larger of two
// limits.
#define RACE_SHARE 0.03
#define ROUNDS_SHARE 0.06
#define MOST_SHARE 0.15
#define MOST_SECONDS 3.0

// A loss throws the whole tuning away, so the race goes on unless the build is this far behind.
#define PLAIN_LOSS 1.05

// With its threads waiting for cores so much of the time, a machine favours other code than it does
// when idle. No number of runs averages that out.
#define BUSY_SHARE 0.15
#define PROBE_SECONDS 0.1 // several of the scheduler's time slices

// Widens the interval for what all rounds have in common, such as the pages of a large weight file.
#define COMMON_ERROR 0.005

#define MOST_CORRELATION 0.6 // so few rounds often show more by chance

// Student's t for a 95% interval, by the number of rounds.
static const double ERRORS[MOST_ROUNDS + 1] = {
    [FEWEST_ROUNDS] = 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262};

static double race_seconds(Pace pace, double budget) {
    return fmax(FEWEST_RACE_PAIRS * pace.pair,
                fmin(USUAL_RACE_PAIRS * pace.pair, RACE_SHARE * budget));
}

// 0 if there is no time for them.
static double rounds_seconds(Pace pace, double budget) {
    double least = FEWEST_ROUNDS * (pace.load + pace.pair);
    double most = MOST_ROUNDS * (pace.load + MOST_ROUND_PAIRS * pace.pair);
    return least > fmax(MOST_SHARE * budget, MOST_SECONDS)
               ? 0
               : fmax(least, fmin(most, ROUNDS_SHARE * budget));
}

double verdict_seconds(Pace pace, double budget) {
    return race_seconds(pace, budget) + rounds_seconds(pace, budget);
}

// Timed pairs, and how the machine was meanwhile.
typedef struct {
    ModelTimer *timer;
    TimedPair pairs[MAX_PAIRS];
    int count;
    double seconds, delay;
} Series;

_Static_assert(MOST_ROUNDS *MOST_ROUND_PAIRS <= MAX_PAIRS, "a series holds every round");

// Runs between the two calls count for `seconds` and `delay`.
static void series_resume(Series *series) {
    series->delay -= series->timer->delay(series->timer);
    series->seconds -= series->timer->now(series->timer);
}

static void series_pause(Series *series) {
    series->seconds += series->timer->now(series->timer);
    series->delay += series->timer->delay(series->timer);
}

// The two take turns to go first, in case that is an advantage.
static bool series_add(Series *series, Error *error) {
    int number = series->count++;
    return series->timer->time(series->timer, number % 2, &series->pairs[number], error);
}

static GainFinding finding_of(const Series *series) {
    return series->delay > BUSY_SHARE * series->seconds ? GAIN_BUSY : GAIN_NONE;
}

static Verdict verdict_of(const Series *series, double ratio, bool is_accepted) {
    double reference = pairs_medians(series->pairs, series->count).reference;
    return (Verdict){reference, reference * ratio, is_accepted, finding_of(series)};
}

static bool race(ModelTimer *timer, double budget, double limit, Verdict *verdict, Error *error) {
    Series series = {timer};
    Estimate estimate;
    double end = timer->now(timer) + race_seconds(timer->pace, budget);
    series_resume(&series);
    do {
        if (!series_add(&series, error))
            return false;
        estimate = evidence_of(series.pairs, series.count);
    } while (series.count < FEWEST_RACE_PAIRS ||
             (series.count < MAX_PAIRS && timer->now(timer) < end &&
              !estimate_judge(estimate, limit, limit * PLAIN_LOSS)));
    series_pause(&series);
    double ratio = estimate_ratio(estimate, 0);
    *verdict = verdict_of(&series, ratio, ratio < limit);
    return true;
}

static bool play_round(Series *series, int number, int pairs, double *log_ratio, Error *error) {
    if (!series->timer->load(series->timer, number % 2, error))
        return false;
    series_resume(series);
    for (int i = 0; i < pairs; i++)
        if (!series_add(series, error))
            return false;
    series_pause(series);
    *log_ratio = evidence_of(series->pairs + series->count - pairs, pairs).log_ratio;
    return true;
}

// Half the interval. Rounds that resemble their neighbours count as fewer, as in an autoregressive
// series. Independent ones show a correlation of about -1 / rounds, which is made up for.
static double margin_of(const double *values, int rounds, double mean) {
    double squares = 0, products = 0;
    for (int i = 0; i < rounds; i++) {
        squares += pow(values[i] - mean, 2);
        products += i ? (values[i] - mean) * (values[i - 1] - mean) : 0;
    }
    double correlation = squares > 0 ? products / squares + 1.0 / rounds : 0;
    correlation = fmin(fmax(correlation, 0), MOST_CORRELATION);
    double variance = squares / (rounds - 1) / rounds * (1 + correlation) / (1 - correlation);
    return hypot(ERRORS[rounds] * sqrt(variance), COMMON_ERROR);
}

// The rounds overrule the race only by showing a loss, which makes no gain look larger.
static Verdict conclude(const Series *series, const double *log_ratios, int rounds) {
    double mean = 0;
    for (int i = 0; i < rounds; i++)
        mean += log_ratios[i] / rounds;
    double margin = margin_of(log_ratios, rounds, mean);
    Verdict verdict = verdict_of(series, exp(mean), mean - margin < 0);
    if (verdict.finding == GAIN_BUSY)
        return verdict;
    verdict.low = exp(-mean - margin);
    verdict.high = exp(-mean + margin);
    verdict.finding = verdict.low > 1 ? GAIN_FASTER : GAIN_NONE;
    return verdict;
}

// More rounds narrow the interval more than longer ones, once a round can leave a disturbed pair
// out.
static int pairs_of_round(Pace pace, double seconds) {
    double in_most = (seconds / MOST_ROUNDS - pace.load) / pace.pair;
    double in_fewest = (seconds / FEWEST_ROUNDS - pace.load) / pace.pair;
    int pairs = (int)fmin(fmax(in_most, fmin(in_fewest, ROBUST_PAIRS)), MOST_ROUND_PAIRS);
    return pairs < 1 ? 1 : pairs < ROBUST_PAIRS ? pairs : pairs - pairs % 2;
}

// The number of rounds is even, so that each build goes first equally often.
static bool measure_gain(ModelTimer *timer, double seconds, Verdict *verdict, Error *error) {
    int pairs = pairs_of_round(timer->pace, seconds);
    Series series = {timer};
    double log_ratios[MOST_ROUNDS], start = timer->now(timer);
    int rounds = 0;
    while (
        rounds < FEWEST_ROUNDS || rounds % 2 ||
        (rounds < MOST_ROUNDS && (timer->now(timer) - start) * (rounds + 2) / rounds <= seconds)) {
        if (!play_round(&series, rounds, pairs, &log_ratios[rounds], error))
            return false;
        rounds++;
    }
    *verdict = conclude(&series, log_ratios, rounds);
    return true;
}

bool verdict_reach(ModelTimer *timer, double budget, double limit, Verdict *verdict, Error *error) {
    if (!race(timer, budget, limit, verdict, error))
        return false;
    if (!verdict->is_accepted)
        return true;
    double seconds = rounds_seconds(timer->pace, budget);
    if (seconds > 0)
        return measure_gain(timer, seconds, verdict, error);
    verdict->finding = verdict->finding == GAIN_BUSY ? GAIN_BUSY : GAIN_UNTIMED;
    return true;
}

bool verdict_on_machine(ModelTimer *timer, GainFinding *finding, Error *error) {
    Series series = {timer};
    if (!timer->load(timer, false, error))
        return false;
    double end = timer->now(timer) + PROBE_SECONDS;
    series_resume(&series);
    while (series.count < MAX_PAIRS && timer->now(timer) < end)
        if (!series_add(&series, error))
            return false;
    series_pause(&series);
    *finding = finding_of(&series);
    return true;
}

static void summarise(Text *text, Verdict verdict, double speedup) {
    static const char *const WORDS[] = {
        [GAIN_NONE] = "no measurable gain",
        [GAIN_BUSY] = "the machine was too busy to measure a gain",
        [GAIN_UNTIMED] = "there was too little time to measure a gain",
    };
    if (verdict.finding == GAIN_FASTER)
        text_format(text, "%.3fx as fast as untuned", speedup);
    else if (verdict.finding == GAIN_NONE && verdict.tuned_seconds == 0)
        text_add(text, "no faster build was found");
    else
        text_add(text, WORDS[verdict.finding]);
    if (verdict.low > 0)
        text_format(text, " (95%% interval %.3fx to %.3fx)", verdict.low, verdict.high);
    if (verdict.sizes && *verdict.sizes)
        text_format(text, " at %s; other sizes were not compared", verdict.sizes);
}

Tree *verdict_describe(Verdict verdict, Tree *result) {
    double shipped = verdict.is_accepted ? verdict.tuned_seconds : verdict.untuned_seconds;
    double speedup = verdict.finding == GAIN_FASTER ? verdict.untuned_seconds / shipped : NAN;
    tree_put_number(result, "untuned_ms", 1e3 * verdict.untuned_seconds);
    tree_put_number(result, "tuned_ms", 1e3 * shipped);
    tree_put_string(result, "shipped", verdict.is_accepted ? "tuned" : "untuned");
    SCRATCH_TEXT(summary);
    summarise(&summary, verdict, speedup);
    Tree *gain = tree_put_object(result, "gain");
    tree_put_string(gain, "finding", gain_finding_name(verdict.finding));
    tree_put_string(gain, "summary", text_string(&summary));
    tree_put_number(gain, "speedup", speedup);
    tree_put_number(gain, "low", verdict.low > 0 ? verdict.low : NAN);
    tree_put_number(gain, "high", verdict.low > 0 ? verdict.high : NAN);
    return gain;
}
