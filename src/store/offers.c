#include "store/offers.h"

#include "base/file.h"
#include "store/database.h"

static void is_gpu_in_sql(sqlite3_context *context, int count, sqlite3_value **values) {
    (void)count;
    const char *target = (const char *)sqlite3_value_text(values[0]);
    sqlite3_result_int(context, target && target_names_gpu(target));
}

bool store_ask(Store *store, Platform platform, const Plan *plan, const char *donor, Asker *asker,
               Error *error) {
    sqlite3_create_function(store->connection, "is_gpu", 1, SQLITE_UTF8 | SQLITE_DIRECTONLY, NULL,
                            is_gpu_in_sql, NULL, NULL);
    database_begin(store, STORE_READ);
    database_need_model(store, donor);
    *asker = (Asker){store, platform, database_find_platform(store, platform),
                     database_find_model(store, plan)};
    return database_end(store, error);
}

// The parameters: ?1 the donor; ?2 to ?5 the task's id, class, family and operation count; ?6 the
// asking model; ?7 to ?11 its platform's id, fingerprint, target, threads and generator.
#define NEAREST(column, value)                                                                     \
    "SELECT * FROM (SELECT id FROM tasks WHERE " column " = " value " AND flops >= ?5 "            \
    "  ORDER BY flops LIMIT 48) UNION "                                                            \
    "SELECT * FROM (SELECT id FROM tasks WHERE " column " = " value " AND flops < ?5 "             \
    "  ORDER BY flops DESC LIMIT 48) "

#define DONATED                                                                                    \
    "SELECT DISTINCT id FROM uses CROSS JOIN tasks ON id = task "                                  \
    "WHERE model IN " NAMED_MODELS " AND family = ?4 "                                             \
    "ORDER BY class != ?3, max(flops + 1, ?5 + 1) / min(flops + 1, ?5 + 1), id LIMIT 192"

#define FOREIGNNESS "(fingerprint != ?8) + (target != ?9) + (threads != ?10) + (generator != ?11)"

// A decision means one thing on CPUs and another on GPUs.
#define KINDRED_BESTS "bests CROSS JOIN platforms ON id = platform AND is_gpu(target) = is_gpu(?9)"

// Another task offers its best on this platform, or else on the platform that was added last.
#define OFFERS(others)                                                                             \
    "WITH offered (task, platform) AS ("                                                           \
    "  SELECT id, ifnull((SELECT platform FROM bests WHERE task = near.id AND platform = ?7), "    \
    "    (SELECT platform FROM " KINDRED_BESTS " WHERE task = near.id "                            \
    "    ORDER BY platform DESC LIMIT 1)) "                                                        \
    "  FROM (" others ") near WHERE id != ?2 "                                                     \
    "  AND (EXISTS (SELECT 1 FROM uses WHERE task = near.id AND model != ?6) "                     \
    "    OR NOT EXISTS (SELECT 1 FROM uses WHERE task = near.id)) "                                \
    "  UNION ALL SELECT * FROM (SELECT task, platform FROM " KINDRED_BESTS " WHERE task = ?2 "     \
    "    ORDER BY " FOREIGNNESS ", id DESC LIMIT 8)) "                                             \
    "SELECT schedule, relative, class, shapes, flops, offered.task, offered.platform, "            \
    "  (SELECT model FROM uses WHERE task = offered.task AND model != ?6 "                         \
    "    AND (?1 IS NULL OR +model IN " NAMED_MODELS                                               \
    ") ORDER BY model DESC LIMIT 1), " FOREIGNNESS " "                                             \
    "FROM offered CROSS JOIN bests USING (task, platform) "                                        \
    "CROSS JOIN records ON records.id = record CROSS JOIN tasks ON tasks.id = offered.task "       \
    "CROSS JOIN platforms ON platforms.id = offered.platform "                                     \
    "WHERE outcome IN ('won', 'baseline') AND relative > 0"

bool store_offers(const Asker *asker, const Task *task, const char *donor, Arena *arena,
                  OfferList *offers, Error *error) {
    Store *store = asker->store;
    const Target *target = asker->platform.target;
    database_begin(store, STORE_READ);
    int64_t id = database_find_task(store, task);
    sqlite3_stmt *row = database_query(
        store,
        donor ? OFFERS(DONATED) : OFFERS(NEAREST("class", "?3") "UNION " NEAREST("family", "?4")),
        "tittriittii", donor ? path_name(donor) : NULL, id, task->kernel_class, task->family,
        task->flops, asker->model, asker->platform_id, target->fingerprint.hex, target->isa->name,
        (int64_t)asker->platform.threads, (int64_t)GENERATOR_VERSION);
    *offers = (OfferList){0};
    while (database_next(store, row))
        list_push(arena, offers,
                  (Offer){.schedule = database_text(arena, row, 0),
                          .relative = sqlite3_column_double(row, 1),
                          .kernel_class = database_text(arena, row, 2),
                          .shapes = database_text(arena, row, 3),
                          .flops = sqlite3_column_double(row, 4),
                          .task = sqlite3_column_int64(row, 5),
                          .platform = sqlite3_column_int64(row, 6),
                          .model = sqlite3_column_int64(row, 7),
                          .is_same_task = sqlite3_column_int64(row, 5) == id,
                          .foreignness = sqlite3_column_int(row, 8)});
    return database_end(store, error);
}

// A baseline is among a task's first records.
bool store_offer_baseline(const Asker *asker, const Offer *offer, Arena *arena,
                          const char **schedule, Error *error) {
    Store *store = asker->store;
    database_begin(store, STORE_READ);
    sqlite3_stmt *row = database_query(
        store,
        "SELECT schedule FROM (SELECT schedule, outcome FROM records "
        "WHERE task = ? AND platform = ? ORDER BY id LIMIT 16) WHERE outcome = 'baseline' LIMIT 1",
        "ii", offer->task, offer->platform);
    *schedule = "";
    while (database_next(store, row))
        *schedule = database_text(arena, row, 0);
    return database_end(store, error);
}

bool store_model(const Asker *asker, int64_t id, Arena *arena, StoredModel *model, Error *error) {
    Store *store = asker->store;
    database_begin(store, STORE_READ);
    *model = (StoredModel){"", ""};
    sqlite3_stmt *row =
        database_query(store, "SELECT " MODEL_NAME ", digest FROM models WHERE id = ?", "i", id);
    while (database_next(store, row))
        *model = (StoredModel){database_text(arena, row, 0), database_text(arena, row, 1)};
    row = database_query(store,
                         "SELECT class, family, count(*) FROM uses CROSS JOIN tasks ON id = task "
                         "WHERE model = ? AND EXISTS (SELECT 1 FROM bests WHERE task = tasks.id) "
                         "GROUP BY class, family",
                         "i", id);
    while (database_next(store, row))
        list_push(arena, &model->holdings,
                  (Holding){database_text(arena, row, 0), database_text(arena, row, 1),
                            sqlite3_column_int(row, 2)});
    return database_end(store, error);
}
