// Times schedules again, each in alternation with the analytic schedule of its task.
//
// A search keeps what measured fastest, so its own times flatter it. These decide nothing, and so
// are free of that luck.
//
// LIST is a JSON list of objects with a "digest" and a "schedule". The result has "relative", their
// times over the analytic schedules' in that order, and "milliseconds", by digest, for all calls of
// each task with its analytic schedule.
#include "subject.h"

#include "base/number.h"
#include "measure/match.h"
#include "measure/rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 32, PAIRS_AT_ONCE = 8 };

#define MODEL_ERROR 5e-4 // the standard error that one kernel may add, over the model's latency
#define ALLOWANCE 3.0    // the time that one kernel may take, over its even share of what is left

typedef struct {
    double log_sum; // of the seconds of one call, in each of `count` matches
    int count;
    Map relatives; // from the hash of a schedule
} Analytic;

typedef struct {
    const Subject *subject;
    Arena *arena;
    Measurer *measurer;
    Analytic *analytics; // one for each task
    double deadline;
    int left; // schedules
} Retiming;

static double task_seconds(const Retiming *retiming, int task) {
    const Analytic *analytic = &retiming->analytics[task];
    return retiming->subject->plan->tasks.at[task].count * exp(analytic->log_sum / analytic->count);
}

static double share_of_model(const Retiming *retiming, int task) {
    double total = 0;
    for (int i = 0; i < retiming->subject->count; i++)
        total += task_seconds(retiming, i);
    return task_seconds(retiming, task) / total;
}

// Of the median ratio, from the median deviation.
static double standard_error(const Trial *trial, double ratio) {
    TimedPair deviations[MAX_PAIRS] = {0};
    for (int i = 0; i < trial->pair_count; i++)
        deviations[i].candidate =
            fabs(trial->pairs[i].candidate / trial->pairs[i].reference - ratio);
    return 1.86 * match_score(deviations, trial->pair_count).candidate / sqrt(trial->pair_count);
}

// Pairs go where they matter: to kernels that are large, noisy and nearly as fast as the analytic.
static bool wants_more(const Retiming *retiming, const Trial *trial) {
    double ratio = match_score(trial->pairs, trial->pair_count).ratio;
    double error = standard_error(trial, ratio);
    return trial->pair_count + PAIRS_AT_ONCE <= MAX_PAIRS && error > (ratio - 1) / 20 &&
           error * share_of_model(retiming, trial->task) > MODEL_ERROR;
}

static bool add_pairs(Retiming *retiming, Trial *trial, Error *error) {
    int before = trial->pair_count;
    if (!trial->outcome &&
        !retiming->measurer->time(retiming->measurer, trial, PAIRS_AT_ONCE, error))
        return false;
    return trial->pair_count > before ||
           fail(error, "a kernel of task %s failed: %s",
                retiming->subject->plan->tasks.at[trial->task].task->digest.hex, trial->note);
}

static void remember(Retiming *retiming, const Trial *trial, double relative) {
    uint64_t hash = trial_hash(&trial->schedule);
    map_insert(&retiming->analytics[trial->task].relatives, &hash, sizeof hash,
               arena_copy(retiming->arena, &relative, sizeof relative));
}

static const double *recall(const Retiming *retiming, int task, uint64_t hash) {
    return map_find(&retiming->analytics[task].relatives, &hash, sizeof hash);
}

static bool time_analytic(Retiming *retiming, Trial *trial, Error *error) {
    if (!add_pairs(retiming, trial, error))
        return false;
    trial->seconds = match_score(trial->pairs, trial->pair_count).candidate;
    retiming->analytics[trial->task] =
        (Analytic){log(trial->seconds), 1, {.arena = retiming->arena}};
    retiming->measurer->promote(retiming->measurer, trial);
    remember(retiming, trial, 1);
    return true;
}

static bool time_schedule(Retiming *retiming, Trial *trial, Error *error) {
    double now = clock_now(), end = now + ALLOWANCE * (retiming->deadline - now) / retiming->left--;
    if (recall(retiming, trial->task, trial_hash(&trial->schedule)))
        return true;
    if (trial->twin) {
        remember(retiming, trial, *recall(retiming, trial->task, trial->twin));
        return true;
    }
    do {
        if (!add_pairs(retiming, trial, error))
            return false;
    } while (wants_more(retiming, trial) && clock_now() < end);
    Score score = match_score(trial->pairs, trial->pair_count);
    retiming->analytics[trial->task].log_sum += log(score.reference);
    retiming->analytics[trial->task].count++;
    remember(retiming, trial, score.ratio);
    return true;
}

typedef List(Trial) TrialList;

static bool time_all(Retiming *retiming, TrialList trials, Error *error) {
    for (int first = 0; first < trials.count; first += BATCH) {
        Trial *batch = trials.at + first;
        int count = (int)min_of(BATCH, trials.count - first);
        if (!retiming->measurer->build(retiming->measurer, batch, count, error))
            return false;
        for (Trial *trial = batch; trial < batch + count; trial++)
            if (!(trial->is_baseline ? time_analytic : time_schedule)(retiming, trial, error))
                return false;
    }
    return true;
}

static bool parse_trial(const Subject *subject, const Tree *entry, Trial *trial, Error *error) {
    const char *digest = tree_string(tree_get(entry, "digest"));
    const char *text = tree_string(tree_get(entry, "schedule"));
    for (int i = 0; digest && text && i < subject->count; i++) {
        if (strcmp(subject->plan->tasks.at[i].task->digest.hex, digest) == 0) {
            *trial = (Trial){.task = i};
            return schedule_parse(subject->spaces[i], text, &trial->schedule, error);
        }
    }
    return fail(error, "an entry of the list names no task of this model");
}

static bool read_trials(Retiming *retiming, const char *path, TrialList *trials, Error *error) {
    Tree *list = tree_read(path, error);
    bool is_read = list;
    for (int i = 0; is_read && i < tree_count(list); i++) {
        list_push(retiming->arena, trials, (Trial){0});
        is_read = parse_trial(retiming->subject, tree_at(list, i), &trials->at[i], error);
    }
    tree_destroy(list);
    return is_read;
}

static void describe(const Retiming *retiming, TrialList trials, Tree *result) {
    Tree *milliseconds = tree_put_object(result, "milliseconds");
    for (int i = 0; i < retiming->subject->count; i++)
        tree_put_number(milliseconds, retiming->subject->plan->tasks.at[i].task->digest.hex,
                        1e3 * task_seconds(retiming, i));
    Tree *relatives = tree_put_list(result, "relative");
    list_each (trial, trials)
        tree_put_number(relatives, NULL,
                        *recall(retiming, trial->task, trial_hash(&trial->schedule)));
}

static bool run(const Subject *subject, char **arguments, Tree *result, Error *error) {
    Arena *arena = arena_create();
    Retiming retiming = {subject, arena, .analytics = arena_array(arena, Analytic, subject->count),
                         .deadline = clock_now() + strtod(arguments[1], NULL)};
    RigSetup setup = {subject->pool, subject->plan, subject->spaces, .cutoff = {INFINITY}};
    TrialList analytics = {0}, trials = {0};
    for (int i = 0; i < subject->count; i++)
        list_push(arena, &analytics,
                  (Trial){i, schedule_default(subject->spaces[i]), .is_baseline = true});
    bool is_done = read_trials(&retiming, arguments[0], &trials, error) &&
                   (setup.crew = crew_hire(
                        arena, &(CrewSetup){"native", .threads = subject->threads}, error)) &&
                   (retiming.measurer = rig_create(arena, &setup));
    retiming.left = trials.count;
    is_done =
        is_done && time_all(&retiming, analytics, error) && time_all(&retiming, trials, error);
    if (is_done)
        describe(&retiming, trials, result);
    arena_destroy(arena);
    return is_done;
}

int main(int argc, char **argv) {
    return subject_main((Tool){"LIST SECONDS", 2, run}, argc, argv);
}
