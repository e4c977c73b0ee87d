#include "base/file.h"
#include "search/model.h"
#include "search/search.h"
#include "support/test.h"
#include "support/workshop.h"

#include <math.h>
#include <string.h>

enum { LAYERS = 3 };

// One run of the search on a scripted machine.
typedef struct {
    Workshop *shop;
    Script script;
    SearchSetup setup;
    List(Trial) candidates;
    Standing standing;
    Schedule bests[LAYERS];
} Run;

static int set_up(void **state) {
    *state = workshop_create((int64_t[]){384, 192, 96}, LAYERS);
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Workshop *)*state)->pool);
    return 0;
}

// The machine agrees with the analytic model, except that it dislikes the register tile that the
// model picks: any other height saves a quarter. The tasks' baselines take 8, 2 and 0.001 ms.
static double true_seconds(const Workshop *shop, int task, const Schedule *schedule) {
    const Space *space = shop->spaces[task];
    Schedule analytic = schedule_default(space);
    Cost cost = schedule_cost(space, schedule);
    int last = cost.stage_count - 1;
    bool is_liked = schedule->ukernels[0].decisions[last][DECIDE_HEIGHT] !=
                    analytic.ukernels[0].decisions[last][DECIDE_HEIGHT];
    return (double[]){8e-3, 2e-3, 1e-6}[task] * (is_liked ? 0.75 : 1) * cost.cycles /
           schedule_cost(space, &analytic).cycles;
}

static double scripted_seconds(Script *script, int task, const Schedule *schedule) {
    return true_seconds(script->context, task, schedule);
}

static void hear(void *context, const SearchEvent *event) {
    Run *run = context;
    const Trial *trial = event->trial;
    Standing standing = event->standing;
    // Each trial is in the database before anyone hears of it.
    if (standing.trials == 3 && !standing.stored)
        assert_int_equal(workshop_sql(run->shop, "SELECT count(*) FROM records"), 3 + LAYERS);
    if (!trial->is_baseline && !trial->is_rematch)
        list_push(run->shop->arena, &run->candidates, *trial);
}

static Run *prepare(Workshop *shop, int64_t trials) {
    Run *run = arena_new(shop->arena, Run);
    *run = (Run){shop, script_create(scripted_seconds, shop),
                 .setup = {.plan = shop->plan,
                           .spaces = shop->spaces,
                           .name = "layers",
                           .archive = {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                           .method = DEFAULT_METHOD,
                           .trials = trials,
                           .listener = hear,
                           .context = run}};
    return run;
}

static Run *finish(Run *run) {
    Workshop *shop = run->shop;
    Search *search = search_open(shop->arena, &run->setup, &shop->error);
    if (!search || !search_start(search, &run->script.measurer, 0, &shop->error) ||
        !search_run(search, &shop->error) || !search_settle(search, &shop->error))
        test_stop("%s", shop->error.message);
    run->standing = search_standing(search);
    search_bests(search, run->bests);
    return run;
}

static int trials_of(const Run *run, int task) {
    int count = 0;
    list_each (trial, run->candidates)
        count += trial->task == task;
    return count;
}

static int shared_trials(const Run *a, const Run *b) {
    int count = 0;
    list_each (x, a->candidates)
        list_each (y, b->candidates)
            count += x->task == y->task && !memcmp(&x->schedule, &y->schedule, sizeof(Schedule));
    return count;
}

static void assert_compile_agrees(Run *run) {
    Workshop *shop = run->shop;
    Schedule chosen[LAYERS];
    bool is_stored[LAYERS];
    assert_true(store_choose(workshop_open(shop, STORE_READ), shop->platform, shop->plan,
                             shop->spaces, chosen, is_stored, &shop->error));
    assert_memory_equal(chosen, run->bests, sizeof chosen);
}

static void it_finds_what_the_analytic_model_misses(void **state) {
    Workshop *shop = *state;
    Run *run = prepare(shop, 61);
    run->script.noise = 0.02;
    finish(run);
    assert_int_equal(run->standing.trials, 61);
    assert_int_equal(shared_trials(run, run), 61);
    assert_true(true_seconds(shop, 0, &run->bests[0]) < 0.85 * 8e-3);
    assert_true(run->standing.latency < 0.9 * run->standing.untuned);
    assert_compile_agrees(run);

    // The budget follows the time.
    assert_true(trials_of(run, 0) > 2 * trials_of(run, 1) && trials_of(run, 1) > 0);
    assert_int_equal(trials_of(run, 2), 0);
}

static void it_stops_at_the_deadline(void **state) {
    Run *run = prepare(*state, 0);
    run->script.deadline = 6;
    finish(run);
    assert_true(run->script.clock > 0.8 * 6 && run->script.clock < 6.3);
}

static bool build_candidates_slowly(Measurer *measurer, Trial *trials, int count, Error *error) {
    Script *script = (Script *)measurer;
    script->build_seconds = trials->is_baseline ? 1 : 1.6;
    return script_create(NULL, NULL).measurer.build(measurer, trials, count, error);
}

// After the baselines there seems to be time for 14 trials, whose building would take 22 s.
static void a_slower_pace_than_expected_still_leaves_trials(void **state) {
    Run *run = prepare(*state, 0);
    run->script.deadline = 20;
    run->script.measurer.build = build_candidates_slowly;
    assert_true(finish(run)->standing.trials >= 6);
}

static double millisecond(Script *script, int task, const Schedule *schedule) {
    (void)script, (void)task, (void)schedule;
    return 1e-3;
}

// There is time to build every baseline, and then for nothing else.
static void light_tasks_go_untimed_so_that_heavy_ones_get_trials(void **state) {
    (void)state;
    int64_t widths[MOST_LAYERS];
    for (int i = 0; i < MOST_LAYERS; i++)
        widths[i] = 16 * (int64_t)(i + 1);
    Workshop *shop = workshop_create(widths, MOST_LAYERS);
    Run *run = prepare(shop, 0);
    run->setup.listener = NULL;
    run->script.seconds = millisecond;
    run->script.measurer.jobs = 1;
    run->script.build_seconds = 1;
    run->script.deadline = MOST_LAYERS + 1;
    Search *search = search_open(shop->arena, &run->setup, &shop->error);
    assert_true(search && search_start(search, &run->script.measurer, 0, &shop->error) &&
                search_run(search, &shop->error));
    assert_int_equal(search_standing(search).timed, MOST_LAYERS / 2);
    assert_true(search_standing(search).trials >= MOST_LAYERS / 3);
    assert_true(search->studies[MOST_LAYERS - 1].seconds > 0);
    assert_true(search->studies[0].seconds == 0);
    pool_destroy(shop->pool);
}

static void a_second_run_carries_on(void **state) {
    Workshop *shop = *state;
    Run *first = finish(prepare(shop, 32)), *second = finish(prepare(shop, 16));
    assert_int_equal(first->standing.stored, 0);
    assert_int_equal(second->standing.stored, LAYERS);
    assert_int_equal(second->standing.trials, 16);
    assert_int_equal(shared_trials(first, second), 0);
    assert_float_equal(second->standing.untuned, 10.001e-3, 1e-7);
    assert_true(second->standing.latency <= first->standing.latency * (1 + 1e-9));
    assert_compile_agrees(second);
}

static Outcome any_failure(const Trial *trial) {
    uint64_t hash = hash_bytes(&trial->schedule, sizeof trial->schedule);
    return trial->is_baseline ? OUTCOME_NONE : OUTCOME_UNBUILT + (Outcome)(hash % 4);
}

static void failures_are_recorded_and_never_chosen(void **state) {
    Workshop *shop = *state;
    Run *run = prepare(shop, 32);
    run->script.fault = any_failure;
    finish(run);
    assert_int_equal(run->standing.trials, 32);
    assert_in_range(run->standing.failures, 16, 32);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM records WHERE note = 'as scripted'"),
                     run->standing.failures);
    assert_true(run->standing.latency == run->standing.untuned);
    assert_compile_agrees(run);
    assert_int_equal(shared_trials(run, finish(prepare(shop, 16))), 0);
}

static Outcome wrong_when_checked(const Trial *trial) {
    (void)trial;
    return OUTCOME_WRONG;
}

static void another_compiler_checks_stored_winners_again(void **state) {
    Workshop *shop = *state;
    Schedule analytic = schedule_default(shop->spaces[0]);
    assert_memory_not_equal(&finish(prepare(shop, 32))->bests[0], &analytic, sizeof analytic);
    Run *run = prepare(shop, 1);
    run->setup.archive.compiler = "a faulty cc";
    run->script.fault = wrong_when_checked;
    assert_memory_equal(&finish(run)->bests[0], &analytic, sizeof analytic);
    assert_compile_agrees(run);
}

static Outcome always_crashes(const Trial *trial) {
    (void)trial;
    return OUTCOME_CRASHED;
}

static void it_ends_when_no_baseline_runs(void **state) {
    Run *run = prepare(*state, 0);
    run->script.fault = always_crashes;
    assert_int_equal(finish(run)->standing.trials, 0);
}

// A neighbour of the best, on a machine where changing the unrolling costs half as much again.
static Observation neighbour(const Study *study, Random *random) {
    Schedule schedule = schedule_mutate(study->space, &study->best, random);
    int last = study->cost.stage_count - 1;
    bool differs = schedule.ukernels[0].decisions[last][DECIDE_UNROLL] !=
                   study->best.ukernels[0].decisions[last][DECIDE_UNROLL];
    return (Observation){schedule, (differs ? 1.5 : 1) *
                                       schedule_cost(study->space, &schedule).cycles /
                                       study->cost.cycles};
}

static double squared_error(Workshop *shop, const CostModel *model, const Study *study) {
    double sum = 0;
    Random random = {7};
    for (int i = 0; i < 100; i++) {
        Observation unseen = neighbour(study, &random);
        float score;
        assert_true(model_predict(model, study, &unseen.schedule, 1, &score, &shop->error));
        sum += pow(score - model_score(study, unseen.relative), 2);
    }
    return sum;
}

static void the_model_learns_on_one_thread(void **state) {
    Workshop *shop = *state;
    Study study;
    assert_true(study_open(&study, shop->arena, &shop->plan->tasks.at[0], shop->spaces[0],
                           &prepare(shop, 0)->setup.archive, true, &shop->error));
    StudyList studies = {(Study *[]){&study}, 1};
    for (Random random = {1}; study.trials < 100; study.trials++)
        list_push(shop->arena, &study.observations, neighbour(&study, &random));
    CostModel *model = model_create(shop->arena, MODEL_GUIDED);
    double untrained = squared_error(shop, model, &study);
    assert_true(model_is_stale(model, studies));
    assert_true(model_train(model, studies, &shop->error));
    assert_false(model_is_stale(model, studies));
    assert_true(squared_error(shop, model, &study) < untrained / 10);
    assert_contains(file_read(shop->arena, "/proc/self/status", NULL, &shop->error),
                    "Threads:\t1\n");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(it_finds_what_the_analytic_model_misses),
        TEST(it_stops_at_the_deadline),
        TEST(a_slower_pace_than_expected_still_leaves_trials),
        TEST(light_tasks_go_untimed_so_that_heavy_ones_get_trials),
        TEST(a_second_run_carries_on),
        TEST(failures_are_recorded_and_never_chosen),
        TEST(another_compiler_checks_stored_winners_again),
        TEST(it_ends_when_no_baseline_runs),
        TEST(the_model_learns_on_one_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
