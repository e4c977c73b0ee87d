// Runs a search against measured pools, once for each seed. JOB is a JSON object:
//
//     strategy, without   its name, and a list of the parts to leave out
//     seeds               a list
//     trials, seconds     the budget; 0 for no limit
//     round               the trials in a round; 0 for the strategy's own choice
//     is_live             builds and times kernels, from all of the space, to check the replays
//
// The result's "runs" are like the data of `tune --report`, with only the leaders. Each starts with
// a new DATABASE, and the last one's stays.
#include "pools.h"

#include "base/clock.h"
#include "schedule/space.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const Subject *subject;
    Pools pools;
    const Tree *job;
    const char *database;
    Strategy strategy;
    bool starts_at_random;

    // Of the current run.
    Search *search;
    Tree **leaders;   // a list for each task...
    Schedule *latest; // ...and what it ends with
} Replay;

static const struct {
    const char *name;
    RoundPart part;
} ROUND_PARTS[] = {{"siblings", PART_SIBLINGS}, {"runners-up", PART_RUNNERS_UP}};

static bool leave_out(Replay *replay, const char *name) {
    Strategy *strategy = &replay->strategy;
    for (int i = 0; i < COUNT_OF(ROUND_PARTS); i++) {
        if (strcmp(name, ROUND_PARTS[i].name) == 0) {
            strategy->left_out |= ROUND_PARTS[i].part;
            return true;
        }
    }
    if (strcmp(name, "families") == 0)
        strategy->has_one_model = true;
    else if (strcmp(name, "foresee") == 0)
        strategy->foresees = false;
    else if (strcmp(name, "estimates") == 0)
        strategy->model = MODEL_UNAIDED;
    else if (strcmp(name, "guide") == 0)
        strategy->model = MODEL_PLAIN;
    else if (strcmp(name, "learning") == 0)
        strategy->training_share = -1;
    else if (strcmp(name, "playoffs") == 0)
        strategy->has_playoff = false;
    else if (strcmp(name, "warm-start") == 0)
        replay->starts_at_random = true;
    else
        return false;
    return true;
}

static int given_round(const Search *search) {
    return (int)integer_in(((const Replay *)search->setup.context)->job, "round");
}

static bool choose_strategy(Replay *replay, Error *error) {
    const char *name = string_in(replay->job, "strategy");
    if (!strategy_find(name))
        return fail(error, "there is no strategy named \"%s\"", name);
    replay->strategy = *strategy_find(name);
    if (integer_in(replay->job, "round") > 0)
        replay->strategy.round_size = given_round;
    each_in (part, replay->job, "without")
        if (!tree_string(part) || !leave_out(replay, tree_string(part)))
            return fail(error, "item %d of \"without\" is no part of a search", part_index + 1);
    return true;
}

static void put_schedule(Tree *tree, const char *key, const Space *space, Schedule schedule) {
    SCRATCH_TEXT(text);
    schedule_print(&text, space, &schedule);
    tree_put_string(tree, key, text_string(&text));
}

static double seconds_spent(const Search *search) {
    return search->measurer->now(search->measurer) - search->started;
}

static void hear(void *context, const SearchEvent *event) {
    Replay *replay = context;
    int task = event->trial->task;
    const Observation *leader = &event->study->leader;
    if (isinf(leader->relative) || schedules_equal(&leader->schedule, &replay->latest[task]))
        return;
    replay->latest[task] = leader->schedule;
    Tree *entry = tree_put_object(replay->leaders[task], NULL);
    tree_put_number(entry, "seconds", seconds_spent(replay->search));
    tree_put_integer(entry, "trials", event->standing.trials);
    put_schedule(entry, "schedule", event->study->space, leader->schedule);
}

static void begin_result(Replay *replay, Arena *arena, Tree *result) {
    const Subject *subject = replay->subject;
    replay->leaders = arena_array(arena, Tree *, subject->count);
    replay->latest = arena_array(arena, Schedule, subject->count);
    Tree *tasks = tree_put_list(result, "tasks");
    for (int i = 0; i < subject->count; i++) {
        const Space *space = subject->spaces[i];
        Tree *task = tree_put_object(tasks, NULL);
        tree_put_string(task, "digest", space->task->digest.hex);
        put_schedule(task, "analytic", space, schedule_default(space));
        replay->leaders[i] = tree_put_list(task, "leaders");
    }
}

// A warm search starts from each space's default and runners-up, so this takes its head start and
// nothing else.
static Space **with_random_defaults(const Replay *replay, Arena *arena, uint64_t seed) {
    Space **spaces = arena_array(arena, Space *, replay->subject->count);
    Random random = {seed << 32};
    for (int i = 0; i < replay->subject->count; i++) {
        const Subspace *pool = replay->pools.subspaces[i];
        spaces[i] = arena_copy(arena, replay->subject->spaces[i], sizeof(Space));
        spaces[i]->knows_default = true;
        spaces[i]->known_runners_up.count = 0;
        spaces[i]->known_default = pool->sample(pool, &random);
    }
    return spaces;
}

static bool run_seed(Replay *replay, uint64_t seed, Tree *result, Error *error) {
    const Subject *subject = replay->subject;
    bool is_live = integer_in(replay->job, "is_live");
    double limit = number_in(replay->job, "seconds"), seconds = limit > 0 ? limit : INFINITY;
    SCRATCH(arena);
    begin_result(replay, arena, result);
    unlink(replay->database);
    SearchSetup setup = {.plan = subject->plan,
                         .spaces = replay->starts_at_random
                                       ? with_random_defaults(replay, arena, seed)
                                       : subject->spaces,
                         .name = "replay",
                         .archive = {store_open(arena, replay->database, STORE_WRITE, error),
                                     {&subject->target, subject->threads},
                                     subject->toolchain->identity},
                         .method = DEFAULT_METHOD,
                         .seed = seed,
                         .trials = integer_in(replay->job, "trials"),
                         .listener = hear,
                         .context = replay,
                         .subspaces = is_live ? NULL : replay->pools.subspaces};
    setup.method.strategy = &replay->strategy;
    Search *search = replay->search =
        setup.archive.store ? search_open(arena, &setup, error) : NULL;
    if (!search)
        return false;
    Measurer *measurer =
        is_live ? subject_measurer(subject, arena, clock_now() + seconds, error)
                : pool_measurer_create(arena, &replay->pools, subject->count, seed, seconds);
    if (!measurer || !search_start(search, measurer, 0, error) || !search_run(search, error) ||
        !search_settle(search, error))
        return false;
    tree_put_number(result, "searched_until", seconds_spent(search));
    Tree *totals = tree_put_object(result, "result");
    tree_put_integer(totals, "trials", search->counts.trials);
    tree_put_number(totals, "training_seconds", search->counts.training_seconds);
    return true;
}

static bool run(const Subject *subject, char **arguments, Tree *result, Error *error) {
    Replay replay = {subject,
                     .job = tree_hold(subject->pool->arena,
                                      tree_parse(arguments[2], strlen(arguments[2]), error)),
                     .database = arguments[1]};
    if (!replay.job || !choose_strategy(&replay, error) ||
        !pools_read(&replay.pools, subject, arguments[0], error))
        return false;
    if (access(replay.database, F_OK) == 0)
        return fail(error, "%s exists, and would be replaced", replay.database);
    Tree *runs = tree_put_list(result, "runs");
    each_in (seed, replay.job, "seeds")
        if (!run_seed(&replay, (uint64_t)tree_integer(seed), tree_put_object(runs, NULL), error))
            return false;
    return true;
}

int main(int argc, char **argv) {
    return subject_main((Tool){"POOLS DATABASE JOB", 3, run}, argc, argv);
}
