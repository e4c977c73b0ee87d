// Measures a pool of schedules for each task, for replays; pools.h describes the result. It stops
// at so many schedules in all, or after so many seconds.
//
// Random schedules alone would hold nothing worth finding. So a pool grows in equal parts by random
// schedules, by mutants of their fastest descendants, and from the fastest of all, which start with
// the analytic one and its runners-up. No learned model takes part, so the pool favours none.
#include "subject.h"

#include "base/clock.h"
#include "base/number.h"
#include "measure/match.h"
#include "schedule/adapt.h"
#include "schedule/space.h"
#include "search/family.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST_BATCH = 96, PARENTS = 6, MOST_MISSES = 200, MOST_NOISE = 4000 };
enum { CAREFUL_VISITS = 3, MOST_VISITS = 6 };

// Times the fastest so far. Behind FAR one pair will do, behind NEAR one visit, and behind CLOSE
// two.
#define FAR 2.0
#define NEAR 1.25
#define CLOSE 1.08
#define MODEL_ERROR 5e-4 // the standard error that one kernel may add, over the model's latency

typedef enum { SOURCE_RANDOM, SOURCE_COLD, SOURCE_WARM, SOURCE_COUNT } Source;

typedef struct {
    Schedule schedule;
    Source source;
    double relative, error;
} Member;

typedef struct {
    const Space *space;
    int calls;
    List(Member) members; // the analytic schedule is the first
    Map drawn;            // the hash of each schedule that has been drawn
    RunnersUp runners_up; // that have not been drawn
    int pending;          // in the batch that is being drawn
    int misses;           // draws in a row that gave no new code

    double log_seconds; // the sum over `timings` of the analytic schedule
    int timings;
    double wall_seconds, pair_seconds; // that timing took, and that its pairs show
    List(double) noise;
} Growing;

// A member that is being timed.
typedef struct {
    Source source;
    Evidence evidence;
    int visits;
    double log_ratios[MOST_VISITS * VISIT_PAIRS];
} Newcomer;

typedef struct {
    const Subject *subject;
    Arena *arena;
    Measurer *measurer;
    Growing *tasks;
    Families families;
    Random random;
    int built;
    double build_seconds;
} Grower;

static double call_seconds(const Growing *task) {
    return exp(task->log_seconds / task->timings);
}

static double share_of(const Grower *grower, const Growing *task) {
    double total = 0;
    for (const Growing *each = grower->tasks; each < grower->tasks + grower->subject->count; each++)
        total += each->calls * call_seconds(each);
    return task->calls * call_seconds(task) / total;
}

// Drawing ----------------------------------------------------------------------------------------

// The member of that rank by speed, or the slowest. NULL if there is none.
static const Member *ranked(const Growing *task, bool is_cold, int64_t rank) {
    SCRATCH(arena);
    List(const Member *) order = {0};
    list_each (member, task->members)
        if (!is_cold || member->source != SOURCE_WARM)
            list_push(arena, &order, member);
    list_sort(order, member, (*member)->relative);
    return order.count ? order.at[min_of(rank, order.count - 1)] : NULL;
}

// What has helped another task of the family, done to `start`.
static Schedule draw_change(Grower *grower, int number, const Schedule *start) {
    int other;
    do
        other = (int)random_below(&grower->random, grower->subject->count);
    while (grower->families.of_task[other] != grower->families.of_task[number]);
    const Growing *donor = &grower->tasks[other];
    Pattern before = pattern_of(donor->space, &donor->members.at[0].schedule);
    Pattern after = pattern_of(donor->space, &ranked(donor, false, 0)->schedule);
    return schedule_adapt_change(grower->tasks[number].space, start, &before, &after);
}

static Schedule draw(Grower *grower, int number, Source source) {
    Growing *task = &grower->tasks[number];
    Random *random = &grower->random;
    if (source == SOURCE_WARM && task->runners_up.count)
        return schedule_of(task->runners_up.at[--task->runners_up.count]);
    int64_t rank = random_below(random, 1 + random_below(random, PARENTS));
    const Member *parent = ranked(task, source == SOURCE_COLD, rank);
    if (source == SOURCE_RANDOM || !parent)
        return schedule_sample(task->space, random);
    if (source == SOURCE_WARM && random_below(random, 4) == 0)
        return draw_change(grower, number, &ranked(task, false, 0)->schedule);
    return schedule_mutate(task->space, &parent->schedule, random);
}

static bool is_new(Growing *task, const Schedule *schedule) {
    uint64_t hash = trial_hash(schedule);
    if (map_find(&task->drawn, &hash, sizeof hash))
        return false;
    map_insert(&task->drawn, &hash, sizeof hash, task);
    return true;
}

// Half of all schedules are shared out equally, and half by time, as a search shares its trials. -1
// if no space has any left.
static int neediest(const Grower *grower) {
    int chosen = -1, count = grower->subject->count;
    double least = INFINITY;
    for (int i = 0; i < count; i++) {
        const Growing *task = &grower->tasks[i];
        double fill =
            (task->members.count + task->pending) / (1.0 / count + share_of(grower, task));
        if (task->misses < MOST_MISSES && fill < least) {
            chosen = i;
            least = fill;
        }
    }
    return chosen;
}

// A source that keeps missing gives way to the next.
static int draw_batch(Grower *grower, Trial *trials, Newcomer *newcomers, int most) {
    int count = 0;
    for (int number; count < most && (number = neediest(grower)) >= 0;) {
        Growing *task = &grower->tasks[number];
        Source source = (task->members.count + task->pending - 1 + task->misses / 8) % SOURCE_COUNT;
        Schedule schedule = draw(grower, number, source);
        if (!is_new(task, &schedule)) {
            task->misses++;
            continue;
        }
        task->pending++;
        newcomers[count] = (Newcomer){source};
        trials[count++] = (Trial){number, schedule};
    }
    return count;
}

// Timing -----------------------------------------------------------------------------------------

static double relative_of(const Trial *trial, const Newcomer *newcomer) {
    return newcomer->visits ? estimate_ratio(newcomer->evidence.estimate, 0) : trial->ratio;
}

static bool wants_timing(const Grower *grower, const Trial *trial, const Newcomer *newcomer) {
    if (trial->twin || trial->outcome || !trial->pair_count)
        return !trial->twin && !trial->outcome;
    const Growing *task = &grower->tasks[trial->task];
    double behind = relative_of(trial, newcomer) / ranked(task, false, 0)->relative;
    bool is_unsure = newcomer->evidence.estimate.error * share_of(grower, task) > MODEL_ERROR;
    return newcomer->visits < (behind > FAR     ? 0
                               : behind > NEAR  ? 1
                               : behind > CLOSE ? 2
                               : is_unsure      ? MOST_VISITS
                                                : CAREFUL_VISITS);
}

// One pair at first, and then a visit each time. A trial that fails gets an outcome.
static bool time_once(Grower *grower, Trial *trial, Newcomer *newcomer, Error *error) {
    Growing *task = &grower->tasks[trial->task];
    Match match = {grower->measurer, trial, error};
    double start = clock_now();
    bool is_visit = trial->pair_count > 0;
    if (!(is_visit ? match_visit(&match, &newcomer->evidence) : match_time(&match, 1))) {
        trial->outcome = OUTCOME_LOST;
        return !match.is_broken;
    }
    task->wall_seconds += clock_now() - start;
    for (int i = 0; i < trial->pair_count; i++) {
        TimedPair pair = trial->pairs[i];
        task->pair_seconds += pair.candidate + pair.reference;
        if (is_visit)
            newcomer->log_ratios[newcomer->visits * VISIT_PAIRS + i] =
                log(pair.candidate / pair.reference);
    }
    newcomer->visits += is_visit;
    task->timings += is_visit;
    task->log_seconds += is_visit ? log(trial->seconds / trial->ratio) : 0;
    return true;
}

static void admit(Grower *grower, const Trial *trial, const Newcomer *newcomer) {
    Growing *task = &grower->tasks[trial->task];
    task->pending--;
    task->misses = trial->twin || trial->outcome ? task->misses + 1 : 0;
    if (task->misses)
        return;
    bool is_careful = newcomer->visits >= CAREFUL_VISITS;
    double relative = relative_of(trial, newcomer);
    list_push(grower->arena, &task->members,
              (Member){trial->schedule, newcomer->source, relative,
                       is_careful ? newcomer->evidence.estimate.error : NAN});
    if (is_careful && task->noise.count < MOST_NOISE)
        for (int i = 0; i < newcomer->visits * VISIT_PAIRS; i++)
            list_push(grower->arena, &task->noise, newcomer->log_ratios[i] - log(relative));
}

// A schedule's visits lie a sweep of the batch apart.
static bool measure_batch(Grower *grower, Trial *trials, Newcomer *newcomers, int count,
                          Error *error) {
    double start = clock_now();
    if (!grower->measurer->build(grower->measurer, trials, count, error))
        return false;
    grower->build_seconds += clock_now() - start;
    for (int sweep = 0; sweep <= MOST_VISITS; sweep++)
        for (int i = 0; i < count; i++)
            if (wants_timing(grower, &trials[i], &newcomers[i]) &&
                !time_once(grower, &trials[i], &newcomers[i], error))
                return false;
    for (int i = 0; i < count; i++) {
        grower->built += !trials[i].twin;
        admit(grower, &trials[i], &newcomers[i]);
    }
    return true;
}

static bool time_analytic(Grower *grower, Error *error) {
    const Subject *subject = grower->subject;
    Trial *trials = arena_array(grower->arena, Trial, subject->count);
    for (int i = 0; i < subject->count; i++)
        trials[i] = (Trial){i, schedule_default(subject->spaces[i]), .is_baseline = true};
    if (!grower->measurer->build(grower->measurer, trials, subject->count, error))
        return false;
    for (int i = 0; i < subject->count; i++) {
        Match match = {grower->measurer, &trials[i], error};
        if (!match_time(&match, VISIT_PAIRS))
            return !match.is_broken && fail(error, "an analytic kernel failed: %s", trials[i].note);
        grower->measurer->promote(grower->measurer, &trials[i]);
        Growing *task = &grower->tasks[i];
        *task = (Growing){subject->spaces[i],
                          subject->plan->tasks.at[i].count,
                          .drawn = {.arena = grower->arena},
                          .runners_up = schedule_runners_up(subject->spaces[i]),
                          .log_seconds = log(trials[i].seconds),
                          .timings = 1};
        is_new(task, &trials[i].schedule);
        list_push(grower->arena, &task->members, (Member){trials[i].schedule, SOURCE_WARM, 1, NAN});
    }
    return true;
}

// The first batch has one schedule from each source for each task, and shows the pace.
static bool grow(Grower *grower, int64_t most, double deadline, Error *error) {
    Trial *trials = arena_array(grower->arena, Trial, LARGEST_BATCH);
    Newcomer *newcomers = arena_array(grower->arena, Newcomer, LARGEST_BATCH);
    double start = clock_now(), room = SOURCE_COUNT * grower->subject->count;
    for (int drawn = 0, count;
         (count =
              draw_batch(grower, trials, newcomers,
                         (int)fmin(room, (double)min_of(LARGEST_BATCH, most - grower->built))));) {
        if (!measure_batch(grower, trials, newcomers, count, error))
            return false;
        drawn += count;
        room = fmin(drawn, drawn * (deadline - clock_now()) / (clock_now() - start));
    }
    return true;
}

// The result -------------------------------------------------------------------------------------

static void describe_task(const Grower *grower, int number, Tree *entry) {
    const Growing *task = &grower->tasks[number];
    tree_put_string(entry, "digest", task->space->task->digest.hex);
    tree_put_string(entry, "family", grower->families.names[grower->families.of_task[number]]);
    tree_put_integer(entry, "calls", task->calls);
    tree_put_number(entry, "seconds", call_seconds(task));
    tree_put_number(entry, "stretch",
                    task->pair_seconds > 0 ? task->wall_seconds / task->pair_seconds : 1);
    Tree *noise = tree_put_list(entry, "noise"), *schedules = tree_put_list(entry, "schedules");
    list_each (deviation, task->noise)
        tree_put_number(noise, NULL, *deviation);
    list_each (member, task->members) {
        Tree *item = tree_put_object(schedules, NULL);
        SCRATCH_TEXT(text);
        schedule_print(&text, task->space, &member->schedule);
        tree_put_string(item, "text", text_string(&text));
        tree_put_bool(item, "is_random", member->source == SOURCE_RANDOM);
        tree_put_number(item, "relative", member->relative);
        tree_put_number(item, "error", member->error);
    }
}

static bool run(const Subject *subject, char **arguments, Tree *result, Error *error) {
    double deadline = clock_now() + strtod(arguments[1], NULL);
    SCRATCH(arena);
    Grower grower = {subject, arena, subject_measurer(subject, arena, INFINITY, error),
                     arena_array(arena, Growing, subject->count),
                     families_form(arena, subject->spaces, subject->count, FAMILY_BY_CORE)};
    if (!grower.measurer || !time_analytic(&grower, error) ||
        !grow(&grower, strtoll(arguments[0], NULL, 10), deadline, error))
        return false;
    tree_put_integer(result, "generator", GENERATOR_VERSION);
    tree_put_number(result, "coverage", subject->coverage);
    tree_put_integer(result, "jobs", grower.measurer->jobs);
    tree_put_number(result, "build_seconds", grower.build_seconds / fmax(grower.built, 1));
    Tree *tasks = tree_put_list(result, "tasks");
    for (int i = 0; i < subject->count; i++)
        describe_task(&grower, i, tree_put_object(tasks, NULL));
    return true;
}

int main(int argc, char **argv) {
    return subject_main((Tool){"SCHEDULES SECONDS", 2, run}, argc, argv);
}
