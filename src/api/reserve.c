// The time that the search leaves for the second build. That build compiles only the kernels that
// have changed, so the reserve grows with each task that gains.
#include "api/tuning.h"
#include "package/cache.h"

#include <math.h>

#define BUILD_MARGIN 1.3 // tuned kernels tend to be longer

static void estimate(Tuning *tuning) {
    Reserve *reserve = &tuning->reserve;
    int jobs = tuning->work.crew->forge.toolchain->jobs;
    double saved =
        tuning->cache ? cache_saved_seconds(tuning->cache, reserve->is_changed, jobs) : 0;
    atomic_store(&reserve->seconds, BUILD_MARGIN * fmax(reserve->build_seconds - saved, 0));
}

void tuning_open_reserve(Tuning *tuning, double build_seconds) {
    int count = tuning->work.plan->tasks.count;
    tuning->reserve.build_seconds = build_seconds;
    tuning->reserve.is_changed = arena_array(tuning->arena, bool, count);
    for (int task = 0; task < count; task++)
        tuning->reserve.is_changed[task] = study_has_improved(search_study(tuning->search, task));
    estimate(tuning);
}

void tuning_reserve_for(Tuning *tuning, int task) {
    bool *is_changed = &tuning->reserve.is_changed[task];
    if (*is_changed || !study_has_improved(search_study(tuning->search, task)))
        return;
    *is_changed = true;
    estimate(tuning);
}
