#include "store/precedents.h"

#include "schedule/arithmetic.h"
#include "schedule/carry.h"
#include "store/database.h"

// An extent of 1, or one in front of a run-time axis, may be a dimension that this build has fixed,
// as a session does with a batch that has not varied.
static void add_outline(Text *text, const Tensor *tensor) {
    text_format(text, "\n%s %d %s %d", type_name(tensor->type), tensor->is_constant,
                tensor->packed_as ? type_name(tensor->packed_as) : "", tensor->is_uneven);
    const Indices *shape = &tensor->shape;
    for (int64_t i = shape->count - 1; i >= 0 && index_is_constant(shape->at[i]); i--)
        if (shape->at[i]->max != 1)
            text_format(text, " %lld", (long long)shape->at[i]->max);
}

static Digest outline_of(const Task *task) {
    SCRATCH_TEXT(text);
    text_add(&text, task->kernel_class);
    add_outline(&text, task->output);
    list_each (input, task->inputs)
        add_outline(&text, *input);
    return hash_digest(text_string(&text), text.size);
}

void precedents_add_range(Store *store, int64_t id, const Task *task) {
    if (!task->dimensions.count)
        return;
    int64_t least[MAX_DIMENSIONS] = {0}, most[MAX_DIMENSIONS] = {0};
    list_each (each, task->dimensions) {
        least[(*each)->dimension->slot] = (*each)->min;
        most[(*each)->dimension->slot] = (*each)->max;
    }
    database_run(store, "INSERT OR IGNORE INTO ranges VALUES (?, ?, max(?, 0), max(?, 0))", "itrr",
                 id, outline_of(task).hex, task_elements(task, least), task_elements(task, most));
}

const char *precedents_subject(Arena *arena, const Task *task) {
    return arena_format(arena, "%s%s", task->digest.hex,
                        task->dimensions.count ? outline_of(task).hex : "");
}

// The parameters: ?1 the subject; ?2 and ?3 the fingerprints that will do; ?4 the threads; ?5 the
// generator; ?6 the platform's id. A precedent:
// - is for a task that has no best of its own;
// - has from half to twice the threads, which share caches and memory much as these will;
// - gained 2%, which is more than a win by luck does;
// - has been shipped in a whole model, and no model's latest verdict went against it; a busy
//   machine's counts neither way.
static const char PRECEDENTS[] =
    "WITH own (task) AS (SELECT id FROM tasks WHERE digest = substr(?1, 1, 32)), "
    "akin (task) AS (SELECT task FROM own "
    "  UNION SELECT task FROM ranges WHERE outline = substr(?1, 33)) "
    "SELECT schedule, (SELECT schedule FROM records WHERE task = b.task AND platform = b.platform "
    "    AND outcome = 'baseline' ORDER BY schedule LIMIT 1), "
    "  round(relative, 4), threads, least, most "
    "FROM akin CROSS JOIN bests b ON b.task = akin.task "
    "CROSS JOIN platforms ON platforms.id = b.platform "
    "CROSS JOIN records ON records.id = b.record LEFT JOIN ranges ON ranges.task = b.task "
    "WHERE NOT EXISTS (SELECT 1 FROM bests WHERE task IN own AND platform = ?6) "
    "  AND fingerprint IN (?2, ?3) AND generator = ?5 AND 2 * threads >= ?4 AND threads <= 2 * ?4 "
    "  AND outcome = 'won' AND round(relative, 4) BETWEEN 0.0001 AND 0.98 "
    "  AND (SELECT min((SELECT iif(finding IS 'busy', NULL, accepted) FROM verdicts "
    "      WHERE model = uses.model AND platform = b.platform ORDER BY id DESC LIMIT 1)) "
    "    FROM uses WHERE uses.task = b.task) "
    "ORDER BY abs(threads - ?4), b.task NOT IN own, 3, 1 LIMIT 4";

typedef List(Precedent) PrecedentList;

// The nearest first. Code that `is_plain` is the same without the target's features.
static PrecedentList find_precedents(Store *store, Arena *arena, Platform platform,
                                     const char *subject, bool is_plain) {
    PrecedentList found = {0};
    if (target_is_gpu(platform.target)) // its blocks are not about threads alone
        return found;
    Target other = is_plain ? target_without_features(platform.target) : *platform.target;
    sqlite3_stmt *row =
        database_query(store, PRECEDENTS, "tttiii", subject, platform.target->fingerprint.hex,
                       other.fingerprint.hex, (int64_t)platform.threads, (int64_t)GENERATOR_VERSION,
                       database_find_platform(store, platform));
    while (database_next(store, row))
        list_push(arena, &found,
                  (Precedent){database_text(arena, row, 0), database_text(arena, row, 1),
                              sqlite3_column_double(row, 2), sqlite3_column_int(row, 3),
                              sqlite3_column_double(row, 4), sqlite3_column_double(row, 5)});
    return found;
}

void precedents_print(Store *store, Platform platform, const char *subject, Text *text) {
    SCRATCH(arena);
    for (int is_plain = 0; is_plain < 2; is_plain++) { // a subject does not tell which it is
        PrecedentList found = find_precedents(store, arena, platform, subject, is_plain);
        list_each (each, found)
            text_format(text, "%s %s/%s %g %d %g %g\n", subject, each->winner, each->baseline,
                        each->relative, each->threads, each->least, each->most);
    }
}

// The analytic model takes its time, so it does not hold the file's lock.
bool store_adapt(Store *store, Platform platform, const Plan *plan, Space *const *spaces,
                 const bool *is_settled, Schedule *schedules, int *adapted, Error *error) {
    SCRATCH(arena);
    PrecedentList *found = arena_array(arena, PrecedentList, plan->tasks.count);
    database_begin(store, STORE_READ);
    bool is_judged = database_has_verdict(store, database_find_model(store, plan),
                                          database_find_platform(store, platform));
    for (int i = 0; !is_judged && i < plan->tasks.count; i++)
        if (!is_settled[i])
            found[i] = find_precedents(store, arena, platform,
                                       precedents_subject(arena, plan->tasks.at[i].task),
                                       !space_has_dots(spaces[i]));
    if (!database_end(store, error))
        return false;
    *adapted = 0;
    for (int i = 0; i < plan->tasks.count; i++) {
        bool is_carried = false;
        list_each (precedent, found[i])
            is_carried = is_carried || schedule_carry(spaces[i], precedent, &schedules[i]);
        *adapted += is_carried;
    }
    return true;
}
