#include "store/export.h"

#include "schedule/adapt.h"
#include "store/database.h"
#include "store/upkeep.h"

#include <string.h>

Seal export_seal(const char *task, const char *schedule) {
    SCRATCH(arena);
    const char *both = arena_format(arena, "%s=%s", task, schedule);
    Seal seal = {0};
    memcpy(seal.hex, hash_digest(both, strlen(both)).hex, sizeof seal.hex - 1);
    return seal;
}

bool export_check_schedule(const char *schedule, int64_t generator, Error *error) {
    for (const char *c = schedule; *c; c++)
        if (*c < ' ' || *c > '~')
            return fail(error, "the schedule is not one line of ASCII");
    Pattern pattern;
    if (generator != GENERATOR_VERSION || pattern_parse(schedule, &pattern, error))
        return true;
    return fail(error, "the schedule is not valid: %s", error->message);
}

static void seal_in_sql(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *task = (const char *)sqlite3_value_text(values[0]);
    const char *schedule = (const char *)sqlite3_value_text(values[1]);
    Seal seal = export_seal(task ? task : "", schedule ? schedule : "");
    sqlite3_result_text(context, seal.hex, -1, SQLITE_TRANSIENT);
}

void export_define_seal(Store *store) {
    sqlite3_create_function(store->connection, "seal", 2, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                            seal_in_sql, NULL, NULL);
}

// An object with further members, of which those that are null are left out.
#define WITH_OPTIONAL(members, optional)                                                           \
    "json_patch(json_object(" members "), json_object(" optional "))"

// Only those that would beat the best matter.
#define WITHDRAWN_CLAIMS                                                                           \
    "json(nullif((SELECT json_group_array(claim) FROM (SELECT claim FROM withdrawn w "             \
    "  WHERE is_best AND w.task = records.task AND w.platform = records.platform "                 \
    "  AND w.relative < records.relative + 0.0001 ORDER BY claim)), '[]'))"

#define PLATFORM "'platform', fingerprint, 'threads', threads, 'generator', generator"

// Clocks and dates stay out, so that the text changes only when a schedule does. A winner comes
// with the baseline that it beat, since transfer learns from the difference.
// clang-format off
static const char LINES[] =
    "WITH chosen AS (SELECT * FROM models WHERE id IN " NAMED_MODELS "), "
    "wanted AS (SELECT * FROM tasks "
    "  WHERE ?1 IS NULL OR id IN (SELECT task FROM uses WHERE model IN (SELECT id FROM chosen))), "
    "best AS (SELECT records.* FROM bests JOIN records ON records.id = record "
    "  WHERE bests.task IN (SELECT id FROM wanted) "
    "  AND outcome IN ('won', 'baseline') AND relative > 0), "
    "listed AS (SELECT id, 1 AS is_best FROM best UNION ALL "
    "  SELECT (SELECT records.id FROM records JOIN compilers ON compilers.id = compiler "
    "    WHERE task = best.task AND platform = best.platform AND outcome = 'baseline' "
    "    AND relative > 0 ORDER BY schedule, identity LIMIT 1), 0 "
    "  FROM best WHERE outcome = 'won'), "
    "latest AS (SELECT max(id), model, platform, accepted, revision, choices, finding "
    "  FROM verdicts WHERE model IN (SELECT id FROM chosen) GROUP BY model, platform) "

    "SELECT json_object('model', digest, 'name', name), 0 FROM chosen "
    "UNION ALL SELECT json_object('model', chosen.digest, 'task', tasks.digest, 'calls', calls), 0 "
    "  FROM chosen JOIN uses ON model = chosen.id JOIN tasks ON tasks.id = task "
    "UNION ALL SELECT " WITH_OPTIONAL(
         "'model', digest, " PLATFORM ", 'accepted', json(iif(accepted, 'true', 'false'))",
         "'revision', nullif(revision, 0), 'choices', choices, "
         "'busy', json(iif(finding IS 'busy', 'true', NULL))") ", 0 "
    "  FROM latest JOIN models ON models.id = model JOIN platforms ON platforms.id = platform "
    "UNION ALL SELECT json_object(" PLATFORM ", 'target', target, 'device', device), 0 "
    "  FROM platforms WHERE id IN (SELECT platform FROM best UNION SELECT platform FROM latest) "
    "UNION ALL SELECT " WITH_OPTIONAL(
         "'task', digest, 'class', class, 'family', family, 'flops', CAST(flops AS INTEGER), "
         "'shapes', json(shapes)",
         "'outline', outline, 'least', CAST(least AS INTEGER), 'most', CAST(most AS INTEGER)") ", 0 "
    "  FROM wanted LEFT JOIN ranges ON task = id "
    "UNION ALL SELECT " WITH_OPTIONAL(
         "'task', digest, " PLATFORM ", 'compiler', identity, 'outcome', outcome, "
         "'relative', " EXPORTED_RELATIVE("records") ", 'schedule', schedule, "
         "'check', seal(digest, schedule)",
         "'withdraws', " WITHDRAWN_CLAIMS) ", is_best "
    "  FROM listed JOIN records USING (id) JOIN tasks ON tasks.id = task "
    "  JOIN platforms ON platforms.id = platform JOIN compilers ON compilers.id = compiler "
    "ORDER BY 1";
// clang-format on

bool store_export(Store *store, const char *model, Text *text, Tree *report, Error *error) {
    text_format(text, "{\"format\":\"" EXPORT_FORMAT "\",\"version\":%d}\n", EXPORT_VERSION);
    database_begin(store, STORE_READ);
    sqlite3_stmt *query = database_query(store, LINES, "t", database_need_model(store, model));
    int64_t schedules = 0;
    while (database_next(store, query)) {
        text_format(text, "%s\n", (const char *)sqlite3_column_text(query, 0));
        schedules += sqlite3_column_int64(query, 1);
    }
    tree_put_integer(report, "schedules", schedules);
    return database_end(store, error);
}
