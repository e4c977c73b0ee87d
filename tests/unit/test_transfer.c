// Transfer on a scripted machine, from donors whose records are written by hand.
#include "schedule/space.h"
#include "search/transfer.h"
#include "support/test.h"
#include "support/workshop.h"

#include <math.h>

static const int64_t WIDTHS[] = {384, 192};

static int set_up(void **state) {
    *state = workshop_create(WIDTHS, COUNT_OF(WIDTHS));
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Workshop *)*state)->pool);
    return 0;
}

// The analytic model chooses none of these for a dense layer.
typedef struct {
    Decision decision;
    int32_t value;
} Change;

static const Change GOOD = {DECIDE_UNROLL, 3}, ALSO_GOOD = {DECIDE_HEIGHT, 3};
static const Change BAD = {DECIDE_UNROLL, 7};

static bool has(const Schedule *schedule, Change change) {
    return schedule->ukernels[0].decisions[0][change.decision] == change.value;
}

static double scripted_seconds(Script *script, int task, const Schedule *schedule) {
    (void)script;
    return (task ? 2e-3 : 8e-3) * (has(schedule, GOOD) ? 0.8 : 1) *
           (has(schedule, ALSO_GOOD) ? 0.9 : 1) * (has(schedule, BAD) ? 1.3 : 1);
}

static void add_record(Workshop *shop, Store *store, const Workshop *donor, int task,
                       Schedule schedule, double relative) {
    Text text = {.arena = shop->arena};
    schedule_print(&text, donor->spaces[task], &schedule);
    Record record = {.schedule = text_string(&text),
                     .compiler = "cc",
                     .outcome = relative < 1 ? OUTCOME_WON : OUTCOME_BASELINE,
                     .relative = relative};
    assert_true(store_add_record(store, donor->platform, donor->plan->tasks.at[task].task, &record,
                                 &shop->error));
}

// Stores a model each of whose layers gained a tenth from `change`.
static void add_donor(Workshop *shop, const char *name, const int64_t *widths, int count,
                      Change change) {
    Workshop *donor = workshop_create(widths, count);
    Store *store = workshop_open(shop, STORE_WRITE);
    assert_true(store_add_model(store, donor->platform, donor->plan, name, &shop->error));
    for (int task = 0; task < count; task++) {
        Schedule schedule = schedule_default(donor->spaces[task]);
        assert_false(has(&schedule, change));
        add_record(shop, store, donor, task, schedule, 1);
        schedule.ukernels[0].decisions[0][change.decision] = change.value;
        schedule_repair(donor->spaces[task], &schedule);
        assert_true(has(&schedule, change));
        add_record(shop, store, donor, task, schedule, 0.9);
    }
    pool_destroy(donor->pool);
}

typedef struct {
    Script script;
    Search *search;
    Transfer *transfer;
    TransferSummary summary;
} Run;

static Run *transfer_from(Workshop *shop, const char *donor, int64_t trials) {
    Run *run = arena_new(shop->arena, Run);
    run->script = script_create(scripted_seconds, NULL);
    SearchSetup setup = {.plan = shop->plan,
                         .spaces = shop->spaces,
                         .name = "new.onnx",
                         .archive = {workshop_open(shop, STORE_WRITE), shop->platform, "cc"},
                         .method = DEFAULT_METHOD};
    assert_non_null(run->search = search_open(shop->arena, &setup, &shop->error));
    run->transfer = transfer_open(shop->arena, run->search, donor, &shop->error);
    if (!run->transfer)
        return NULL;
    if (!search_start(run->search, &run->script.measurer, 0, &shop->error) ||
        !transfer_run(run->transfer, INFINITY, trials, &shop->error))
        test_stop("%s", shop->error.message);
    run->summary = transfer_summary(run->transfer);
    return run;
}

static void assert_relative(const Run *run, double expected) {
    for (int task = 0; task < COUNT_OF(WIDTHS); task++)
        assert_float_equal(run->search->studies[task].relative, expected, 1e-6);
}

static void the_gains_of_two_donors_add_up(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "one.onnx", (int64_t[]){320}, 1, GOOD);
    add_donor(shop, "other.onnx", (int64_t[]){256}, 1, ALSO_GOOD);
    Run *run = transfer_from(shop, DONOR_POOL, 1000);
    assert_relative(run, 0.8 * 0.9);
    assert_int_equal(transfer_wins(run->transfer, NULL), 2);
    assert_int_equal(run->summary.hints, 0);
    assert_string_equal(run->summary.donor, DONOR_POOL);
}

static void the_untuned_schedule_competes(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "misleading.onnx", (int64_t[]){320, 160}, 2, BAD);
    Run *run = transfer_from(shop, DONOR_POOL, 1000);
    assert_true(run->summary.trials > 0);
    assert_relative(run, 1);
    assert_int_equal(transfer_wins(run->transfer, NULL), 0);
}

// The new model has one class, so a score is the root of the donor's number of tasks.
static void the_heuristic_ranks_donors(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "large.onnx", (int64_t[]){320, 160, 128, 96}, 4, ALSO_GOOD);
    add_donor(shop, "small.onnx", (int64_t[]){256}, 1, GOOD);
    Run *run = transfer_from(shop, DONOR_FIRST, 1000);
    const Donor *ranking = run->summary.ranking.at;
    assert_int_equal(run->summary.ranking.count, 2);
    assert_string_equal(ranking[0].name, "large");
    assert_float_equal(ranking[0].score, 2, 1e-6);
    assert_float_equal(ranking[1].score, 1, 1e-6);
    assert_string_equal(run->summary.donor, "large");
    assert_relative(run, 0.9);
    assert_int_equal(transfer_wins(run->transfer, &ranking[0]), 2);
    assert_int_equal(transfer_wins(run->transfer, &ranking[1]), 0);
}

static void a_named_donor_is_the_only_one(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "large.onnx", (int64_t[]){320, 160}, 2, ALSO_GOOD);
    add_donor(shop, "small.onnx", (int64_t[]){256}, 1, GOOD);
    assert_null(transfer_from(shop, "medium", 1000));
    assert_contains(shop->error.message, "has no model named medium");
    assert_relative(transfer_from(shop, "models/small.onnx", 1000), 0.8);
}

static void the_family_stands_in_for_the_class(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "cousin.onnx", (int64_t[]){320}, 1, GOOD);
    workshop_sql(shop, "UPDATE tasks SET class = 'pool', family = 'pool'");
    Run *run = transfer_from(shop, DONOR_POOL, 1000);
    assert_null(run->summary.donor);
    assert_int_equal(run->summary.trials, 0);
    workshop_sql(shop, "UPDATE tasks SET class = 'map,matmul', family = 'matmul' WHERE id = 1");
    assert_relative(transfer_from(shop, DONOR_FIRST, 1000), 0.8);
}

static void related_classes_count_for_less(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "related.onnx", (int64_t[]){320, 160}, 2, GOOD);
    workshop_sql(shop, "UPDATE tasks SET class = iif(id = 1, 'matmul+add+max', 'matmul,map')");
    const Donor *donor = transfer_from(shop, DONOR_POOL, 1)->summary.ranking.at;
    assert_float_equal(donor->score, sqrt(0.8 * 0.8 + 0.25 * 0.25), 1e-6);
    assert_int_equal(donor->classes, 0);
}

static void the_nearest_shape_is_tried_first(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "near.onnx", (int64_t[]){352}, 1, GOOD);
    add_donor(shop, "far.onnx", (int64_t[]){32}, 1, BAD);
    Run *run = transfer_from(shop, DONOR_POOL, 1);
    assert_int_equal(run->summary.trials, 1);
    assert_true(has(&run->search->studies[0].best, GOOD));
}

static void other_platforms_give_hints_that_are_measured_again(void **state) {
    (void)state;
    static const char *const DIFFERENCES[] = {"fingerprint = 'other'", "threads = 8",
                                              "generator = generator - 1"};
    for (int i = 0; i < 2 * COUNT_OF(DIFFERENCES); i++) {
        Workshop *shop = workshop_create(WIDTHS, COUNT_OF(WIDTHS));
        add_donor(shop, "new.onnx", WIDTHS, COUNT_OF(WIDTHS), i % 2 ? BAD : GOOD);
        workshop_sql(shop,
                     arena_format(shop->arena, "UPDATE platforms SET %s", DIFFERENCES[i / 2]));
        Run *run = transfer_from(shop, DONOR_POOL, 1000);
        assert_int_equal(search_standing(run->search).stored, 0);
        assert_true(run->summary.hints >= 2);
        assert_relative(run, i % 2 ? 1 : 0.8); // not the 0.9 that is stored
        assert_int_equal(transfer_wins(run->transfer, NULL), 0);
        pool_destroy(shop->pool);
    }
}

static void a_gpu_has_nothing_to_tell_a_cpu(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "same.onnx", (int64_t[]){384, 160}, 2, GOOD);
    workshop_sql(shop, "UPDATE platforms SET fingerprint = 'other', target = 'cuda:sm_80'");
    assert_int_equal(transfer_from(shop, DONOR_POOL, 1000)->summary.trials, 0);
    workshop_sql(shop, "UPDATE platforms SET target = 'armv8-a' WHERE id = 1");
    assert_relative(transfer_from(shop, DONOR_POOL, 1000), 0.8);
}

static void nonsense_in_the_database_is_passed_over(void **state) {
    Workshop *shop = *state;
    add_donor(shop, "odd.onnx", (int64_t[]){320, 160, 128}, 3, GOOD);
    workshop_sql(shop, "UPDATE records SET schedule = 'direct | rows=1); exit(1' WHERE task = 1;"
                       "UPDATE records SET schedule = 'winograd4 | height=999999999 | | rows=7' "
                       "WHERE task = 2; UPDATE tasks SET shapes = '[[-1, \"x\"'");
    assert_relative(transfer_from(shop, DONOR_POOL, 1000), 0.8);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_gains_of_two_donors_add_up),
        TEST(the_untuned_schedule_competes),
        TEST(the_heuristic_ranks_donors),
        TEST(a_named_donor_is_the_only_one),
        TEST(the_family_stands_in_for_the_class),
        TEST(related_classes_count_for_less),
        TEST(the_nearest_shape_is_tried_first),
        cmocka_unit_test(other_platforms_give_hints_that_are_measured_again),
        TEST(a_gpu_has_nothing_to_tell_a_cpu),
        TEST(nonsense_in_the_database_is_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
