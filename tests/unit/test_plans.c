// Choosing between a model's plans, with scripted builds and races.
#include "support/test.h"
#include "support/workshop.h"

#include "backend/backend.h"
#include "search/search.h"
#include "tune/plans.h"

#include <math.h>

enum { BOTH = CHOICE_CHAINS | CHOICE_SINGLES };

typedef struct {
    Workshop *shop;
    Screening screening;
    Contender usual;
    double ratios[BOTH + 1]; // by choices; 0 for a plan that computes something else
    double error, clock;
    int races;
} Fixture;

static double read_clock(Screening *screening) {
    return ((Fixture *)screening->context)->clock;
}

static bool time_as_scripted(Screening *screening, Contender *contender, Error *error) {
    (void)error;
    Fixture *fixture = screening->context;
    double ratio = fixture->ratios[contender->plan->choices];
    if (ratio > 0)
        contender->time = (Estimate){log(ratio), fixture->error, 20};
    fixture->clock += screening->building_seconds + screening->racing_seconds;
    return ++fixture->races;
}

// A square and two dense layers. The usual plan groups the first two.
static int set_up(void **state) {
    Workshop *shop = workshop_create((int64_t[]){8}, 1);
    Fixture *fixture = *state = arena_new(shop->arena, Fixture);
    const Graph *graph = workshop_chain(shop->pool, 48, (int64_t[]){384, 384, 320}, 2, true);
    const Plan *plan = plan_create(graph, &shop->error);
    assert_int_equal(plan->open, BOTH);
    *fixture =
        (Fixture){shop,
                  {shop->arena, graph, .budget = 45, .building_seconds = 1, .racing_seconds = 0.25,
                   .now = read_clock, .time = time_as_scripted, .context = fixture},
                  {plan, spaces_create(plan, &shop->target, 1)},
                  .error = 0.002};
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Fixture *)*state)->shop->pool);
    return 0;
}

static Contenders screen(Fixture *fixture, double chains, double singles, double both) {
    fixture->ratios[CHOICE_CHAINS] = chains;
    fixture->ratios[CHOICE_SINGLES] = singles;
    fixture->ratios[BOTH] = both;
    fixture->clock = fixture->races = 0;
    Contenders plans = {&fixture->usual, &fixture->usual};
    assert_true(plans_screen(&fixture->screening, &plans, &fixture->shop->error));
    assert_true(fixture->clock <= 0.1 * fixture->screening.budget);
    return plans;
}

static void assert_outcome(Contenders plans, PlanChoices leader, int rival) {
    assert_int_equal(plans.leader->plan->choices, leader);
    assert_int_equal(plans.rival ? (int)plans.rival->plan->choices : -1, rival);
}

static void a_plan_that_is_surely_faster_takes_the_lead(void **state) {
    Fixture *fixture = *state;
    assert_outcome(screen(fixture, 1.05, 0.95, 0.5), CHOICE_SINGLES, -1);
    assert_int_equal(fixture->races, 2);
    assert_outcome(screen(fixture, 0.95, 0.96, 0.92), BOTH, -1);
    assert_outcome(screen(fixture, 0.95, 0.96, 0.99), CHOICE_CHAINS, -1);
    fixture->error = 0.03;
    assert_outcome(screen(fixture, 0.95, 0.96, 0.92), 0, -1);
}

static void a_plan_that_computes_something_else_never_wins(void **state) {
    Fixture *fixture = *state;
    fixture->screening.budget = 600;
    assert_outcome(screen(fixture, 0, 0, 0), 0, -1);
    assert_outcome(screen(fixture, 0, 0.9, 0), CHOICE_SINGLES, -1);
}

static void a_short_budget_builds_no_other_plan(void **state) {
    Fixture *fixture = *state;
    fixture->screening.budget = 12;
    assert_outcome(screen(fixture, 0.5, 0.5, 0.5), 0, -1);
    assert_int_equal(fixture->races, 0);
    fixture->screening.budget = 15;
    screen(fixture, 0.5, 0.5, 0.5);
    assert_int_equal(fixture->races, 1);
}

static void earlier_tuning_is_not_given_up_for_an_untuned_race(void **state) {
    Fixture *fixture = *state;
    fixture->screening.is_leader_tuned = true;
    assert_outcome(screen(fixture, 0.9, 1.1, 1), 0, -1);
    assert_int_equal(fixture->races, 0);
    fixture->screening.budget = 90;
    assert_outcome(screen(fixture, 0.9, 1.1, 1), 0, CHOICE_CHAINS);
}

static double a_millisecond(Script *script, int task, const Schedule *schedule) {
    (void)script, (void)task, (void)schedule;
    return 1e-3;
}

static void close_plans_are_tuned_together_as_one_model(void **state) {
    Fixture *fixture = *state;
    Workshop *shop = fixture->shop;
    assert_outcome(screen(fixture, 1.1, 1.002, 1), 0, -1);
    fixture->screening.budget = 90;
    assert_outcome(screen(fixture, 1.1, 1.05, 1), 0, -1);
    Contenders plans = screen(fixture, 1.1, 1.002, 1);
    assert_outcome(plans, 0, CHOICE_SINGLES);

    const Contender *both = plans_unite(shop->arena, &plans);
    assert_int_equal(both->plan->tasks.count, 2 + 2); // they share the last layer
    Platform platform = {&shop->target, 1};
    SearchSetup setup = {both->plan,
                         both->spaces,
                         "chain",
                         {workshop_open(shop, STORE_WRITE), platform, "cc"},
                         DEFAULT_METHOD};
    Script script = script_create(a_millisecond, NULL);
    Search *search = search_open(shop->arena, &setup, &shop->error);
    assert_true(search_start(search, &script.measurer, 0, &shop->error));
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM models"), 1);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM uses JOIN bests USING (task)"), 4);

    Verdict verdict = {2, 1, true, .choices = "singles"};
    const char *stored;
    assert_true(
        store_add_verdict(setup.archive.store, platform, both->plan, verdict, &shop->error));
    assert_true(store_choices(setup.archive.store, platform, fixture->usual.plan, shop->arena,
                              &stored, &shop->error));
    assert_string_equal(stored, "singles");
}

static void every_set_of_choices_has_a_text(void **state) {
    Workshop *shop = ((Fixture *)*state)->shop;
    PlanChoices read;
    for (PlanChoices choices = 0; choices < 1U << CHOICE_COUNT; choices++) {
        assert_true(choices_parse(choices_text(shop->arena, choices), &read, &shop->error));
        assert_int_equal(read, choices);
    }
    const char *const bad[] = {"", "chain", "chains,", ",chains", "usual,chains", "chainsx"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        assert_false(choices_parse(bad[i], &read, &shop->error));
        assert_contains(shop->error.message, "chains,singles");
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_plan_that_is_surely_faster_takes_the_lead),
        TEST(a_plan_that_computes_something_else_never_wins),
        TEST(a_short_budget_builds_no_other_plan),
        TEST(earlier_tuning_is_not_given_up_for_an_untuned_race),
        TEST(close_plans_are_tuned_together_as_one_model),
        TEST(every_set_of_choices_has_a_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
