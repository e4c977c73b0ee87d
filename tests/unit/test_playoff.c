// The playoff, on a scripted machine whose neighbours mislead the matches.
#include "measure/match.h"
#include "search/search.h"
#include "support/test.h"
#include "support/workshop.h"

#include <math.h>

// The rivals are the analytic schedule with these unrollings, which is 4 in that one.
enum { ONE = 1, TWO = 2, ANALYTIC = 4, UNROLLINGS = 9 };

typedef struct {
    Workshop *shop;
    Script script;
    const double *milliseconds; // by unrolling
    Search *search;
} Run;

static int unrolling_of(const Schedule *schedule) {
    return schedule->ukernels[0].decisions[0][DECIDE_UNROLL];
}

static double by_unrolling(Script *script, int task, const Schedule *schedule) {
    (void)task;
    return 1e-3 * ((const Run *)script->context)->milliseconds[unrolling_of(schedule)];
}

static int set_up(void **state) {
    Workshop *shop = workshop_create((int64_t[]){384}, 1);
    Run *run = *state = arena_new(shop->arena, Run);
    *run = (Run){shop, script_create(by_unrolling, run)};
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Run *)*state)->shop->pool);
    return 0;
}

static const Study *start(Run *run, const char *strategy) {
    Workshop *shop = run->shop;
    SearchSetup setup = {.plan = shop->plan,
                         .spaces = shop->spaces,
                         .name = "layer",
                         .archive = {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                         .method = {strategy_find(strategy), FAMILY_BY_CORE, 0.25}};
    if (!(run->search = search_open(shop->arena, &setup, &shop->error)) ||
        !search_start(run->search, &run->script.measurer, 0, &shop->error))
        test_stop("%s", shop->error.message);
    return &run->search->studies[0];
}

// Both rivals get a trial while the kernels seem to take `seeming`. Then the truth comes back.
static const Study *mislead(Run *run, const char *strategy, const double *seeming,
                            const double *truth) {
    run->milliseconds = seeming;
    const Study *study = start(run, strategy);
    assert_int_equal(unrolling_of(&study->analytic), ANALYTIC);
    Proposal rivals[] = {{0, study->analytic, ORIGIN_RANDOM}, {0, study->analytic, ORIGIN_RANDOM}};
    rivals[0].schedule.ukernels[0].decisions[0][DECIDE_UNROLL] = ONE;
    rivals[1].schedule.ukernels[0].decisions[0][DECIDE_UNROLL] = TWO;
    assert_true(search_try(run->search, rivals, 2, &run->shop->error));
    run->milliseconds = truth;
    run->script.clock += 60;
    return study;
}

// In the study, on the machine and in the database.
static void assert_settles_on(Run *run, int unrolling, double relative) {
    Workshop *shop = run->shop;
    assert_true(search_settle(run->search, &shop->error));
    const Study *study = &run->search->studies[0];
    assert_int_equal(unrolling_of(&study->best), unrolling);
    assert_int_equal(unrolling_of(&run->script.bests[0]), unrolling);
    assert_float_equal(study->relative, relative, 0.005);
    Standing standing = search_standing(run->search);
    assert_float_equal(standing.latency, 1e-3 * relative, 1e-5);
    assert_int_equal(standing.trials, 2);
    const Study *next = start(run, "auto");
    assert_int_equal(unrolling_of(&next->best), unrolling);
    assert_float_equal(next->relative, relative, 0.005);
}

#define TIMES(one, two) ((double[UNROLLINGS]){[ONE] = (one), [TWO] = (two), [ANALYTIC] = 1})

static void a_false_win_is_undone(void **state) {
    const Study *study = mislead(*state, "auto", TIMES(0.9, 1.5), TIMES(1.03, 1.5));
    assert_int_equal(unrolling_of(&study->best), ONE);
    assert_settles_on(*state, ANALYTIC, 1);
}

static void a_false_loss_is_made_good(void **state) {
    Run *run = *state;
    const Study *study = mislead(run, "auto", TIMES(0.97, 1.01), TIMES(0.99, 0.96));
    assert_int_equal(unrolling_of(&study->best), ONE);
    run->script.noise = 0.02;
    assert_settles_on(run, TWO, 0.96);
    assert_int_equal(run->script.checks, 2);
}

static void an_inflated_gain_is_corrected(void **state) {
    mislead(*state, "auto", TIMES(0.9, 0.8), TIMES(0.99, 0.95));
    assert_settles_on(*state, TWO, 0.95);
}

static Outcome two_is_wrong(const Trial *trial) {
    return unrolling_of(&trial->schedule) == TWO ? OUTCOME_WRONG : OUTCOME_NONE;
}

static void a_wrong_favourite_gives_way_to_the_next(void **state) {
    Run *run = *state;
    mislead(run, "auto", TIMES(1.005, 1.01), TIMES(0.95, 0.5));
    run->script.fault = two_is_wrong;
    assert_settles_on(run, ONE, 0.95);
    assert_int_equal(
        workshop_sql(run->shop, "SELECT count(*) FROM records WHERE outcome = 'wrong'"), 1);
}

static void a_cold_search_has_no_playoff(void **state) {
    mislead(*state, "ansor", TIMES(0.9, 1.5), TIMES(1.03, 1.5));
    assert_settles_on(*state, ONE, 0.9);
}

// All schedules are equally fast, but for a tenth of a second at a time each is off by up to 4%.
static double fickle(Script *script, int task, const Schedule *schedule) {
    (void)task;
    Random random = {trial_hash(schedule) + 7919 * (uint64_t)(10 * script->clock)};
    return 1e-3 * (0.96 + 0.08 * random_unit(&random));
}

static void luck_neither_adds_up_nor_keeps_a_search_going(void **state) {
    Run *run = *state;
    run->script.seconds = fickle;
    run->script.deadline = 600;
    const Study *study = start(run, "auto");
    assert_true(search_run(run->search, &run->shop->error));
    assert_true(search_settle(run->search, &run->shop->error));
    assert_int_equal(run->search->ending, END_EXHAUSTED);
    assert_true(run->script.promotions > 20);
    assert_float_equal(study->relative, 1, 0.05); // no more than one win's luck
}

static void the_playoff_fits_into_the_budget(void **state) {
    Run *run = *state;
    run->script.seconds = fickle;
    run->script.deadline = 20;
    run->script.build_seconds = 0.05;
    const Study *study = start(run, "auto");
    assert_true(search_run(run->search, &run->shop->error));
    assert_true(study->relative < 0.9);
    assert_true(search_settle(run->search, &run->shop->error));
    assert_float_equal(study->relative, 1, 0.05);
    assert_true(run->script.clock < run->script.deadline);
}

// The rival seems faster until it has been picked and checked.
static double lucky_until_picked(Script *script, int task, const Schedule *schedule) {
    (void)task;
    return 1e-3 * (unrolling_of(schedule) != ONE ? 1 : script->checks ? 1.02 : 0.95);
}

static void a_favourite_must_win_again_on_fresh_visits(void **state) {
    Run *run = *state;
    mislead(run, "auto", TIMES(1.005, 1.5), NULL);
    run->script.seconds = lucky_until_picked;
    assert_settles_on(run, ANALYTIC, 1);
    assert_int_equal(run->script.checks, 1);
}

// A true standard error is the spread of the estimate over many repetitions.
static void visits_know_their_error(void **state) {
    enum { REPETITIONS = 400 };
    Run *run = *state;
    run->milliseconds = TIMES(0.9, 1);
    run->script.noise = 0.05;
    Trial trial = {.schedule = start(run, "auto")->analytic};
    trial.schedule.ukernels[0].decisions[0][DECIDE_UNROLL] = ONE;
    double squares = 0, claimed = 0;
    for (int i = 0; i < REPETITIONS; i++) {
        Evidence evidence = {0};
        for (int visit = 0; visit < 16; visit++)
            assert_true(
                match_visit(&(Match){&run->script.measurer, &trial, &run->shop->error}, &evidence));
        squares += pow(estimate_ratio(evidence.estimate, 0) / 0.9 - 1, 2) / REPETITIONS;
        claimed += evidence.estimate.error / REPETITIONS;
    }
    assert_float_equal(claimed / sqrt(squares), 1, 0.15);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_false_win_is_undone),
        TEST(a_false_loss_is_made_good),
        TEST(an_inflated_gain_is_corrected),
        TEST(a_wrong_favourite_gives_way_to_the_next),
        TEST(a_favourite_must_win_again_on_fresh_visits),
        TEST(a_cold_search_has_no_playoff),
        TEST(luck_neither_adds_up_nor_keeps_a_search_going),
        TEST(the_playoff_fits_into_the_budget),
        TEST(visits_know_their_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
