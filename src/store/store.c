#include "store/store.h"

#include "base/file.h"
#include "schedule/arithmetic.h"
#include "store/database.h"
#include "store/precedents.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Outcome outcome_named(const char *name) {
    for (Outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        if (strcmp(name, outcome_name(outcome)) == 0)
            return outcome;
    return OUTCOME_NONE;
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

// Models with the same tasks are one model here, whatever their weights, names and choices.
static Digest model_digest(const Plan *plan) {
    plan = plan_usual(plan);
    SCRATCH(arena);
    const char **lines = arena_array(arena, const char *, plan->tasks.count + 1);
    for (int i = 0; i < plan->tasks.count; i++)
        lines[i] = arena_format(arena, "%s %d\n", plan->tasks.at[i].task->digest.hex,
                                plan->tasks.at[i].count);
    qsort(lines, (size_t)plan->tasks.count, sizeof *lines, compare_strings);
    Text text = {.arena = arena};
    for (int i = 0; i < plan->tasks.count; i++)
        text_add(&text, lines[i]);
    return hash_digest(text_string(&text), text.size);
}

static int64_t find_model(Store *store, const char *digest) {
    return database_run(store, "SELECT id FROM models WHERE digest = ?", "t", digest);
}

static int64_t find_task(Store *store, const char *digest) {
    return database_run(store, "SELECT id FROM tasks WHERE digest = ?", "t", digest);
}

int64_t database_find_model(Store *store, const Plan *plan) {
    return find_model(store, model_digest(plan).hex);
}

int64_t database_find_task(Store *store, const Task *task) {
    return find_task(store, task->digest.hex);
}

int64_t database_find_platform(Store *store, Platform platform) {
    return database_run(
        store, "SELECT id FROM platforms WHERE fingerprint = ? AND threads = ? AND generator = ?",
        "tii", platform.target->fingerprint.hex, (int64_t)platform.threads,
        (int64_t)GENERATOR_VERSION);
}

// A dimension that varies is given at its largest.
static void add_shape(Text *text, const Tensor *tensor) {
    text_add(text, text->size ? ",[" : "[[");
    for (int i = 0; i < tensor->shape.count; i++)
        text_format(text, "%s%lld", i ? "," : "", (long long)tensor->shape.at[i]->max);
    text_add(text, "]");
}

const char *store_shapes(Arena *arena, const Task *task) {
    Text shapes = {.arena = arena};
    add_shape(&shapes, task->output);
    list_each (input, task->inputs)
        add_shape(&shapes, *input);
    text_add(&shapes, "]");
    return text_string(&shapes);
}

// A task that came from an export has no definition until now.
static int64_t add_task(Store *store, const Task *task) {
    SCRATCH(arena);
    database_run(store,
                 "INSERT INTO tasks (digest, family, class, flops, shapes, definition) "
                 "VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (digest) DO UPDATE "
                 "SET (family, class, flops, shapes, definition) = (?2, ?3, ?4, ?5, ?6) "
                 "WHERE definition != ?6",
                 "tttrtt", task->digest.hex, task->family, task->kernel_class, task->flops,
                 store_shapes(arena, task), task->text);
    int64_t id = database_find_task(store, task);
    precedents_add_range(store, id, task);
    return id;
}

static int64_t add_platform(Store *store, Platform platform) {
    const Target *target = platform.target;
    database_run(
        store,
        "INSERT OR IGNORE INTO platforms (fingerprint, threads, generator, target, device) "
        "VALUES (?, ?, ?, ?, ?)",
        "tiitt", target->fingerprint.hex, (int64_t)platform.threads, (int64_t)GENERATOR_VERSION,
        target->isa->name, target->cpu);
    return database_find_platform(store, platform);
}

static void add_uses(Store *store, int64_t model, const Plan *plan) {
    list_each (used, plan->tasks)
        database_run(store, "INSERT OR IGNORE INTO uses (model, task, calls) VALUES (?, ?, ?)",
                     "iii", model, add_task(store, used->task), (int64_t)used->count);
}

bool store_add_model(Store *store, Platform platform, const Plan *plan, const char *name,
                     Error *error) {
    Digest digest = model_digest(plan);
    database_begin(store, STORE_WRITE);
    add_platform(store, platform);
    database_run(store, "INSERT OR IGNORE INTO models (digest, name) VALUES (?, ?)", "tt",
                 digest.hex, name);
    int64_t model = database_find_model(store, plan);
    if (plan->usual)
        add_uses(store, model, plan->usual);
    add_uses(store, model, plan);
    return database_end(store, error);
}

const char *database_need_model(Store *store, const char *name) {
    const char *file = name ? path_name(name) : NULL;
    if (name && !database_run(store, "SELECT count(*) FROM " NAMED_MODELS, "t", file))
        database_refuse(store, "has no model named %s; `kintune db list` shows its models", name);
    return file;
}

#define SELECT_RECORDS                                                                             \
    "SELECT records.id, schedule, identity, outcome, seconds, relative, reference "                \
    "FROM records JOIN compilers ON compilers.id = compiler "

static Record read_record(Arena *arena, sqlite3_stmt *row) {
    return (Record){.id = sqlite3_column_int64(row, 0),
                    .schedule = database_text(arena, row, 1),
                    .compiler = database_text(arena, row, 2),
                    .outcome = outcome_named(database_text(arena, row, 3)),
                    .seconds = sqlite3_column_double(row, 4),
                    .relative = sqlite3_column_double(row, 5),
                    .reference = sqlite3_column_int64(row, 6)};
}

static bool may_be_best(const Record *record) {
    return outcome_is_best(record->outcome) && isnormal(record->relative) && record->relative > 0;
}

static Record find_best(Store *store, Arena *arena, int64_t task, int64_t platform) {
    sqlite3_stmt *query = database_query(
        store,
        SELECT_RECORDS
        "WHERE records.id = (SELECT record FROM bests WHERE task = ? AND platform = ?)",
        "ii", task, platform);
    Record best = {0};
    while (database_next(store, query))
        best = read_record(arena, query);
    return may_be_best(&best) ? best : (Record){0};
}

static const char *samples_text(Arena *arena, const Record *record) {
    if (!record->pair_count)
        return NULL;
    Text text = {.arena = arena};
    for (int i = 0; i < record->pair_count; i++)
        text_format(&text, "%s[%lld,%lld]", i ? "," : "[",
                    llround(record->pairs[i].candidate * 1e9),
                    llround(record->pairs[i].reference * 1e9));
    text_add(&text, "]");
    return text_string(&text);
}

static bool replaces(const Record *record, const Record *best) {
    if (!may_be_best(record))
        return false;
    return !best->id || best->id == record->reference ||
           (record->outcome == OUTCOME_WON && record->relative < best->relative);
}

// A claim that is made again stands again.
static void replace_best(Store *store, int64_t task, int64_t platform, const Record *best,
                         const Record *record) {
    // clang-format off
    database_run(store,
                 "INSERT OR IGNORE INTO withdrawn SELECT task, platform, " CLAIM("r") ", relative "
                 "FROM records r WHERE id = ? AND outcome = 'won'",
                 "i", best->id);
    database_run(store,
                 "DELETE FROM withdrawn WHERE task = ? AND platform = ? "
                 "AND claim = (SELECT " CLAIM("r") " FROM records r WHERE id = ?)",
                 "iii", task, platform, record->id);
    // clang-format on
    database_run(store, "INSERT OR REPLACE INTO bests (task, platform, record) VALUES (?, ?, ?)",
                 "iii", task, platform, record->id);
}

bool store_add_record(Store *store, Platform platform, const Task *task, Record *record,
                      Error *error) {
    SCRATCH(arena);
    database_begin(store, STORE_WRITE);
    // Another process may have pruned either since the model was added.
    int64_t task_id = add_task(store, task), platform_id = add_platform(store, platform);
    database_run(store, "INSERT OR IGNORE INTO compilers (identity) VALUES (?)", "t",
                 record->compiler);
    database_run(store,
                 "INSERT INTO records (task, platform, compiler, made, schedule, outcome, seconds, "
                 "relative, reference, samples, note) "
                 "VALUES (?, ?, (SELECT id FROM compilers WHERE identity = ?), " NOW
                 ", ?, ?, ?, ?, ?, ?, "
                 "nullif(?, ''))",
                 "iitttRRItt", task_id, platform_id, record->compiler, record->schedule,
                 outcome_name(record->outcome), record->seconds, record->relative,
                 record->reference, samples_text(arena, record), record->note);
    record->id = sqlite3_last_insert_rowid(store->connection);
    Record best = find_best(store, arena, task_id, platform_id);
    if (replaces(record, &best))
        replace_best(store, task_id, platform_id, &best, record);
    return database_end(store, error);
}

bool store_best(Store *store, Platform platform, const Task *task, Arena *arena, Record *best,
                Error *error) {
    database_begin(store, STORE_READ);
    *best = find_best(store, arena, database_find_task(store, task),
                      database_find_platform(store, platform));
    return database_end(store, error);
}

bool store_history(Store *store, Platform platform, const Task *task, const char *compiler,
                   int limit, Arena *arena, RecordList *records, Error *error) {
    database_begin(store, STORE_READ);
    sqlite3_stmt *query =
        database_query(store,
                       SELECT_RECORDS "WHERE task = ? AND platform = ? AND identity = ? "
                                      "ORDER BY records.id DESC LIMIT ?",
                       "iiti", database_find_task(store, task),
                       database_find_platform(store, platform), compiler, (int64_t)limit);
    *records = (RecordList){0};
    while (database_next(store, query))
        list_push(arena, records, read_record(arena, query));
    return database_end(store, error);
}

#define LATEST_VERDICT " FROM verdicts WHERE model = ?1 AND platform = ?2 ORDER BY id DESC LIMIT 1"

bool store_add_verdict(Store *store, Platform platform, const Plan *plan, Verdict verdict,
                       Error *error) {
    database_begin(store, STORE_WRITE);
    database_run(store,
                 "INSERT INTO verdicts (model, platform, made, untuned_seconds, tuned_seconds, "
                 "accepted, finding, low, high, sizes, choices, revision) "
                 "SELECT ?1, ?2, " NOW ", ?3, ?4, ?5, ?6, ?7, ?8, nullif(?9, ''), nullif(?10, ''), "
                 "ifnull((SELECT revision + (accepted != ?5 OR choices IS NOT nullif(?10, "
                 "''))" LATEST_VERDICT "), 0) WHERE ?1 != 0",
                 "iiRRitRRtt", database_find_model(store, plan), add_platform(store, platform),
                 verdict.untuned_seconds, verdict.tuned_seconds, (int64_t)verdict.is_accepted,
                 gain_finding_name(verdict.finding), verdict.low, verdict.high, verdict.sizes,
                 verdict.choices);
    return database_end(store, error);
}

bool database_has_verdict(Store *store, int64_t model, int64_t platform) {
    return database_run(store, "SELECT id" LATEST_VERDICT, "ii", model, platform);
}

static bool was_rejected(Store *store, int64_t model, int64_t platform) {
    return database_run(store, "SELECT NOT accepted" LATEST_VERDICT, "ii", model, platform);
}

bool store_calm_verdict(Store *store, Platform platform, const Plan *plan, bool *stands,
                        bool *is_accepted, Error *error) {
    database_begin(store, STORE_READ);
    int64_t model = database_find_model(store, plan);
    int64_t platform_id = database_find_platform(store, platform);
    *stands = database_run(store, "SELECT finding IS NOT 'busy'" LATEST_VERDICT, "ii", model,
                           platform_id);
    *is_accepted = !was_rejected(store, model, platform_id);
    return database_end(store, error);
}

// Tuning may never have measured the usual plan's tasks, although their untuned build won.
static bool was_other_plan_rejected(Store *store, int64_t model, int64_t platform) {
    return database_run(store, "SELECT NOT accepted AND choices IS NOT NULL" LATEST_VERDICT, "ii",
                        model, platform);
}

static const char *find_choices(Store *store, Arena *arena, int64_t model, int64_t platform) {
    sqlite3_stmt *query = database_query(store, "SELECT iif(accepted, choices, '')" LATEST_VERDICT,
                                         "ii", model, platform);
    const char *choices = "";
    while (database_next(store, query))
        choices = database_text(arena, query, 0);
    return choices;
}

bool store_choices(Store *store, Platform platform, const Plan *plan, Arena *arena,
                   const char **choices, Error *error) {
    database_begin(store, STORE_READ);
    *choices = find_choices(store, arena, database_find_model(store, plan),
                            database_find_platform(store, platform));
    return database_end(store, error);
}

bool store_find_stand_in(Store *store, Platform platform, const Plan *plan, Digest *fingerprint,
                         Error *error) {
    SCRATCH(arena);
    database_begin(store, STORE_READ);
    sqlite3_stmt *query = database_query(
        store,
        "SELECT fingerprint FROM uses JOIN bests USING (task) "
        "JOIN platforms ON platforms.id = bests.platform "
        "WHERE model = ? AND target = ? AND threads = ? AND generator = ? GROUP BY fingerprint "
        "ORDER BY count(*) DESC, fingerprint = ? DESC, max(record) DESC LIMIT 1",
        "itiit", database_find_model(store, plan), platform.target->isa->name,
        (int64_t)platform.threads, (int64_t)GENERATOR_VERSION, platform.target->fingerprint.hex);
    while (database_next(store, query))
        snprintf(fingerprint->hex, sizeof fingerprint->hex, "%s", database_text(arena, query, 0));
    return database_end(store, error);
}

bool store_choose(Store *store, Platform platform, const Plan *plan, Space *const *spaces,
                  Schedule *schedules, bool *is_stored, Error *error) {
    SCRATCH(arena);
    database_begin(store, STORE_READ);
    int64_t platform_id = database_find_platform(store, platform);
    Target plain = target_without_features(platform.target);
    int64_t plain_id = database_find_platform(store, (Platform){&plain, platform.threads});
    int64_t model = database_find_model(store, plan);
    bool is_rejected = was_rejected(store, model, platform_id);
    bool has_won_untuned = !plan->choices && was_other_plan_rejected(store, model, platform_id);
    for (int i = 0; i < plan->tasks.count; i++) {
        int64_t task = database_find_task(store, plan->tasks.at[i].task);
        Record best = find_best(store, arena, task, platform_id);
        if (!best.id && !space_has_dots(spaces[i])) // its code is the same without the features
            best = find_best(store, arena, task, plain_id);
        bool has_winner = best.outcome == OUTCOME_WON &&
                          schedule_parse(spaces[i], best.schedule, &schedules[i], error);
        is_stored[i] = has_winner || best.outcome == OUTCOME_BASELINE || has_won_untuned;
        if (!has_winner || is_rejected)
            schedules[i] = schedule_default(spaces[i]);
    }
    return database_end(store, error);
}

Words store_subjects(Arena *arena, const Plan *plan) {
    Words subjects = {0};
    list_push(arena, &subjects, arena_string(arena, model_digest(plan).hex));
    list_each (entry, plan->tasks)
        list_push(arena, &subjects, precedents_subject(arena, entry->task));
    return subjects;
}

bool store_stamp(Store *store, Platform platform, const Words *subjects, Digest *stamp,
                 Error *error) {
    SCRATCH_TEXT(text);
    database_begin(store, STORE_READ);
    Target plain = target_without_features(platform.target);
    int64_t platforms[] = {database_find_platform(store, platform),
                           database_find_platform(store, (Platform){&plain, platform.threads})};
    int64_t model = subjects->count ? find_model(store, subjects->at[0]) : 0;
    bool is_judged = database_has_verdict(store, model, platforms[0]);
    text_add(&text, find_choices(store, text.arena, model, platforms[0]));
    for (int i = 1; i < subjects->count; i++) {
        int64_t task = find_task(store, arena_format(text.arena, "%.32s", subjects->at[i]));
        Record best = find_best(store, text.arena, task, platforms[0]);
        bool is_plain = !best.id;
        best = is_plain ? find_best(store, text.arena, task, platforms[1]) : best;
        if (best.outcome == OUTCOME_WON)
            text_format(&text, "%d %d %s\n", i, is_plain, best.schedule);
        if (is_plain && !is_judged)
            precedents_print(store, platform, subjects->at[i], &text);
    }
    if (was_rejected(store, model, platforms[0]))
        text.size = 0;
    *stamp = hash_digest(text_string(&text), text.size);
    return database_end(store, error);
}
