// Times a spread of each task's schedules, to hold the analytic model against. Tasks take turns
// until SECONDS have passed, or each has had SCHEDULES draws.
//
// The result lists the "tasks", each with its "digest" and "schedules". Those have their "text",
// the "cycles" that the model gives them, and their "seconds" or else a "failure". The first is the
// default. The others overrule the model in some decisions and let it make the rest, so they are
// the ones that it would choose if its constants were a little different.
#include "subject.h"

#include "base/clock.h"
#include "base/number.h"
#include "base/parallel.h"
#include "measure/match.h"
#include "schedule/cost.h"
#include "schedule/space.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH = 320, ATTEMPTS = 200, PAIRS = 5 };

static const double HOPELESS = 2; // times the default's cycles

typedef struct {
    const Space *space;
    Random random;
    Map drawn; // the hash of each schedule
    Schedule fastest;
    double seconds, least_ratio; // the default's; the fastest's to that
    Trial *next;                 // its places in the batch
    int wanted, count;
    Tree *schedules;
} Surveyed;

static bool take(Surveyed *task, Schedule schedule) {
    uint64_t hash = trial_hash(&schedule);
    if (map_find(&task->drawn, &hash, sizeof hash))
        return false;
    map_insert(&task->drawn, &hash, sizeof hash, task);
    task->next[task->count++].schedule = schedule;
    return true;
}

// Each decision that a few mutations have changed stays so, and each of the others is open by
// chance.
static Ukernel draw(Surveyed *task) {
    const Space *space = task->space;
    Random *random = &task->random;
    Schedule parent = random_below(random, 2) ? task->fastest : space->known_default;
    Schedule child = random_below(random, 6) ? parent : schedule_sample(space, random);
    for (int64_t turns = 1 + random_below(random, 4); turns; turns--)
        child = schedule_mutate(space, &child, random);
    Ukernel partial = child.ukernels[0];
    for (int stage = 0; stage < MAX_STAGES; stage++)
        for (Decision i = DECIDE_FUSE + 1; i < DECISION_COUNT; i++)
            if (random_below(random, 4) <
                (partial.decisions[stage][i] == parent.ukernels[0].decisions[stage][i] ? 3 : 1))
                partial.decisions[stage][i] = UNDECIDED;
    return ukernel_complete(space, &partial);
}

static void propose(void *tasks, int number) {
    Surveyed *task = (Surveyed *)tasks + number;
    double most = HOPELESS * schedule_cost(task->space, &task->space->known_default).cycles;
    for (int attempt = 0; attempt < ATTEMPTS && task->count < task->wanted; attempt++) {
        Ukernel ukernel = draw(task);
        if (ukernel_cost(task->space, &ukernel).cycles < most)
            take(task, schedule_of(ukernel));
    }
}

static void note(Surveyed *task, const Trial *trial) {
    Tree *item = tree_put_object(task->schedules, NULL);
    SCRATCH_TEXT(text);
    schedule_print(&text, task->space, &trial->schedule);
    tree_put_string(item, "text", text_string(&text));
    tree_put_number(item, "cycles", schedule_cost(task->space, &trial->schedule).cycles);
    if (outcome_is_failure(trial->outcome)) {
        tree_put_string(item, "failure", trial->note);
        return;
    }
    double ratio = trial->is_baseline ? 1 : trial->ratio;
    task->seconds = trial->is_baseline ? trial->seconds : task->seconds;
    tree_put_number(item, "seconds", ratio * task->seconds);
    if (ratio < task->least_ratio) {
        task->least_ratio = ratio;
        task->fastest = trial->schedule;
    }
}

static bool time_batch(Measurer *measurer, Surveyed *tasks, Trial *trials, int count,
                       Error *error) {
    if (!measurer->build(measurer, trials, count, error))
        return false;
    for (Trial *trial = trials; trial < trials + count; trial++) {
        Match match = {measurer, trial, error};
        Surveyed *task = &tasks[trial->task];
        if (trial->twin)
            continue;
        if (!trial->outcome)
            match_time(&match, trial->is_baseline ? SCREEN_PAIRS : PAIRS);
        bool leads = !trial->outcome && !trial->is_baseline && trial->ratio < task->least_ratio;
        if (match.is_broken || (leads && !measurer->check(measurer, trial, error)))
            return false;
        if (trial->is_baseline && trial->outcome)
            return fail(error, "an analytic kernel failed: %s", trial->note);
        note(task, trial);
        if (trial->is_baseline)
            measurer->promote(measurer, trial);
    }
    return true;
}

// Returns how many trials there are.
static int draw_batch(Surveyed *tasks, int task_count, Trial *trials, int each) {
    for (int i = 0; i < task_count; i++) {
        tasks[i].next = trials + (ptrdiff_t)i * each;
        tasks[i].wanted = each;
        tasks[i].count = 0;
    }
    parallel_for(task_count, propose, tasks);
    int count = 0;
    for (int i = 0; i < task_count; i++)
        for (int j = 0; j < tasks[i].count; j++)
            trials[count++] = (Trial){i, tasks[i].next[j].schedule};
    return count;
}

static bool run(const Subject *subject, char **arguments, Tree *result, Error *error) {
    int64_t left = strtol(arguments[0], NULL, 10) - 1;
    double seconds = strtod(arguments[1], NULL), deadline = clock_now() + seconds;
    Random seeds = {strtoull(arguments[2], NULL, 10)};
    if (left < 0 || !(seconds > 0))
        return fail(error, "SCHEDULES and SECONDS must be numbers above 0");
    SCRATCH(arena);
    int count = subject->count, each = (int)ceil_div(BATCH, count);
    Measurer *measurer = subject_measurer(subject, arena, INFINITY, error);
    Surveyed *tasks = arena_array(arena, Surveyed, count);
    Trial *trials = arena_array(arena, Trial, (ptrdiff_t)each * count);
    Tree *entries = tree_put_list(result, "tasks");
    spaces_learn_defaults(subject->spaces, count);
    for (int i = 0; i < count; i++) {
        const Space *space = subject->spaces[i];
        Tree *entry = tree_put_object(entries, NULL);
        tree_put_string(entry, "digest", space->task->digest.hex);
        trials[i] = (Trial){i, .is_baseline = true};
        tasks[i] = (Surveyed){space,
                              {(uint64_t)random_below(&seeds, INT32_MAX)},
                              {.arena = arena_inside(arena)},
                              .least_ratio = INFINITY,
                              .next = &trials[i],
                              .schedules = tree_put_list(entry, "schedules")};
        take(&tasks[i], space->known_default);
    }
    if (!measurer || !time_batch(measurer, tasks, trials, count, error))
        return false;
    // A small first batch shows the pace.
    for (int64_t size = min_of(ceil_div(each, 3), left); size > 0;) {
        double start = clock_now();
        int drawn = draw_batch(tasks, count, trials, (int)size);
        if (!time_batch(measurer, tasks, trials, drawn, error))
            return false;
        double room = (double)size * (deadline - clock_now()) / (clock_now() - start);
        left -= size;
        size = (int64_t)fmin(room, (double)min_of(each, left));
    }
    return true;
}

int main(int argc, char **argv) {
    return subject_main((Tool){"SCHEDULES SECONDS SEED", 3, run}, argc, argv);
}
