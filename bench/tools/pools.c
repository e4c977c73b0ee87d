#include "pools.h"

#include "base/clock.h"
#include "base/number.h"
#include "schedule/space.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#define STALE "the pools are of another model or another Kintune, and must be measured again"

const PoolMember *pool_member(const SchedulePool *pool, const Schedule *schedule) {
    uint64_t hash = trial_hash(schedule);
    return map_find(&pool->by_hash, &hash, sizeof hash);
}

// Each decision that differs counts as one, and up to one more by how far.
static double distance(const SchedulePool *pool, const Schedule *a, const Schedule *b) {
    if (a->ukernels[0].algorithm != b->ukernels[0].algorithm)
        return INFINITY;
    double sum = 0;
    for (int stage = 0; stage < pool->stages; stage++) {
        for (int i = 0; i < DECISION_COUNT; i++) {
            double x = a->ukernels[0].decisions[stage][i], y = b->ukernels[0].decisions[stage][i];
            sum += x == y ? 0 : 1 + fabs(x - y) / (x + y);
        }
    }
    return sum;
}

static Schedule sample(const Subspace *subspace, Random *random) {
    const SchedulePool *pool = (const SchedulePool *)subspace;
    return pool->members.at[pool->samples.at[random_below(random, pool->samples.count)]].schedule;
}

// The nearer, the likelier.
static Schedule mutate(const Subspace *subspace, const Schedule *schedule, Random *random) {
    const SchedulePool *pool = (const SchedulePool *)subspace;
    const PoolMember *member = pool_member(pool, schedule);
    assert(member);
    if (!member->neighbour_count)
        return *schedule;
    int64_t place = random_below(random, 1 + random_below(random, member->neighbour_count));
    return pool->members.at[member->neighbours[place]].schedule;
}

static Schedule nearest(const Subspace *subspace, const Schedule *schedule) {
    const SchedulePool *pool = (const SchedulePool *)subspace;
    const PoolMember *found = pool->members.at;
    double least = INFINITY;
    list_each (member, pool->members) {
        double apart = distance(pool, schedule, &member->schedule);
        found = apart < least ? member : found;
        least = fmin(apart, least);
    }
    return found->schedule;
}

static Cost cost(const Subspace *subspace, const Schedule *schedule) {
    const SchedulePool *pool = (const SchedulePool *)subspace;
    const PoolMember *member = pool_member(pool, schedule);
    assert(member);
    *pool->spared_seconds += pool->cost_seconds;
    return member->cost;
}

static void find_costs(SchedulePool *pool, const Space *space) {
    double start = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    list_each (member, pool->members)
        member->cost = schedule_cost(space, &member->schedule);
    pool->cost_seconds = (clock_read(CLOCK_PROCESS_CPUTIME_ID) - start) / pool->members.count;
}

static void find_neighbours(const SchedulePool *pool, PoolMember *member) {
    SCRATCH(arena);
    List(int) others = {0};
    list_each (other, pool->members)
        if (other != member &&
            other->schedule.ukernels[0].algorithm == member->schedule.ukernels[0].algorithm)
            list_push(arena, &others, (int)(other - pool->members.at));
    list_sort(others, other, distance(pool, &member->schedule, &pool->members.at[*other].schedule));
    member->neighbour_count = (int)min_of(others.count, POOL_NEIGHBOURS);
    for (int i = 0; i < member->neighbour_count; i++)
        member->neighbours[i] = others.at[i];
}

static bool read_pool(SchedulePool *pool, Arena *arena, const Space *space, const Tree *task,
                      Error *error) {
    *pool = (SchedulePool){{sample, mutate, nearest, cost},
                           .by_hash = {.arena = arena},
                           .stretch = number_in(task, "stretch")};
    if (strcmp(string_in(task, "digest"), space->task->digest.hex) != 0)
        return fail(error, STALE);
    list_each (pipeline, space->pipelines)
        pool->stages = (int)max_of(pool->stages, pipeline->nests.count);
    each_in (deviation, task, "noise")
        list_push(arena, &pool->noise, tree_number(deviation));
    each_in (item, task, "schedules") {
        PoolMember member = {.seconds = number_in(task, "seconds") * number_in(item, "relative")};
        if (!schedule_parse(space, string_in(item, "text"), &member.schedule, error))
            return fail(error, STALE);
        if (integer_in(item, "is_random"))
            list_push(arena, &pool->samples, pool->members.count);
        list_push(arena, &pool->members, member);
    }
    list_each (member, pool->members) {
        uint64_t hash = trial_hash(&member->schedule);
        map_insert(&pool->by_hash, &hash, sizeof hash, member);
        find_neighbours(pool, member);
    }
    if (!pool->samples.count) // the space has no code but the analytic schedule's
        list_push(arena, &pool->samples, 0);
    Schedule analytic = schedule_default(space);
    return (pool->members.count && pool_member(pool, &analytic) == pool->members.at) ||
           fail(error, STALE);
}

bool pools_read(Pools *pools, const Subject *subject, const char *path, Error *error) {
    Arena *arena = subject->pool->arena;
    const Tree *file = tree_hold(arena, tree_read(path, error)), *tasks = tree_get(file, "tasks");
    if (!file)
        return false;
    if (integer_in(file, "generator") != GENERATOR_VERSION || tree_count(tasks) != subject->count)
        return fail(error, STALE);
    *pools = (Pools){arena_array(arena, SchedulePool, subject->count),
                     arena_array(arena, const Subspace *, subject->count),
                     (int)integer_in(file, "jobs"), number_in(file, "build_seconds")};
    for (int i = 0; i < subject->count; i++) {
        if (!read_pool(&pools->of_task[i], arena, subject->spaces[i], tree_at(tasks, i), error))
            return false;
        find_costs(&pools->of_task[i], subject->spaces[i]);
        pools->of_task[i].spared_seconds = &pools->spared_seconds;
        pools->subspaces[i] = &pools->of_task[i].subspace;
    }
    return true;
}
