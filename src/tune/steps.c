// The steps of tuning that measure kernels, from the cheapest to the costliest, and their share of
// the budget.
#include "measure/real_measurer.h"
#include "package/cache.h"
#include "search/splits.h"
#include "tune/tuning.h"

#include <math.h>

#define BUILD_MARGIN 1.3         // tuned kernels tend to take longer to compile
#define TRANSFER_SHARE (1.0 / 3) // of the budget, at most, when a search follows
#define SPLITS_SHARE 0.25        // of what is left then

// The tuned build compiles only the kernels that have changed, so the reserve grows with each task
// that gains. A rival plan takes a whole build and a race.
void tuning_update_reserve(Tuning *tuning) {
    for (int task = 0; task < tuning->search->count; task++)
        tuning->is_changed[task] |= study_has_improved(&tuning->search->studies[task]);
    int jobs = tuning->setup->machines->compiler.toolchain->jobs;
    const BuildCache *cache = tuning->searched->cache;
    double saved = cache ? cache_saved_seconds(cache, tuning->is_changed, jobs) : 0;
    double rival = BUILD_MARGIN * tuning->build_seconds + tuning_racing_seconds(tuning) +
                   2 * tuning->untuned.runner->load_seconds;
    tuning->reserve =
        BUILD_MARGIN * fmax(tuning->build_seconds - saved, 0) + (tuning->plans.rival ? rival : 0);
}

static bool transfer(const Tuning *tuning, Measurer *measurer, Error *error) {
    const TuneSetup *setup = tuning->setup;
    double share = setup->choices.transfer == TRANSFER_ONLY ? 1 : TRANSFER_SHARE;
    int64_t trials =
        setup->choices.trials ? (int64_t)ceil(share * (double)setup->choices.trials) : INT32_MAX;
    if (!transfer_run(tuning->transfer, share * measurer->seconds_left(measurer), trials, error))
        return false;
    TransferSummary summary = transfer_summary(tuning->transfer);
    if (setup->choices.transfer == TRANSFER_ONLY && !summary.donor && !summary.trials &&
        measurer->seconds_left(measurer) > 0)
        tell_note(tuning->setup->listener,
                  "there is nothing to transfer: %s has no other model like this one",
                  store_path(tuning->search->setup.archive.store));
    return true;
}

static bool search(const Tuning *tuning, Measurer *measurer, bool is_in_place, Error *error) {
    int64_t trials = tuning->setup->choices.trials;
    trials = trials ? (int64_t)(SPLITS_SHARE * (double)trials) : INT32_MAX;
    bool matches_splits = is_in_place && tuning->search->strategy->starts_warm;
    return (!matches_splits ||
            splits_match(tuning->search, SPLITS_SHARE * measurer->seconds_left(measurer), trials,
                         error)) &&
           search_run(tuning->search, error);
}

static bool take_steps(const Tuning *tuning, Cutoff cutoff, Error *error) {
    const TuneSetup *setup = tuning->setup;
    SCRATCH(arena);
    const Contender *searched = tuning->searched;
    MeasurerSetup real = {setup->pool,      searched->plan,
                          searched->spaces, setup->machines,
                          cutoff,           .is_in_place = !target_is_gpu(setup->blueprint.target)};
    if (searched->cache)
        real.analytic = cache_first_kernels(searched->cache);
    Measurer *measurer = real_measurer_create(arena, &real);
    Latency latency = setup->choices.latency;
    double goal =
        latency.share > 0 ? latency.share : latency.seconds / tuning->untuned.runner->seconds;
    return search_start(tuning->search, measurer, goal, error) &&
           (!tuning->transfer || transfer(tuning, measurer, error)) &&
           (setup->choices.transfer == TRANSFER_ONLY ||
            search(tuning, measurer, real.is_in_place, error)) &&
           search_settle(tuning->search, error);
}

bool tuning_search(Tuning *tuning, Error *error) {
    tuning->is_changed = arena_array(tuning->arena, bool, tuning->search->count);
    tuning_update_reserve(tuning);
    double deadline =
        tuning->setup->started + tuning->budget - tuning->untuned.runner->load_seconds -
        confirm_seconds(tuning->untuned.runner, tuning->budget) - tuning_report_seconds(tuning);
    if (tuning->setup->complete)
        deadline -= BUILD_MARGIN * (tuning->setup->other_variants + 1) * tuning->build_seconds;
    Cutoff cutoff = {deadline, tuning->setup->is_interrupted, &tuning->reserve};
    history_begin(tuning->history, tuning_seconds(tuning), STEP_SEARCH);
    double start = clock_now();
    if (cutoff_seconds_left(cutoff) > 0 && !take_steps(tuning, cutoff, error))
        return false;
    tuning->search_seconds = clock_now() - start;
    if (!tuning->search->counts.trials && tuning->search->ending == END_BUDGET &&
        cutoff_seconds_left(cutoff) < tuning->build_seconds && !tuning_is_interrupted(tuning))
        tell_note(tuning->setup->listener,
                  "there was no time for a trial, since one build of this model takes %.2g s; "
                  "give more with --time",
                  tuning->build_seconds);
    return true;
}
