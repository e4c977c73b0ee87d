#include "base/file.h"
#include "store/upkeep.h"
#include "support/test.h"
#include "support/workshop.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int set_up(void **state) {
    *state = workshop_create((int64_t[]){96, 64}, 2);
    return 0;
}

static int tear_down(void **state) {
    pool_destroy(((Workshop *)*state)->pool);
    return 0;
}

static Store *open_for_model(Workshop *shop, Arena *arena) {
    Store *store = store_open(arena, shop->database, STORE_WRITE, &shop->error);
    return store && store_add_model(store, shop->platform, shop->plan, "it's.onnx", &shop->error)
               ? store
               : NULL;
}

static Schedule other_schedule(const Workshop *shop, uint64_t seed) {
    return schedule_sample(shop->spaces[0], &(Random){seed});
}

// Returns the id of a new record of the first task, or 0.
static int64_t add(Workshop *shop, Store *store, Outcome outcome, Schedule schedule,
                   double relative, int64_t reference) {
    Text text = {.arena = shop->arena};
    schedule_print(&text, shop->spaces[0], &schedule);
    Record record = {.schedule = text_string(&text),
                     .compiler = "cc'); DROP TABLE records; --",
                     .outcome = outcome,
                     .seconds = 1e-3 * relative,
                     .relative = relative,
                     .reference = reference,
                     .pairs = (TimedPair[]){{1e-3, 2e-3}, {3e-3, 4e-3}},
                     .pair_count = 2};
    const Task *task = shop->plan->tasks.at[0].task;
    return store_add_record(store, shop->platform, task, &record, &shop->error) ? record.id : 0;
}

static void assert_choice(Workshop *shop, Platform platform, Schedule expected, int stored) {
    Arena *arena = arena_create();
    Store *store = store_open(arena, shop->database, STORE_READ, &shop->error);
    Schedule chosen[2], second = schedule_default(shop->spaces[1]);
    bool is_stored[2] = {true, true};
    if (!store ||
        !store_choose(store, platform, shop->plan, shop->spaces, chosen, is_stored, &shop->error))
        test_stop("%s", shop->error.message);
    assert_memory_equal(&chosen[0], &expected, sizeof expected);
    assert_memory_equal(&chosen[1], &second, sizeof second);
    assert_int_equal(is_stored[0] + is_stored[1], stored);
    arena_destroy(arena);
}

static void only_a_winner_on_this_platform_is_chosen(void **state) {
    Workshop *shop = *state;
    Schedule analytic = schedule_default(shop->spaces[0]), winner = other_schedule(shop, 1);
    assert_memory_not_equal(&winner, &analytic, sizeof winner);
    assert_choice(shop, shop->platform, analytic, 0);
    assert_false(file_exists(shop->database));

    Store *store = open_for_model(shop, shop->arena);
    int64_t baseline = add(shop, store, OUTCOME_BASELINE, analytic, 1, 0);
    add(shop, store, OUTCOME_LOST, other_schedule(shop, 2), 0.5, baseline);
    add(shop, store, OUTCOME_WRONG, other_schedule(shop, 3), 0.1, baseline);
    assert_choice(shop, shop->platform, analytic, 1);
    add(shop, store, OUTCOME_WON, winner, 0.9, baseline);
    assert_choice(shop, shop->platform, winner, 1);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM records WHERE samples = "
                                        "'[[1000000,2000000],[3000000,4000000]]'"),
                     4);

    Target elsewhere = shop->target;
    elsewhere.fingerprint.hex[0] ^= 1;
    assert_choice(shop, (Platform){&elsewhere, 2}, analytic, 0);
    assert_choice(shop, (Platform){&shop->target, 1}, analytic, 0);
    workshop_sql(shop, "UPDATE platforms SET generator = generator - 1");
    assert_choice(shop, shop->platform, analytic, 0);
    workshop_sql(shop, "UPDATE platforms SET generator = generator + 1;"
                       "UPDATE records SET schedule = schedule || '; system(\"x\")'");
    assert_choice(shop, shop->platform, analytic, 0);
}

static void the_latest_verdict_holds(void **state) {
    Workshop *shop = *state;
    Store *store = open_for_model(shop, shop->arena);
    add(shop, store, OUTCOME_WON, other_schedule(shop, 1), 0.9, 0);
    assert_true(
        store_add_verdict(store, shop->platform, shop->plan, (Verdict){1, 2, false}, &shop->error));
    assert_choice(shop, shop->platform, schedule_default(shop->spaces[0]), 1);
    assert_true(
        store_add_verdict(store, shop->platform, shop->plan, (Verdict){2, 1, true}, &shop->error));
    assert_choice(shop, shop->platform, other_schedule(shop, 1), 1);
}

static void a_rival_tuners_faster_best_stays(void **state) {
    Workshop *shop = *state;
    Store *ours = open_for_model(shop, shop->arena), *theirs = open_for_model(shop, shop->arena);
    Schedule analytic = schedule_default(shop->spaces[0]);
    int64_t fast = add(shop, theirs, OUTCOME_WON, other_schedule(shop, 1), 0.7, 0);
    int64_t baseline = add(shop, ours, OUTCOME_BASELINE, analytic, 1, 0);
    add(shop, ours, OUTCOME_WON, other_schedule(shop, 2), 0.8, baseline);
    assert_choice(shop, shop->platform, other_schedule(shop, 1), 1);
    add(shop, ours, OUTCOME_BASELINE, analytic, 1, fast); // withdrawn on purpose
    assert_choice(shop, shop->platform, analytic, 1);
}

static const char *exported(Workshop *shop, Store *store) {
    Text text = {.arena = shop->arena};
    if (!store_export(store, NULL, &text, tree_hold(shop->arena, tree_create()), &shop->error))
        test_stop("%s", shop->error.message);
    return text_string(&text);
}

static void merge(Workshop *shop, Store *store, const char *text) {
    SCRATCH(arena);
    const char *path = path_join(arena, shop->folder, "export");
    assert_true(file_write_text(path, text, &shop->error));
    Store *source = store_open_source(arena, path, &shop->error);
    if (!source || !store_merge(store, source, tree_hold(arena, tree_create()), &shop->error))
        test_stop("%s", shop->error.message);
}

// Here, and elsewhere in either order, also as one file that has kept both sides of a conflict.
static void assert_later_holds(Workshop *shop, Store *store, const char *earlier) {
    const char *later = exported(shop, store), *both[] = {earlier, later};
    assert_string_not_equal(earlier, later);
    Tree *report = tree_hold(shop->arena, tree_create());
    assert_true(store_prune(store, (Pruning){0}, report, &shop->error));
    merge(shop, store, earlier);
    assert_string_equal(exported(shop, store), later);
    for (int way = 0; way < 4; way++) {
        SCRATCH(arena);
        Store *empty =
            store_open(arena, path_join(arena, shop->folder, "none"), STORE_READ, &shop->error);
        const char *first = both[way % 2], *second = both[1 - way % 2];
        merge(shop, empty, way < 2 ? first : arena_format(arena, "%s%s", first, second));
        if (way < 2)
            merge(shop, empty, second);
        assert_string_equal(exported(shop, empty), later);
    }
}

static void an_older_export_undoes_no_playoff(void **state) {
    Workshop *shop = *state;
    Store *store = open_for_model(shop, shop->arena);
    Schedule analytic = schedule_default(shop->spaces[0]);
    int64_t best = add(shop, store, OUTCOME_BASELINE, analytic, 1, 0);
    best = add(shop, store, OUTCOME_WON, other_schedule(shop, 1), 0.81234, best);
    const char *lucky = exported(shop, store);
    best = add(shop, store, OUTCOME_WON, other_schedule(shop, 2), 0.95, best);
    assert_later_holds(shop, store, lucky);
    assert_choice(shop, shop->platform, other_schedule(shop, 2), 1);
    add(shop, store, OUTCOME_BASELINE, analytic, 1, best);
    assert_later_holds(shop, store, lucky);
    assert_choice(shop, shop->platform, analytic, 1);
}

static void an_older_export_undoes_no_verdict(void **state) {
    Workshop *shop = *state;
    Store *store = open_for_model(shop, shop->arena);
    add(shop, store, OUTCOME_WON, other_schedule(shop, 1), 0.9, 0);
    const Verdict verdicts[] = {
        {2, 1, true}, {1, 2, false, .choices = "a"}, {2, 1, true}, {2, 1, true, .choices = "a,b"}};
    for (int i = 0; i < COUNT_OF(verdicts); i++) {
        const char *earlier = exported(shop, store), *choices;
        for (int again = 0; again < 2; again++)
            assert_true(
                store_add_verdict(store, shop->platform, shop->plan, verdicts[i], &shop->error));
        assert_int_equal(workshop_sql(shop, "SELECT max(revision) FROM verdicts"), i);
        assert_later_holds(shop, store, earlier);
        assert_true(
            store_choices(store, shop->platform, shop->plan, shop->arena, &choices, &shop->error));
        assert_string_equal(choices, i == 3 ? "a,b" : "");
    }
}

static void a_busy_machines_verdict_gives_way_in_a_merge(void **state) {
    Workshop *shop = *state;
    Store *store = open_for_model(shop, shop->arena);
    add(shop, store, OUTCOME_WON, other_schedule(shop, 1), 0.9, 0);
    for (int turn = 0; turn < 4; turn++) {
        Verdict busy = {1, 2, turn % 2 == 0, GAIN_BUSY};
        assert_true(store_add_verdict(store, shop->platform, shop->plan, busy, &shop->error));
    }
    const char *often_revised = exported(shop, store);
    workshop_sql(shop, "DELETE FROM verdicts");
    Verdict calm = {2, 1, true, GAIN_FASTER};
    assert_true(store_add_verdict(store, shop->platform, shop->plan, calm, &shop->error));
    assert_later_holds(shop, store, often_revised);
    assert_choice(shop, shop->platform, other_schedule(shop, 1), 1);
}

static void writers_that_race_and_die_lose_nothing(void **state) {
    Workshop *shop = *state;
    enum { WRITERS = 3, RECORDS = 40 };
    pid_t writers[WRITERS];
    for (int writer = 0; writer < WRITERS; writer++) {
        if ((writers[writer] = fork()) != 0)
            continue;
        Store *store = open_for_model(shop, shop->arena);
        for (int i = 0; store && i < RECORDS; i++)
            add(shop, store, OUTCOME_LOST, other_schedule(shop, 1), 1.5, 0);
        raise(SIGKILL);
    }
    for (int writer = 0; writer < WRITERS; writer++) // the temporary folder has a child too
        assert_int_equal(waitpid(writers[writer], NULL, 0), writers[writer]);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM records"), WRITERS * RECORDS);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM tasks"), 2);
    assert_int_equal(workshop_sql(shop, "SELECT journal_mode = 'delete' FROM pragma_journal_mode"),
                     1);
}

static void assert_refused(Workshop *shop, StoreMode mode, const char *reason) {
    size_t before, after;
    const char *old = file_read(shop->arena, shop->database, &before, &shop->error);
    assert_null(store_open(shop->arena, shop->database, mode, &shop->error));
    assert_contains(shop->error.message, shop->database);
    assert_contains(shop->error.message, reason);
    const char *now = file_read(shop->arena, shop->database, &after, &shop->error);
    assert_int_equal(after, before);
    assert_memory_equal(now, old, before);
}

static void make_database(Workshop *shop) {
    Arena *arena = arena_create();
    assert_true(
        add(shop, open_for_model(shop, arena), OUTCOME_WON, other_schedule(shop, 1), 0.9, 0));
    arena_destroy(arena);
}

static void foreign_and_newer_files_are_left_alone(void **state) {
    Workshop *shop = *state;
    for (StoreMode mode = STORE_READ; mode <= STORE_WRITE; mode++) {
        for (int size = 1; size <= 10000; size *= 100) {
            const char *text = arena_format(shop->arena, "%*s", size, "x");
            assert_true(file_write_text(shop->database, text, &shop->error));
            assert_refused(shop, mode, "not a Kintune database");
        }
        folder_remove(shop->database);
        workshop_sql(shop, "CREATE TABLE recipes (name)");
        assert_refused(shop, mode, "is not a Kintune database");
        folder_remove(shop->database);
        make_database(shop);
        workshop_sql(shop, "PRAGMA user_version = 1000");
        assert_refused(shop, mode, "format 1000 from a newer Kintune");
    }
}

static void a_damaged_file_is_left_alone(void **state) {
    Workshop *shop = *state;
    make_database(shop);
    size_t size;
    char *bytes = file_read(shop->arena, shop->database, &size, &shop->error);
    assert_true(file_write(shop->database, bytes, size / 2, &shop->error));
    assert_refused(shop, STORE_READ, "is damaged");
    assert_refused(shop, STORE_WRITE, "is damaged");
    memset(bytes + size / 2, 0x55, 8192);
    assert_true(file_write(shop->database, bytes, size, &shop->error));
    assert_refused(shop, STORE_WRITE, "is damaged");
}

static void a_read_only_file_serves_compile(void **state) {
    Workshop *shop = *state;
    make_database(shop);
    chmod(shop->database, 0444);
    chmod(shop->folder, 0555);
    bool is_root = geteuid() == 0; // who may write anything
    if (is_root && setresuid(65534, 65534, 0) != 0)
        skip();
    assert_refused(shop, STORE_WRITE, "is read-only");
    assert_choice(shop, shop->platform, other_schedule(shop, 1), 1);
    assert_true(!is_root || setresuid(0, 0, 0) == 0);
    chmod(shop->folder, 0700);
}

static void a_file_that_cannot_grow_keeps_its_records(void **state) {
    Workshop *shop = *state;
    make_database(shop);
    Store *store = open_for_model(shop, shop->arena);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){200000, usual.rlim_max});
    int added = 0;
    while (added < 1000 && add(shop, store, OUTCOME_LOST, other_schedule(shop, 2), 2, 0))
        added++;
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_in_range(added, 1, 999);
    assert_contains(shop->error.message, shop->database);
    assert_int_equal(workshop_sql(shop, "SELECT count(*) FROM records"), 1 + added);
}

static void the_default_path_follows_the_environment(void **state) {
    Workshop *shop = *state;
    static const char *const cases[][3] = {{"HOME", "h", "h/.local/share/kintune/schedules.db"},
                                           {"XDG_DATA_HOME", "x", "x/kintune/schedules.db"},
                                           {"KINTUNE_DB", "k/own.db", "k/own.db"}};
    unsetenv("XDG_DATA_HOME");
    unsetenv("KINTUNE_DB");
    for (int i = 0; i < COUNT_OF(cases); i++) {
        setenv(cases[i][0], path_join(shop->arena, shop->folder, cases[i][1]), 1);
        assert_non_null(store_open(shop->arena, NULL, STORE_WRITE, &shop->error));
        assert_true(file_exists(path_join(shop->arena, shop->folder, cases[i][2])));
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_a_winner_on_this_platform_is_chosen),
        TEST(the_latest_verdict_holds),
        TEST(a_rival_tuners_faster_best_stays),
        TEST(an_older_export_undoes_no_playoff),
        TEST(an_older_export_undoes_no_verdict),
        TEST(a_busy_machines_verdict_gives_way_in_a_merge),
        TEST(writers_that_race_and_die_lose_nothing),
        TEST(foreign_and_newer_files_are_left_alone),
        TEST(a_damaged_file_is_left_alone),
        TEST(a_read_only_file_serves_compile),
        TEST(a_file_that_cannot_grow_keeps_its_records),
        TEST(the_default_path_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
