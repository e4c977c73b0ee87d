#include "pools.h"

#include "base/clock.h"
#include "measure/match.h"

#include <math.h>

typedef struct {
    Measurer measurer;
    const Pools *pools;
    double *best_seconds; // of each task
    double clock;         // without the process's own work
    double deadline;
    Random random;
    int64_t next_noise;
} PoolMeasurer;

static double pool_now(Measurer *measurer) {
    const PoolMeasurer *replay = (PoolMeasurer *)measurer;
    return replay->clock + replay->pools->spared_seconds + clock_read(CLOCK_PROCESS_CPUTIME_ID);
}

static double pool_seconds_left(Measurer *measurer) {
    return ((PoolMeasurer *)measurer)->deadline - pool_now(measurer);
}

static const PoolMember *member_of(const PoolMeasurer *replay, const Trial *trial) {
    return pool_member(&replay->pools->of_task[trial->task], &trial->schedule);
}

static bool pool_build(Measurer *measurer, Trial *trials, int count, Error *error) {
    PoolMeasurer *replay = (PoolMeasurer *)measurer;
    replay->clock += count * replay->pools->build_seconds;
    for (int i = 0; i < count; i++)
        if (!member_of(replay, &trials[i]))
            return fail(error, "the search has left the pool; a strategy must use study_nearest");
    return true;
}

// A match starts at a random visit and goes on from there, since pairs that lie close together are
// wrong alike. That is what makes false wins.
static bool pool_time(Measurer *measurer, Trial *trial, int pairs, Error *error) {
    (void)error;
    PoolMeasurer *replay = (PoolMeasurer *)measurer;
    const SchedulePool *pool = &replay->pools->of_task[trial->task];
    if (!trial->pair_count)
        replay->next_noise =
            VISIT_PAIRS * random_below(&replay->random, pool->noise.count / VISIT_PAIRS);
    for (int i = 0; i < pairs; i++) {
        double noise =
            pool->noise.count ? pool->noise.at[replay->next_noise++ % pool->noise.count] : 0;
        TimedPair pair = {member_of(replay, trial)->seconds * exp(noise),
                          trial->is_baseline ? 0 : replay->best_seconds[trial->task]};
        replay->clock += pool->stretch * (pair.candidate + pair.reference);
        trial->pairs[trial->pair_count++] = pair;
    }
    return true;
}

static bool pool_check(Measurer *measurer, Trial *trial, Error *error) {
    (void)measurer;
    (void)error;
    trial->is_trusted = true;
    return true;
}

static void pool_promote(Measurer *measurer, Trial *trial) {
    PoolMeasurer *replay = (PoolMeasurer *)measurer;
    replay->best_seconds[trial->task] = member_of(replay, trial)->seconds;
}

Measurer *pool_measurer_create(Arena *arena, const Pools *pools, int count, uint64_t seed,
                               double seconds) {
    PoolMeasurer replay = {.measurer = {.jobs = pools->jobs,
                                        .now = pool_now,
                                        .seconds_left = pool_seconds_left,
                                        .build = pool_build,
                                        .time = pool_time,
                                        .check = pool_check,
                                        .promote = pool_promote},
                           .pools = pools,
                           .best_seconds = arena_array(arena, double, count),
                           .random = {~seed}};
    replay.deadline = pool_now(&replay.measurer) + seconds;
    return arena_copy(arena, &replay, sizeof replay);
}
