// Merging. An export is first read into a database of its own, so there is one way to merge.
#include "base/file.h"
#include "store/database.h"
#include "store/export.h"
#include "store/upkeep.h"

static bool check_source(Store *source, Error *error) {
    database_begin(source, STORE_READ);
    database_check(source);
    sqlite3_stmt *query =
        database_query(source,
                       "SELECT record, schedule, generator FROM bests JOIN records "
                       "ON records.id = record JOIN platforms ON platforms.id = bests.platform",
                       "");
    while (database_next(source, query)) {
        const char *schedule = (const char *)sqlite3_column_text(query, 1);
        if (!export_check_schedule(schedule ? schedule : "", sqlite3_column_int64(query, 2), error))
            database_refuse(source, "has an invalid record, number %lld: %s",
                            sqlite3_column_int64(query, 0), error->message);
    }
    return database_end(source, error);
}

static Store *open_temporary(Arena *arena, Error *error) {
    const char *folder = folder_temporary(arena, error);
    return folder ? store_open(arena, path_join(arena, folder, "source.db"), STORE_WRITE, error)
                  : NULL;
}

// Another connection can attach only a file.
static Store *put_in_file(Arena *arena, const Store *copy, Error *error) {
    Store *store = open_temporary(arena, error);
    if (!store)
        return NULL;
    database_copy(store, copy);
    database_begin(store, STORE_READ);
    return database_end(store, error) ? store : NULL;
}

Store *store_open_source(Arena *arena, const char *path, Error *error) {
    if (store_is_database(path)) {
        Store *source = store_open(arena, path, STORE_READ, error);
        if (source && source->is_empty)
            return fail_null(error, "the database %s has no tables", path);
        if (!source || !check_source(source, error))
            return NULL;
        return source->is_copy ? put_in_file(arena, source, error) : source;
    }
    SCRATCH(scratch);
    size_t size;
    const char *bytes = file_read(scratch, path, &size, error);
    Store *source = bytes ? open_temporary(arena, error) : NULL;
    return source && export_read(source, path, bytes, size, error) ? source : NULL;
}

// Makes a table that gives our id for each of the source's.
#define MAP_IDS(table, key)                                                                        \
    "CREATE TEMP TABLE " table "_ids (theirs INTEGER PRIMARY KEY, ours INTEGER); "                 \
    "INSERT INTO " table "_ids SELECT s.id, m.id "                                                 \
    "FROM source." table " s JOIN main." table " m USING (" key "); "

static const char DESCRIPTIONS[] =
    "INSERT INTO main.tasks (digest, family, class, flops, shapes, definition) "
    "  SELECT digest, family, class, flops, shapes, definition FROM source.tasks WHERE true "
    "  ON CONFLICT (digest) DO UPDATE SET definition = excluded.definition "
    "  WHERE definition = '' AND excluded.definition != ''; "
    "INSERT OR IGNORE INTO main.models (digest, name) SELECT digest, name FROM source.models; "
    "INSERT OR IGNORE INTO main.platforms (fingerprint, threads, generator, target, device) "
    "  SELECT fingerprint, threads, generator, target, device FROM source.platforms; "
    "INSERT OR IGNORE INTO main.compilers (identity) SELECT identity FROM source.compilers; "
    // clang-format off
    MAP_IDS("tasks", "digest")
    MAP_IDS("models", "digest")
    MAP_IDS("platforms", "fingerprint, threads, generator")
    MAP_IDS("compilers", "identity")
    "INSERT OR IGNORE INTO main.ranges SELECT ours, outline, least, most "
    "  FROM source.ranges JOIN tasks_ids ON theirs = task; "
    "INSERT OR IGNORE INTO main.uses (model, task, calls) SELECT m.ours, t.ours, calls "
    "  FROM source.uses JOIN models_ids m ON m.theirs = model JOIN tasks_ids t ON t.theirs = task";

// A playoff withdraws only the best, and not the wins that had lost to it before.
static const char WITHDRAWALS[] =
    INFER_WITHDRAWALS " AND b.task IN (SELECT ours FROM tasks_ids); "
    "INSERT OR IGNORE INTO main.withdrawn SELECT t.ours, p.ours, claim, relative "
    "  FROM source.withdrawn w JOIN tasks_ids t ON t.theirs = w.task "
    "  JOIN platforms_ids p ON p.theirs = w.platform";
// clang-format on

// Records that say the same, to the precision of an export, are one. So merging twice adds nothing.
#define RECORD_KEY "task, platform, compiler, schedule, outcome, rounded"

static const char RECORDS[] =
    "CREATE TEMP TABLE known (task, platform, compiler, schedule, outcome, rounded, ours, "
    "  PRIMARY KEY (" RECORD_KEY ")) WITHOUT ROWID; "
    "INSERT OR IGNORE INTO known "
    "  SELECT task, platform, compiler, schedule, outcome, round(ifnull(relative, 0), 4), id "
    "  FROM main.records WHERE task IN (SELECT ours FROM tasks_ids); "
    "CREATE TEMP VIEW incoming AS SELECT id, t.ours + 0 AS task, p.ours + 0 AS platform, "
    "    c.ours + 0 AS compiler, schedule, outcome, round(ifnull(relative, 0), 4) AS rounded, "
    "    made, seconds, relative, reference, samples, note "
    "  FROM source.records r JOIN tasks_ids t ON t.theirs = r.task "
    "  JOIN platforms_ids p ON p.theirs = r.platform "
    "  JOIN compilers_ids c ON c.theirs = r.compiler; "
    "CREATE TEMP TABLE records_ids (theirs INTEGER PRIMARY KEY, ours INTEGER, is_new); "
    "INSERT INTO records_ids SELECT id, ifnull(ours, row_number() OVER (ORDER BY id) + "
    "    ifnull((SELECT seq FROM main.sqlite_sequence WHERE name = 'records'), 0)), ours IS NULL "
    "  FROM incoming LEFT JOIN known USING (" RECORD_KEY "); "
    "INSERT INTO main.records (id, task, platform, compiler, made, schedule, outcome, seconds, "
    "    relative, reference, samples, note) "
    "  SELECT ours, task, platform, compiler, made, schedule, outcome, seconds, relative, "
    "    (SELECT ours FROM records_ids WHERE theirs = reference), samples, note "
    "  FROM records_ids JOIN incoming ON id = theirs WHERE is_new";

// Ties go by the text, so that the order of merging does not matter. A schedule that has computed
// a wrong value here does not come back.
// clang-format off
static const char BESTS[] =
    "CREATE TEMP TABLE gains AS "
    "  SELECT new.task, new.platform, new.id AS record, old.schedule AS former, new.schedule "
    "  FROM source.bests b JOIN records_ids ON theirs = b.record "
    "  JOIN main.records new ON new.id = ours JOIN main.compilers nc ON nc.id = new.compiler "
    "  LEFT JOIN main.bests held ON (held.task, held.platform) = (new.task, new.platform) "
    "  LEFT JOIN main.records old ON old.id = held.record "
    "  LEFT JOIN main.compilers oc ON oc.id = old.compiler "
    "  WHERE new.outcome IN ('won', 'baseline') AND new.relative > 0 "
    "  AND (old.id IS NULL OR ifnull("
    "    (" IS_WITHDRAWN("new") ", round(new.relative, 4), new.schedule, nc.identity) < "
    "    (" IS_WITHDRAWN("old") ", round(old.relative, 4), old.schedule, oc.identity), true)) "
    "  AND NOT EXISTS (SELECT 1 FROM main.records WHERE task = new.task "
    "    AND platform = new.platform AND schedule = new.schedule AND outcome = 'wrong'); "
    "INSERT OR REPLACE INTO main.bests SELECT task, platform, record FROM gains; "
    "CREATE INDEX temp.gains_by_key ON gains (task, platform)";
// clang-format on

#define VERDICT_COLUMNS                                                                            \
    "made, untuned_seconds, tuned_seconds, accepted, revision, choices, finding, low, high, sizes"

// A verdict is about a set of schedules, so it comes along when some of them do. If both sides have
// the same ones, the verdict that has been revised more often is the later. A busy machine's gives
// way to any other.
static const char VERDICTS[] =
    "INSERT INTO main.verdicts (model, platform, " VERDICT_COLUMNS ") "
    "  SELECT m.ours, p.ours, " VERDICT_COLUMNS " "
    "  FROM (SELECT max(id), *, finding IS NOT 'busy' AS is_calm FROM source.verdicts "
    "    GROUP BY model, platform) v "
    "  JOIN models_ids m ON m.theirs = v.model JOIN platforms_ids p ON p.theirs = v.platform "
    "  LEFT JOIN (SELECT max(id), model, platform, revision AS own_revision, "
    "      finding IS NOT 'busy' AS is_calm FROM main.verdicts GROUP BY model, platform) own "
    "    ON own.model = m.ours AND own.platform = p.ours "
    "  WHERE own.model IS NULL "
    "  OR (v.is_calm >= own.is_calm AND EXISTS (SELECT 1 FROM main.uses JOIN gains USING (task) "
    "    WHERE model = m.ours AND platform = p.ours AND former IS NOT schedule)) "
    "  OR ((v.is_calm, v.revision) > (own.is_calm, own_revision) "
    "    AND NOT EXISTS (SELECT 1 FROM source.uses u "
    "      JOIN source.bests b ON b.task = u.task AND b.platform = v.platform "
    "      JOIN source.records judged ON judged.id = b.record "
    "      JOIN tasks_ids t ON t.theirs = u.task "
    "      JOIN main.bests held ON held.task = t.ours AND held.platform = p.ours "
    "      JOIN main.records kept ON kept.id = held.record "
    "      WHERE u.model = v.model AND kept.schedule != judged.schedule))";

static const char COUNTS[] = "SELECT (SELECT count(*) FROM source.bests) AS schedules, "
                             "  (SELECT count(*) FROM gains WHERE former IS NULL) AS added, "
                             "  (SELECT count(*) FROM gains WHERE former != schedule) AS replaced, "
                             "  (SELECT count(*) FROM records_ids WHERE is_new) AS records";

static const char NOTHING_NEW[] =
    "SELECT count(*) AS schedules, 0 AS added, 0 AS replaced, 0 AS records FROM bests";

static const char TIDYING[] =
    "DROP VIEW incoming; DROP TABLE known; DROP TABLE gains; DROP TABLE records_ids; "
    "DROP TABLE tasks_ids; DROP TABLE models_ids; DROP TABLE platforms_ids; "
    "DROP TABLE compilers_ids";

bool store_merge(Store *store, Store *source, Tree *report, Error *error) {
    if (file_is_same(store->path, source->path)) { // reading it would lock out the writing
        database_begin(store, STORE_READ);
        database_put_members(store, report, NOTHING_NEW);
        return database_end(store, error);
    }
    database_attach(store, source);
    database_begin(store, STORE_WRITE);
    database_execute(store, DESCRIPTIONS);
    database_execute(store, WITHDRAWALS);
    database_execute(store, RECORDS);
    database_execute(store, BESTS);
    database_execute(store, VERDICTS);
    database_put_members(store, report, COUNTS);
    database_execute(store, TIDYING);
    bool is_merged = database_end(store, error);
    database_detach(store);
    return is_merged;
}
