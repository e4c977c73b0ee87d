// The order of rounds, the budget, and what each strategy may know, on a scripted machine.
#include "backend/backend.h"
#include "search/search.h"
#include "search/turns.h"
#include "support/random_models.h"
#include "support/test.h"
#include "support/workshop.h"

#include <math.h>
#include <string.h>

enum { LAYERS = 4 };

typedef struct {
    int task;
    Schedule schedule;
    Origin origin;
    bool is_foreseen;
} Entry;

typedef struct {
    Workshop *shop;
    const double *milliseconds; // of each task's analytic schedule
    Script script;
    SearchSetup setup;
    double goal;
    List(Entry) log;
    Search *search;
} Run;

// Every schedule takes the same time. A task's potential is then its time over its rounds, provided
// that no other is similar: the layers' operation counts are more than a factor of 2 apart.
static double flat(Script *script, int task, const Schedule *schedule) {
    (void)schedule;
    return 1e-3 * ((const Run *)script->context)->milliseconds[task];
}

// As the analytic model says, except that unrolling more than it would saves a fifth.
static double shaped(Script *script, int task, const Schedule *schedule) {
    const Run *run = script->context;
    const Study *study = &run->search->studies[task];
    Cost cost = schedule_cost(study->space, schedule);
    return flat(script, task, schedule) * cost.cycles /
           schedule_cost(study->space, &study->analytic).cycles *
           (schedule->ukernels[0].decisions[cost.stage_count - 1][DECIDE_UNROLL] > 4 ? 0.8 : 1);
}

static void hear(void *context, const SearchEvent *event) {
    Run *run = context;
    const Trial *trial = event->trial;
    if (!trial->is_baseline && !trial->is_rematch)
        list_push(run->shop->arena, &run->log,
                  (Entry){trial->task, trial->schedule, event->origin, event->is_foreseen});
}

static Run *prepare(const int64_t *widths, const double *milliseconds, int layers,
                    const char *strategy, int64_t trials) {
    Workshop *shop = workshop_create(widths, layers);
    Run *run = arena_new(shop->arena, Run);
    *run = (Run){shop, milliseconds, script_create(flat, run),
                 .setup = {.plan = shop->plan,
                           .spaces = shop->spaces,
                           .name = "layers",
                           .archive = {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                           .method = {strategy_find(strategy), FAMILY_BY_CORE, 0.25},
                           .trials = trials,
                           .listener = hear,
                           .context = run}};
    return run;
}

// A, B and C are one family, and D is alone in another.
static Run *prepare_four(const char *strategy, int64_t trials) {
    static const double milliseconds[] = {8, 3, 1.1, 5};
    Run *run = prepare((int64_t[]){576, 384, 256, 160}, milliseconds, LAYERS, strategy, trials);
    ((Task *)run->shop->plan->tasks.at[3].task)->family = "other";
    return run;
}

static Run *finish(Run *run) {
    Workshop *shop = run->shop;
    if (!(run->search = search_open(shop->arena, &run->setup, &shop->error)) ||
        !search_start(run->search, &run->script.measurer, run->goal, &shop->error) ||
        !search_run(run->search, &shop->error))
        test_stop("%s", shop->error.message);
    return run;
}

static void release(const Run *run) {
    pool_destroy(run->shop->pool);
}

// "A64 b16" is 64 trials of the first task, and then a foresee round of 16 for the second.
static void assert_rounds(const Run *run, const char *expected) {
    Text text = {.arena = run->shop->arena};
    for (const Entry *first = run->log.at, *end = first + run->log.count; first < end;) {
        const Entry *last = first;
        while (last < end && last->task == first->task && last->is_foreseen == first->is_foreseen)
            last++;
        text_format(&text, "%s%c%d", text.size ? " " : "",
                    (first->is_foreseen ? 'a' : 'A') + first->task, (int)(last - first));
        first = last;
    }
    assert_string_equal(text_string(&text), expected);
    assert_int_equal(search_standing(run->search).trials, run->log.count);
    release(run);
}

static int count_of(const Run *run, int task, Origin origin) {
    int count = 0;
    list_each (entry, run->log)
        count += entry->task == task && (origin == ORIGIN_COUNT || entry->origin == origin);
    return count;
}

// Potentials after the first rounds: A 8, D 5, A 4, B 3, A 2.7, D 2.5, A 2.
static void ansor_gives_each_round_to_the_most_potential(void **state) {
    (void)state;
    assert_rounds(finish(prepare_four("ansor", 9 * 64 + 7)),
                  "A64 B64 C64 D64 A64 D64 A64 B64 A64 D7");
}

// B's potential goes 3, 1.5, 1, so that the third foresee round is C's at 1.1. D has no sibling.
static void a_foresee_round_goes_to_the_best_other_member(void **state) {
    (void)state;
    assert_rounds(finish(prepare_four("family", 8 * 64 + 2 * 16 + 5)),
                  "A64 B64 C64 D64 A64 b16 D64 A64 b16 A64 c5");
}

static void a_small_budget_makes_small_rounds(void **state) {
    (void)state;
    assert_rounds(finish(prepare_four("family", 4 * 9 + 3)), "A9 B9 C9 D9 A3");
    assert_rounds(finish(prepare_four("ansor", 3)), "A1 B1 C1");
}

// The tiny task A has the most potential, and nothing to try after its first round. It gets no
// foresee round, causes none, and leaves its share of the budget to the others.
static void an_exhausted_task_retires(void **state) {
    (void)state;
    Run *run = prepare((int64_t[]){1, 384, 256}, (double[]){9, 8, 3}, 3, "family", 289);
    run->setup.method.foresee = 0.5;
    assert_rounds(finish(run), "A1 B64 C64 B64 c32 B64");

    run = finish(prepare((int64_t[]){1}, (double[]){1}, 1, "family", 100));
    assert_int_equal(run->search->ending, END_EXHAUSTED);
    assert_rounds(run, "A1");
}

static bool are_same(const Run *a, const Run *b, int count) {
    for (int i = 0; i < count; i++)
        if (a->log.at[i].task != b->log.at[i].task ||
            memcmp(&a->log.at[i].schedule, &b->log.at[i].schedule, sizeof(Schedule)) != 0)
            return false;
    return true;
}

static Run *run_shaped(const char *strategy, uint64_t seed, int64_t trials) {
    Run *run = prepare_four(strategy, trials);
    run->setup.seed = seed;
    run->script.seconds = shaped;
    run->script.noise = 0.02;
    return finish(run);
}

static void a_seed_repeats_exactly(void **state) {
    (void)state;
    for (int row = 0; row < STRATEGY_COUNT; row++) {
        const char *strategy = STRATEGIES[row]->name;
        Run *runs[] = {run_shaped(strategy, 0, 26), run_shaped(strategy, 0, 26),
                       run_shaped(strategy, 1, 26)};
        assert_true(are_same(runs[0], runs[1], 26));
        assert_true(runs[0]->script.clock == runs[1]->script.clock);
        assert_false(are_same(runs[0], runs[2], 26));
        for (int i = 0; i < COUNT_OF(runs); i++)
            release(runs[i]);
    }
}

// The two are one search until a task of another family finds its model untaught.
static void only_a_family_shares_its_model(void **state) {
    (void)state;
    Run *ansor = run_shaped("ansor", 0, 32), *family = run_shaped("family", 0, 32);
    assert_true(are_same(ansor, family, 24));
    assert_int_equal(count_of(family, 0, ORIGIN_RANDOM), 8);
    assert_in_range(count_of(family, 1, ORIGIN_EVOLVED), 7, 8);
    assert_in_range(count_of(ansor, 3, ORIGIN_EVOLVED), 7, 8);
    assert_int_equal(count_of(family, 3, ORIGIN_RANDOM), 8);
    release(ansor);
    release(family);
}

// What was tuned before is its yardstick and is still shipped, and the search learns none of it.
static void a_cold_search_is_shown_nothing(void **state) {
    (void)state;
    Run *fresh = run_shaped("ansor", 0, 4), *run = run_shaped("auto", 0, 48);
    Standing tuned = search_standing(run->search);
    assert_true(tuned.latency < 0.9 * tuned.untuned && tuned.found == tuned.latency);
    run->log.count = 0;
    run->setup.method.strategy = strategy_find("ansor");
    run->setup.trials = 4;
    Standing cold = search_standing(finish(run)->search);
    assert_true(are_same(fresh, run, 1));
    assert_true(cold.latency < 0.9 * cold.untuned && cold.found > 1.1 * cold.latency);
    release(fresh);
    release(run);
}

static void it_stops_at_a_target_latency(void **state) {
    (void)state;
    for (int is_auto = 0; is_auto < 2; is_auto++) {
        Run *run = prepare_four(is_auto ? "auto" : "family", 0);
        run->script.seconds = shaped;
        run->script.deadline = 60;
        run->goal = is_auto ? 0.9 : 0.95;
        Standing standing = search_standing(finish(run)->search);
        assert_int_equal(run->search->ending, END_GOAL);
        assert_true(standing.trials > 0 && run->script.clock < 0.8 * run->script.deadline);
        assert_true(standing.found <= run->goal * standing.untuned);
        release(run);
    }
}

static void auto_learns_from_siblings_and_stops_by_itself(void **state) {
    (void)state;
    Run *run = run_shaped("auto", 0, 10000);
    assert_int_equal(run->search->ending, END_EXHAUSTED);
    assert_in_range(run->log.count, 4 * 40, 1000);
    Standing standing = search_standing(run->search);
    assert_true(standing.latency < 0.9 * standing.untuned);
    assert_true(count_of(run, 1, ORIGIN_SIBLING) + count_of(run, 2, ORIGIN_SIBLING) > 0);
    assert_int_equal(count_of(run, 3, ORIGIN_SIBLING), 0);
    release(run);
}

// A machine whose cores are far apart: a schedule of several phases takes twice as long.
static double far_apart(Script *script, int task, const Schedule *schedule) {
    const Space *space = ((const Run *)script->context)->search->studies[task].space;
    Cost cost = schedule_cost(space, schedule);
    return 1e-9 * cost.cycles * (cost.phases > 1 ? 2 : 1);
}

static bool has_close_runner_up_of_one_phase(const Space *space) {
    Schedule analytic = schedule_default(space);
    Cost usual = schedule_cost(space, &analytic);
    RunnersUp others = schedule_runners_up(space);
    list_each (ukernel, others) {
        Cost cost = ukernel_cost(space, ukernel);
        if (usual.phases > 1 && cost.phases == 1 && cost.cycles < 1.15 * usual.cycles)
            return true;
    }
    return false;
}

static void auto_tries_the_runner_up_with_the_fewest_phases_first(void **state) {
    (void)state;
    Run *run = prepare((int64_t[]){64}, NULL, 1, "auto", 4);
    Workshop *shop = run->shop;
    Random random = {1};
    for (int attempt = 0; !attempt || !has_close_runner_up_of_one_phase(shop->spaces[0]);) {
        assert_true(++attempt < 200);
        run->setup.plan =
            plan_create(random_model(shop->pool, MODEL_THREE_BY_THREE, &random), &shop->error);
        shop->spaces[0] =
            space_create(shop->pool, run->setup.plan->tasks.at[0].task, &shop->target, 2);
    }
    assert_int_equal(run->setup.plan->tasks.count, 1);
    run->script.seconds = far_apart;
    const Study *study = finish(run)->search->studies;
    assert_int_equal(run->log.at[0].origin, ORIGIN_RUNNER_UP);
    assert_int_equal(schedule_cost(study->space, &run->log.at[0].schedule).phases, 1);
    assert_true(study->relative < 1.15 / 2);
    assert_true(count_of(run, 0, ORIGIN_RUNNER_UP) < run->log.count);
    release(run);
}

// The expected values are worked out from the formula in docs/search.md.
static void the_gradient_is_ansors(void **state) {
    (void)state;
    Task conv = {.kernel_class = "conv", .flops = 100},
         pool = {.kernel_class = "pool", .flops = 100};
    Study studies[] = {
        {.task = &conv, .calls = 2, .seconds = 10, .rounds = 5, .past = {0.5, 0.6, 0.7, 0.8}},
        {.task = &conv, .calls = 1, .seconds = 50, .rounds = 6, .past = {1, 1, 1, 1}},
        {.task = &pool, .calls = 1, .seconds = 50, .rounds = 2, .past = {0.9, 1}},
    };
    for (Study *study = studies; study < studies + 3; study++)
        study->relative = study->leader.relative = study->past[0];
    assert_float_equal(gradient_of(studies, 3, 0), 2 * (0.2 * -2 + 0.8 * -2), 1e-6);
    assert_float_equal(gradient_of(studies, 3, 1), 0.8 * (20 - 50), 1e-6);
    assert_float_equal(gradient_of(studies, 3, 2), 0.8 * -25, 1e-6);
    studies[1].rounds = 10; // it has had its chance to catch up
    assert_float_equal(gradient_of(studies, 3, 1), 0.8 * -5, 1e-6);
}

// The example of docs/extending.md.
static int round_size(const Search *search) {
    (void)search;
    return 8;
}

static bool fill_round(Round *round, Error *error) {
    (void)error;
    for (int attempt = 0; attempt < 100; attempt++) {
        Schedule schedule =
            schedule_mutate(round->study->space, &round->study->best, round->random);
        round_add(round, &schedule, ORIGIN_EVOLVED, 0);
    }
    return true;
}

static const Strategy STRATEGY_CLIMB = {
    .name = "climb", .starts_warm = true, .round_size = round_size, .fill_round = fill_round};

static void a_strategy_needs_only_its_rounds(void **state) {
    (void)state;
    Run *run = prepare_four("auto", 200);
    run->setup.method.strategy = &STRATEGY_CLIMB;
    run->script.seconds = shaped;
    Standing standing = search_standing(finish(run)->search);
    assert_int_equal(standing.trials, 200);
    assert_true(standing.latency < 0.9 * standing.untuned);
    release(run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_strategy_needs_only_its_rounds),
        cmocka_unit_test(ansor_gives_each_round_to_the_most_potential),
        cmocka_unit_test(a_foresee_round_goes_to_the_best_other_member),
        cmocka_unit_test(a_small_budget_makes_small_rounds),
        cmocka_unit_test(an_exhausted_task_retires),
        cmocka_unit_test(a_seed_repeats_exactly),
        cmocka_unit_test(only_a_family_shares_its_model),
        cmocka_unit_test(a_cold_search_is_shown_nothing),
        cmocka_unit_test(it_stops_at_a_target_latency),
        cmocka_unit_test(auto_learns_from_siblings_and_stops_by_itself),
        cmocka_unit_test(auto_tries_the_runner_up_with_the_fewest_phases_first),
        cmocka_unit_test(the_gradient_is_ansors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
