// Tuning a task with a run-time dimension, on a scripted machine.
#include "support/test.h"

#include "schedule/synthesis.h"
#include "schedule/ukernel.h"
#include "search/search.h"
#include "support/workshop.h"

#include <string.h>

enum { FEW_ROWS = 20, MANY_ROWS = 1000 };

static int set_up(void **state) {
    *state = workshop_create_ranged(192, "rows", 512, &(Dimension){0});
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Workshop *)*state)->pool);
    return 0;
}

static Ukernel ukernel_at(const Workshop *shop, const Schedule *schedule, int64_t rows) {
    Pool *pool = pool_create(shop->pool);
    int chosen = synthesis_choice(pool, shop->spaces[0], schedule, &rows);
    pool_destroy(pool);
    return schedule->ukernels[chosen];
}

static int32_t sweep_at(const Workshop *shop, const Schedule *schedule, int64_t rows) {
    return ukernel_at(shop, schedule, rows).decisions[0][DECIDE_SWEEP];
}

// What the analytic model cannot know: few rows are best swept down, and more of them across.
static double scripted_seconds(Script *script, int task, const Schedule *schedule) {
    (void)task;
    const Workshop *shop = script->context;
    int64_t rows = script->sizes ? script->sizes[0] : shop->plan->graph->typical[0];
    return 1e-6 * (double)rows * (sweep_at(shop, schedule, rows) == (rows < FEW_ROWS) ? 0.7 : 1);
}

static Standing tune(Workshop *shop, Script *script, int64_t trials, Schedule *stored) {
    SearchSetup setup = {.plan = shop->plan,
                         .spaces = shop->spaces,
                         .name = "layer",
                         .archive = {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                         .method = DEFAULT_METHOD,
                         .trials = trials};
    Search *search = search_open(shop->arena, &setup, &shop->error);
    bool *is_stored = arena_array(shop->arena, bool, shop->plan->tasks.count);
    if (!search || !search_start(search, &script->measurer, 0, &shop->error) ||
        !search_run(search, &shop->error) ||
        !store_choose(setup.archive.store, shop->platform, shop->plan, shop->spaces, stored,
                      is_stored, &shop->error))
        test_stop("%s", shop->error.message);
    return search_standing(search);
}

static void measured_rates_are_stored_and_decide(void **state) {
    Workshop *shop = *state;
    Script script = script_create(scripted_seconds, shop);
    script.noise = 0.02;
    Schedule stored;
    Standing standing = tune(shop, &script, 0, &stored);
    assert_in_range(standing.trials, 2, MOST_SURVIVORS + 1);
    assert_true(standing.training_seconds == 0);
    assert_float_equal(standing.building_seconds + standing.timing_seconds, script.clock, 1e-6);
    assert_int_equal(sweep_at(shop, &stored, 5), 1);
    assert_int_equal(sweep_at(shop, &stored, 128), 0);
    assert_int_equal(script.checks, stored.count);

    Schedule again;
    script = script_create(scripted_seconds, shop);
    assert_int_equal(tune(shop, &script, 0, &again).trials, 0);
    assert_memory_equal(&again, &stored, sizeof stored);
}

static int losers_calls[2]; // under MANY_ROWS, and from there on

// All uKernels but the analytic schedule's take a fifth longer.
static double with_losers(Script *script, int task, const Schedule *schedule) {
    (void)task;
    const Workshop *shop = script->context;
    int64_t rows = script->sizes ? script->sizes[0] : shop->plan->graph->typical[0];
    Schedule analytic = schedule_default(shop->spaces[0]);
    Ukernel ours = ukernel_at(shop, schedule, rows), best = ukernel_at(shop, &analytic, rows);
    bool loses = memcmp(&ours, &best, sizeof best) != 0;
    losers_calls[rows >= MANY_ROWS] += loses;
    return 1e-6 * (double)rows * (loses ? 1.2 : 1);
}

static void losers_are_not_timed_once_rates_have_settled(void **state) {
    (void)state;
    Workshop *shop = workshop_create_ranged(192, "rows", 4096, &(Dimension){0});
    Script script = script_create(with_losers, shop);
    Schedule stored;
    tune(shop, &script, 0, &stored);
    assert_true(losers_calls[0] > 0);
    assert_int_equal(losers_calls[1], 0);
    pool_destroy(shop->pool);
}

static void both_loop_orders_survive(void **state) {
    (void)state;
    for (int64_t width = 384; width <= 3072; width *= 2) {
        Workshop *shop = workshop_create_ranged(width, "rows", 2048, &(Dimension){0});
        Samples samples = samples_choose(shop->spaces[0]);
        TimedUkernelList survivors = design_survivors(shop->arena, shop->spaces[0], &samples);
        int downwards = 0;
        list_each (survivor, survivors)
            downwards += survivor->ukernel.decisions[0][DECIDE_SWEEP];
        assert_in_range(downwards, 1, survivors.count - 1);
        pool_destroy(shop->pool);
    }
}

enum { MOST_ROWS = 1024 };

// The same rivals take a tenth less, except at the most rows, where a call takes 50 ms.
static double with_false_hopes(Script *script, int task, const Schedule *schedule) {
    const Workshop *shop = script->context;
    int64_t rows = script->sizes ? script->sizes[0] : shop->plan->graph->typical[0];
    bool is_rival = with_losers(script, task, schedule) > 1.1e-6 * (double)rows;
    return 0.05 * (double)rows / MOST_ROWS * (!is_rival ? 1 : rows < MOST_ROWS ? 0.9 : 1.3);
}

static void an_early_lead_is_tested_at_larger_sizes(void **state) {
    (void)state;
    Workshop *shop = workshop_create_ranged(192, "rows", MOST_ROWS, &(Dimension){0});
    Script script = script_create(with_false_hopes, shop);
    Schedule stored;
    tune(shop, &script, 0, &stored);
    script.sizes = (int64_t[]){MOST_ROWS / 10};
    assert_true(with_false_hopes(&script, 0, &stored) < 0.95 * 0.005);
    script.sizes = (int64_t[]){MOST_ROWS};
    assert_float_equal(with_false_hopes(&script, 0, &stored), 0.05, 1e-6);
    pool_destroy(shop->pool);
}

static Outcome is_wrong(const Trial *trial) {
    return trial->sizes && trial->sizes[0] < FEW_ROWS ? OUTCOME_WRONG : OUTCOME_NONE;
}

static void a_combination_with_one_wrong_ukernel_is_not_kept(void **state) {
    Workshop *shop = *state;
    Script script = script_create(scripted_seconds, shop);
    script.fault = is_wrong;
    Schedule stored, analytic = schedule_default(shop->spaces[0]);
    assert_int_equal(tune(shop, &script, 0, &stored).failures, 1);
    assert_memory_equal(&stored, &analytic, sizeof stored);
}

static void budgets_are_kept(void **state) {
    Workshop *shop = *state;
    Schedule stored;
    Script script = script_create(scripted_seconds, shop);
    assert_in_range(tune(shop, &script, 3, &stored).trials, 1, 3);

    script = script_create(scripted_seconds, shop);
    script.build_seconds = 0;
    script.deadline = 0.01;
    tune(shop, &script, 0, &stored);
    assert_true(script.clock < 0.011);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(measured_rates_are_stored_and_decide, set_up, tear_down),
        cmocka_unit_test(losers_are_not_timed_once_rates_have_settled),
        cmocka_unit_test(both_loop_orders_survive),
        cmocka_unit_test(an_early_lead_is_tested_at_larger_sizes),
        cmocka_unit_test_setup_teardown(a_combination_with_one_wrong_ukernel_is_not_kept, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(budgets_are_kept, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
