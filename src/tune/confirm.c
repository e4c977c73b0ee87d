#include "tune/confirm.h"

#include "base/clock.h"
#include "compute/rounding.h"
#include "tune/verdict.h"

#include <math.h>

#define BLOCK_SECONDS 0.01 // a quicker model is repeated to fill a block
#define PAUSE_SECONDS 2e-3 // longer than an idle team spins
#define START_SECONDS 0.01 // of a worker's process
#define SLOW_SECONDS 0.5   // beside such an inference, what a first one costs more does not count

// The race is at the typical size, where a build that has gained at others may only draw level.
#define RANGED_LIMIT 1.02

// A quick model keeps its weights in the caches from run to run, so it gets one run to load them.
static bool time_block(Runner *runner, double usual_seconds, Error *error) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(PAUSE_SECONDS * 1e9)}, NULL);
    int runs = (int)fmin(BLOCK_SECONDS / usual_seconds, 1000);
    return runner_run(runner, 1, false, error) && (!runs || runner_run(runner, runs, false, error));
}

bool confirm_compare(Runner *reference, Runner *candidate, double usual_seconds, double seconds,
                     Estimate *time, Error *error) {
    const double plainly_slower = 1.02;
    TimedPair pairs[MAX_PAIRS];
    double end = clock_now() + seconds;
    int count = 0;
    do {
        if (!time_block(count % 2 ? candidate : reference, usual_seconds, error) ||
            !time_block(count % 2 ? reference : candidate, usual_seconds, error))
            return false;
        pairs[count++] = (TimedPair){candidate->seconds, reference->seconds};
        *time = evidence_of(pairs, count);
    } while (count < 4 ||
             (count < MAX_PAIRS && clock_now() < end && !estimate_judge(*time, 0, plainly_slower)));
    return true;
}

bool confirm_start(Runner *untuned, Error *error) {
    double start = clock_now();
    if (!runner_run(untuned, 1, true, error))
        return false;
    for (int i = 0; i < 3 && clock_now() - start < 0.3; i++) {
        double least = untuned->seconds;
        if (!time_block(untuned, least, error))
            return false;
        untuned->seconds = fmin(untuned->seconds, least);
    }
    return true;
}

static Pace pace_of(const Runner *untuned) {
    double seconds = untuned->seconds;
    double block = PAUSE_SECONDS + seconds + (seconds < BLOCK_SECONDS ? BLOCK_SECONDS : 0);
    double load = untuned->load_seconds + (seconds < SLOW_SECONDS ? seconds : 0);
    return (Pace){2 * block, START_SECONDS + 2 * load};
}

double confirm_seconds(const Runner *untuned, double budget) {
    return verdict_seconds(pace_of(untuned), budget);
}

typedef struct {
    int64_t count;
    double norm;
} Bulk;

static Bulk bulk_of(const PackagePort *port, const void *elements) {
    Bulk bulk = {0};
    for (int64_t i = 0; i < (int64_t)(port->bytes / type_size(port->type)); i++) {
        double value = scalar_read(port->type, elements, i).f;
        bulk.count += isfinite(value) != 0;
        bulk.norm += isfinite(value) ? value * value : 0;
    }
    bulk.norm = sqrt(bulk.norm);
    return bulk;
}

// The least error can change a shape that is found, or the order of what was selected. So only the
// bulk is compared: how many elements are finite, and if as many are, their norm.
static bool bulks_agree(const PackagePort *port, const void *untuned, const void *tuned,
                        Error *error) {
    enum { FEW = 256 };
    Bulk want = bulk_of(port, untuned), got = bulk_of(port, tuned);
    if (got.count > 2 * want.count + FEW || want.count > 2 * got.count + FEW)
        return fail(error, "output '%s' has %lld finite elements instead of %lld", port->name,
                    (long long)got.count, (long long)want.count);
    return got.count != want.count || !(fabs(got.norm - want.norm) > 0.2 * want.norm + 1e-4) ||
           fail(error, "output '%s' has a norm of %g instead of %g", port->name, got.norm,
                want.norm);
}

// Every kernel has been checked already, so this is a net for gross faults. It is wide, because
// rounding errors grow from layer to layer.
static bool ports_agree(const PackagePort *port, int steps, double allowed, const void *untuned,
                        const void *tuned, Error *error) {
    Type type = port->type;
    if (port->is_found) // where a flip can change what is selected, not even the bulk must stay
        return !type_is_float(type) || steps || bulks_agree(port, untuned, tuned, error);
    // Integers other than quantised values are left out: the least error can change a label.
    if (!type_is_float(type) && (!steps || type == TYPE_BOOL || type_size(type) > 2))
        return true;
    int64_t count = (int64_t)(port->bytes / type_size(type));
    Comparison comparison = {
        {type, allowed + (type_is_half(type) ? 5e-2 : 2e-3), compare_scale(type, untuned, count)}};
    if (steps) // there is no time to measure their effect with the evaluator, as `verify` does
        comparison.leeway.drift = rounding_presume(&comparison.leeway, steps, untuned, count);
    for (int64_t i = 0; i < count; i++) {
        Scalar want = scalar_read(type, untuned, i);
        if (!type_is_float(type) ||
            isfinite(want.f)) // whether a sum overflows depends on its order
            compare_add(&comparison, i, scalar_read(type, tuned, i), want);
    }
    if (compare_agrees(&comparison))
        return true;
    compare_explain(&comparison, NULL, error);
    return fail(error, "in output '%s', %s", port->name, error->message);
}

bool confirm_outputs(const Runner *untuned, Runner *tuned, bool *agree, Error *error) {
    if (!runner_run(tuned, 1, true, error))
        return false;
    *agree = tuned->refuses_inputs == untuned->refuses_inputs ||
             fail(error, "only one of them finds an index out of range");
    const Graph *graph = tuned->graph;
    for (int i = 0; *agree && !tuned->refuses_inputs && i < graph->outputs.count; i++)
        *agree = ports_agree(&tuned->info.outputs.at[i],
                             rounding_steps(&graph->stages, graph->outputs.at[i].tensor),
                             2 * tensor_cores_tolerance(&graph->stages), // each may be off
                             untuned->outputs[i], tuned->outputs[i], error);
    return true;
}

typedef struct {
    ModelTimer timer;
    Runner *untuned, *tuned;
    double usual_seconds;
} RunnerTimer;

static double read_clock(ModelTimer *timer) {
    (void)timer;
    return clock_now();
}

static double read_delay(ModelTimer *timer) {
    return runner_delay(((RunnerTimer *)timer)->untuned);
}

static bool load_both(ModelTimer *timer, bool is_tuned_first, Error *error) {
    const RunnerTimer *both = (RunnerTimer *)timer;
    runner_restart(both->untuned);
    for (int turn = 0; turn < 2; turn++) {
        Runner *runner = turn == is_tuned_first ? both->untuned : both->tuned;
        if (!runner_load(runner, error) ||
            (both->usual_seconds < SLOW_SECONDS && !runner_run(runner, 1, false, error)))
            return false;
    }
    return true;
}

static bool time_both(ModelTimer *timer, bool is_tuned_first, TimedPair *pair, Error *error) {
    const RunnerTimer *both = (RunnerTimer *)timer;
    for (int turn = 0; turn < 2; turn++)
        if (!time_block(turn == is_tuned_first ? both->untuned : both->tuned, both->usual_seconds,
                        error))
            return false;
    *pair = (TimedPair){both->tuned->seconds, both->untuned->seconds};
    return true;
}

static RunnerTimer timer_of(Runner *untuned, Runner *tuned) {
    return (RunnerTimer){{pace_of(untuned), read_clock, read_delay, load_both, time_both},
                         untuned,
                         tuned,
                         untuned->seconds};
}

bool confirm_machine(Runner *untuned, GainFinding *finding, Error *error) {
    RunnerTimer alone = timer_of(untuned, untuned);
    return verdict_on_machine(&alone.timer, finding, error);
}

bool confirm_race(Runner *untuned, Runner *tuned, double budget, Verdict *verdict, Error *error) {
    RunnerTimer both = timer_of(untuned, tuned);
    double limit = tuned->graph->dimensions.count ? RANGED_LIMIT : 1;
    bool is_reached = verdict_reach(&both.timer, budget, limit, verdict, error);
    verdict->sizes = untuned->sizes;
    return is_reached;
}

void confirm_describe(const Runner *untuned, Verdict verdict, Tree *result) {
    Tree *sizes = tree_put_object(verdict_describe(verdict, result), "sizes");
    for (int i = 0; i < untuned->graph->given_count; i++)
        tree_put_integer(sizes, untuned->graph->dimensions.at[i]->name, untuned->info.sizes[i]);
}
