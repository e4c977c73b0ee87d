// What `compile` makes of tuning for other threads or ranges.
#include "support/test.h"
#include "support/workshop.h"

#include "backend/backend.h"
#include "schedule/carry.h"
#include "schedule/cost.h"

static Space *space_with(const Workshop *shop, int threads) {
    return space_create(shop->pool, shop->plan->tasks.at[0].task, &shop->target, threads);
}

static const char *text_of(const Workshop *shop, Schedule schedule) {
    Text text = {.arena = shop->arena};
    schedule_print(&text, shop->spaces[0], &schedule);
    return text_string(&text);
}

enum { UNUSUAL_UNROLL = 3 }; // the analytic model tries only powers of two

static Schedule unrolled(Schedule schedule) {
    for (int i = 0; i < schedule.count; i++)
        schedule.ukernels[i].decisions[0][DECIDE_UNROLL] = UNUSUAL_UNROLL;
    return schedule;
}

// Stores a run in which the unrolling won, and was shipped.
static Store *tune(Workshop *shop) {
    Store *store = workshop_open(shop, STORE_WRITE);
    const Task *task = shop->plan->tasks.at[0].task;
    Schedule analytic = schedule_default(shop->spaces[0]);
    Record records[] = {{0, text_of(shop, analytic), "cc", OUTCOME_BASELINE, 1, 1},
                        {0, text_of(shop, unrolled(analytic)), "cc", OUTCOME_WON, 0.8, 0.8}};
    assert_true(store_add_model(store, shop->platform, shop->plan, "m.onnx", &shop->error) &&
                store_add_record(store, shop->platform, task, &records[0], &shop->error) &&
                store_add_record(store, shop->platform, task, &records[1], &shop->error) &&
                store_add_verdict(store, shop->platform, shop->plan, (Verdict){1, 0.8, true},
                                  &shop->error));
    return store;
}

// The stamp must tell an adapted build from an analytic one.
static bool is_adapted(Workshop *shop, Store *store, int threads) {
    Platform platform = {&shop->target, threads};
    Space *space = space_with(shop, threads);
    Schedule schedule, legal;
    bool is_stored;
    int adapted = 0;
    Digest stamp, empty = hash_digest("", 0);
    Words subjects = store_subjects(shop->arena, shop->plan);
    Error *error = &shop->error;
    if (!store_choose(store, platform, shop->plan, &space, &schedule, &is_stored, error) ||
        !store_adapt(store, platform, shop->plan, &space, &is_stored, &schedule, &adapted, error) ||
        !store_stamp(store, platform, &subjects, &stamp, error) ||
        !schedule_parse(space, text_of(shop, schedule), &legal, error))
        test_stop("%s", error->message);
    assert_false(is_stored);
    assert_int_equal(schedule.ukernels[0].decisions[0][DECIDE_UNROLL] == UNUSUAL_UNROLL, adapted);
    assert_true(!adapted || strcmp(stamp.hex, empty.hex) != 0);
    return adapted;
}

static Workshop *ranged(int64_t width, int64_t max) {
    return workshop_create_ranged(width, "rows", max, &(Dimension){0});
}

static void only_a_confirmed_gain_on_this_cpu_carries_over(void **state) {
    (void)state;
    static const char *const CHANGES[][2] = {
        {"UPDATE verdicts SET accepted = 0", "UPDATE verdicts SET accepted = 1"},
        {"UPDATE verdicts SET finding = 'busy'", "UPDATE verdicts SET finding = 'none'"},
        {"UPDATE verdicts SET model = 9", "UPDATE verdicts SET model = 1"},
        {"INSERT INTO uses VALUES (9, 1, 1); "
         "INSERT INTO verdicts (model, platform, made, accepted) VALUES (9, 1, 0, 0)",
         "DELETE FROM uses WHERE model = 9"},
        {"UPDATE records SET relative = 0.99 WHERE id = 2",
         "UPDATE records SET relative = 0.8 WHERE id = 2"},
        {"UPDATE records SET schedule = 'x' || schedule",
         "UPDATE records SET schedule = substr(schedule, 2)"},
        {"UPDATE platforms SET fingerprint = 'x' || fingerprint",
         "UPDATE platforms SET fingerprint = substr(fingerprint, 2)"},
        {"UPDATE platforms SET generator = generator - 1",
         "UPDATE platforms SET generator = generator + 1"},
    };
    Workshop *shop = workshop_create((int64_t[]){192}, 1);
    Store *store = tune(shop);
    for (int threads = 3; threads <= 5; threads++)
        assert_int_equal(is_adapted(shop, store, threads), threads <= 4);
    for (int i = 0; i < COUNT_OF(CHANGES); i++) {
        workshop_sql(shop, CHANGES[i][0]);
        assert_false(is_adapted(shop, store, 1));
        workshop_sql(shop, CHANGES[i][1]);
        assert_true(is_adapted(shop, store, 1));
    }
    assert_true(store_add_verdict(store, (Platform){&shop->target, 1}, shop->plan,
                                  (Verdict){1, 2, false}, &shop->error));
    assert_false(is_adapted(shop, store, 1));
    pool_destroy(shop->pool);
}

static void blocks_that_would_idle_a_thread_are_cut_anew(void **state) {
    (void)state;
    Workshop *shop = workshop_create((int64_t[]){192}, 1);
    Schedule baseline = schedule_default(space_with(shop, 1));
    baseline.ukernels[0].decisions[0][DECIDE_ROWS] = 48;
    baseline.ukernels[0].decisions[0][DECIDE_COLUMNS] = 192;
    baseline.ukernels[0].decisions[0][DECIDE_SPLIT] = 0;
    // So large a gain would pay for the idle thread.
    Precedent precedent = {text_of(shop, unrolled(baseline)), text_of(shop, baseline), 0.1, 1};
    Schedule schedule = schedule_default(shop->spaces[0]);
    assert_true(schedule_carry(shop->spaces[0], &precedent, &schedule));
    assert_int_equal(schedule.ukernels[0].decisions[0][DECIDE_UNROLL], UNUSUAL_UNROLL);
    assert_true(schedule_cost(shop->spaces[0], &schedule).stages[0].balance > 0.9);
    pool_destroy(shop->pool);
}

// Beating a poor baseline says nothing against a good one.
static void a_win_over_a_worse_default_does_not_count(void **state) {
    (void)state;
    Workshop *shop = workshop_create((int64_t[]){192}, 1);
    Schedule schedule = schedule_default(shop->spaces[0]), poor = schedule;
    poor.ukernels[0].decisions[0][DECIDE_HEIGHT] = poor.ukernels[0].decisions[0][DECIDE_WIDTH] = 1;
    Precedent precedent = {text_of(shop, unrolled(poor)), text_of(shop, poor), 0.9, 2};
    assert_false(schedule_carry(shop->spaces[0], &precedent, &schedule));
    pool_destroy(shop->pool);
}

static void ranges_must_overlap_and_the_rest_agree(void **state) {
    (void)state;
    static const struct {
        int64_t width, max;
        bool is_adapted;
    } CASES[] = {{192, 128, true}, {192, 16, true}, {192, 1 << 20, false}, {96, 128, false}};
    Workshop *tuned = ranged(192, 64);
    Store *store = tune(tuned);
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        Workshop *shop = ranged(CASES[i].width, CASES[i].max);
        assert_int_equal(is_adapted(shop, store, 2), CASES[i].is_adapted);
        pool_destroy(shop->pool);
    }
    pool_destroy(tuned->pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_confirmed_gain_on_this_cpu_carries_over),
        cmocka_unit_test(blocks_that_would_idle_a_thread_are_cut_anew),
        cmocka_unit_test(a_win_over_a_worse_default_does_not_count),
        cmocka_unit_test(ranges_must_overlap_and_the_rest_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
