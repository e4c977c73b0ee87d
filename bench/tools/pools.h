// The measured schedules of a model's tasks, to which a replayed search keeps. Their file has:
//
//     generator, jobs    GENERATOR_VERSION, and how many kernels were built at once
//     build_seconds      for one kernel, on average
//     coverage           see Subject
//     tasks              each with its digest, family and calls, and:
//       seconds          of one call with the analytic schedule
//       stretch          the time that timing took, over the times that it found
//       noise            the log of each pair's ratio over its schedule's, visit after visit
//       schedules        the analytic one first; each with its text, is_random, its relative time,
//                        and if it was timed with care that time's standard error
#pragma once

#include "subject.h"

#include "search/search.h"

enum { POOL_NEIGHBOURS = 12 };

typedef struct {
    Schedule schedule;
    double seconds; // of one call
    Cost cost;
    int neighbours[POOL_NEIGHBOURS]; // the nearest first
    int neighbour_count;
} PoolMember;

// Its samples are the members that were drawn at random, so a cold search starts as far behind as
// it does when live. A mutant is one of the nearest members with the same algorithm.
typedef struct {
    Subspace subspace;
    int stages; // the most that a member has
    List(PoolMember) members;
    Map by_hash;
    List(int) samples;
    List(double) noise;
    double stretch;

    // Members' costs are looked up, which makes a replay several times quicker. Its clock still
    // counts what computing them would have taken.
    double cost_seconds;
    double *spared_seconds; // by all the pools together
} SchedulePool;

typedef struct {
    SchedulePool *of_task;
    const Subspace **subspaces; // the same
    int jobs;
    double build_seconds;
    double spared_seconds;
} Pools;

// Fails if they are for other tasks or schedules than the subject has now.
bool pools_read(Pools *pools, const Subject *subject, const char *path, Error *error);

const PoolMember *pool_member(const SchedulePool *pool, const Schedule *schedule); // or NULL

// A measurer that looks its times up, and adds the noise that they were measured with. Its clock
// counts what building and timing took then, and this process's own work now.
Measurer *pool_measurer_create(Arena *arena, const Pools *pools, int count, uint64_t seed,
                               double seconds);
