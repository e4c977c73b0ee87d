// The steps of tuning that measure kernels, from the cheapest to the costliest.
#include "api/tuning.h"
#include "measure/rig.h"
#include "package/cache.h"
#include "package/probes.h"

// Without it the search only spends its time a little worse, so a failure is no error.
static Roofline measure_roofline(const Tuning *tuning) {
    if (tuning->work.crew->is_away)
        return (Roofline){0};
    const Tree *manifest = runner_info(tuning->untuned.runner)->manifest;
    size_t bytes = (size_t)tree_integer(tree_get(manifest, "hot_weight_bytes"));
    Arena *arena = arena_create();
    Error ignored;
    Probes *probes = probes_create(arena, &tuning->work.target, tuning->work.threads, &ignored);
    Roofline roofline = {0};
    if (probes)
        roofline = (Roofline){probes_peak(probes), probes_bandwidth(probes, bytes)};
    arena_destroy(arena);
    return roofline;
}

static Goal goal_of(const Tuning *tuning) {
    Latency latency = tuning->options->latency;
    bool has_limits =
        tuning->options->transfer != TRANSFER_ONLY && search_heeds_limits(tuning->search);
    return (Goal){latency.share > 0 ? latency.share
                                    : latency.seconds / tuning->confirmation.seconds,
                  has_limits ? measure_roofline(tuning) : (Roofline){0}};
}

static bool climb(Tuning *tuning, Measurer *measurer, Error *error) {
    return search_start(tuning->search, measurer, goal_of(tuning), error) &&
           tuning_transfer(tuning, measurer, error) &&
           (tuning->options->transfer == TRANSFER_ONLY || search_run(tuning->search, error)) &&
           search_settle(tuning->search, error);
}

bool tuning_climb(Tuning *tuning, Cutoff cutoff, Error *error) {
    const Compilation *work = &tuning->work;
    RigSetup setup = {.pool = work->pool,
                      .plan = work->plan,
                      .spaces = work->spaces,
                      .crew = work->crew,
                      .cutoff = cutoff,
                      .analytic = tuning->cache ? cache_first_kernels(tuning->cache)
                                                : (Precompiled){.objects = {0}}};
    if (cutoff_seconds_left(cutoff) <= 0)
        return true;
    Arena *arena = arena_create();
    bool has_run = climb(tuning, rig_create(arena, &setup), error);
    arena_destroy(arena);
    return has_run;
}
