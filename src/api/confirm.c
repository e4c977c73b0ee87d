#include "api/confirm.h"

#include "base/clock.h"
#include "measure/match.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { FEWEST_PAIRS = 3, USUAL_PAIRS = 21, DECISIVE_LEAD = 9 };

#define BLOCK_SECONDS 0.02 // a quicker model is repeated to fill a block
#define PAUSE_SECONDS 2e-3 // longer than an idle team spins

static double time_runs(const Confirmation *confirmation, Package *package, int runs) {
    Error ignored; // an index out of range does not cut an inference short
    double start = clock_now();
    for (int i = 0; i < runs; i++)
        package_run(package, confirmation->inputs, confirmation->outputs[1], NULL, &ignored);
    return (clock_now() - start) / runs;
}

// A quick model keeps its weights in the caches from run to run, so it gets one run to load them.
static double time_block(const Confirmation *confirmation, Package *package) {
    nanosleep(&(struct timespec){.tv_nsec = (long)(PAUSE_SECONDS * 1e9)}, NULL);
    if (confirmation->seconds >= BLOCK_SECONDS)
        return time_runs(confirmation, package, 1);
    time_runs(confirmation, package, 1);
    return time_runs(confirmation, package, (int)fmin(BLOCK_SECONDS / confirmation->seconds, 1000));
}

Confirmation confirm_start(Arena *arena, Package *untuned) {
    const PackageInfo *info = package_info(untuned);
    Confirmation confirmation = {
        .untuned = untuned,
        .inputs = package_sample_inputs(arena, info, 1),
        .outputs = {package_allocate_outputs(arena, info), package_allocate_outputs(arena, info)},
    };
    Error ignored;
    double start = clock_now();
    confirmation.accepts_inputs =
        package_run(untuned, confirmation.inputs, confirmation.outputs[0], NULL, &ignored);
    confirmation.seconds = clock_now() - start;
    for (int i = 0; i < 3 && clock_now() - start < 0.3; i++)
        confirmation.seconds = fmin(confirmation.seconds, time_block(&confirmation, untuned));
    return confirmation;
}

double confirm_seconds(const Confirmation *confirmation, double budget) {
    double seconds = confirmation->seconds;
    double pair = 2 * (PAUSE_SECONDS + seconds + (seconds < BLOCK_SECONDS ? BLOCK_SECONDS : 0));
    return fmax(FEWEST_PAIRS * pair, fmin(USUAL_PAIRS * pair, 0.04 * budget));
}

// Every kernel has been checked already, so this is a net for gross faults. It is wide, because
// rounding errors grow from layer to layer.
static bool ports_agree(const PackagePort *port, const void *untuned, const void *tuned,
                        Error *error) {
    int64_t count = (int64_t)(port->bytes / type_size(port->type));
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = scalar_read(port->type, untuned, i).f;
        largest = isfinite(value) ? fmax(largest, fabs(value)) : largest;
    }
    double tolerance = (type_is_half(port->type) ? 5e-2 : 2e-3) * largest;
    for (int64_t i = 0; i < count; i++) {
        double want = scalar_read(port->type, untuned, i).f;
        double got = scalar_read(port->type, tuned, i).f;
        if (isfinite(want) && !(fabs(got - want) <= tolerance))
            return fail(error, "element %" PRId64 " of output '%s' is %.8g, not %.8g", i,
                        port->name, got, want);
    }
    return true;
}

bool confirm_outputs(const Confirmation *confirmation, Package *tuned, Error *error) {
    if (!package_run(tuned, confirmation->inputs, confirmation->outputs[1], NULL, error))
        return !confirmation->accepts_inputs;
    const PackageInfo *info = package_info(tuned);
    // Integer outputs are left out: the least rounding error can change a label or an order.
    for (int i = 0; i < info->outputs.count; i++)
        if (type_is_float(info->outputs.at[i].type) &&
            !ports_agree(&info->outputs.at[i], confirmation->outputs[0][i],
                         confirmation->outputs[1][i], error))
            return false;
    return true;
}

Verdict confirm_race(const Confirmation *confirmation, Package *tuned, double seconds) {
    TimedPair pairs[MAX_PAIRS];
    int count = 0;
    Score score;
    double end = clock_now() + seconds;
    do {
        TimedPair *pair = &pairs[count++];
        if (count % 2)
            pair->reference = time_block(confirmation, confirmation->untuned);
        pair->candidate = time_block(confirmation, tuned);
        if (!(count % 2))
            pair->reference = time_block(confirmation, confirmation->untuned);
        score = match_score(pairs, count);
    } while (count < FEWEST_PAIRS || (count < MAX_PAIRS && clock_now() < end &&
                                      abs(2 * score.wins - count) < DECISIVE_LEAD));
    return (Verdict){score.reference, score.reference * score.ratio, score.ratio < 1};
}
