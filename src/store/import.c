// Reading an export. Its lines may come in any order and more than once, as version control and
// `cat` leave them.
#include "store/database.h"
#include "store/export.h"

#include <iconv.h>
#include <math.h>
#include <string.h>

enum { MOST_FAULTS = 10, DIGEST_DIGITS = sizeof(Digest) - 1 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

// Members ----------------------------------------------------------------------------------------

static bool is_text(const Tree *value) {
    return tree_string(value);
}

static bool is_hash(const Tree *value, size_t digits) {
    const char *text = tree_string(value);
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

static bool is_digest(const Tree *value) {
    return is_hash(value, DIGEST_DIGITS);
}

static bool is_count(const Tree *value) {
    return tree_integer(value) >= 1 && tree_integer(value) <= INT32_MAX;
}

static bool is_version(const Tree *value) {
    return tree_number(value) == 0 || is_count(value);
}

static bool is_amount(const Tree *value) {
    return tree_number(value) >= 0;
}

static bool is_ratio(const Tree *value) {
    return isnormal(tree_number(value)) && tree_number(value) > 0;
}

static bool is_switch(const Tree *value) {
    return tree_number(value) == 0 || tree_number(value) == 1;
}

static bool is_outcome(const Tree *value) {
    const char *text = tree_string(value);
    return text && (strcmp(text, "won") == 0 || strcmp(text, "baseline") == 0);
}

static bool is_list(const Tree *value) {
    return tree_count(value) > 0;
}

static bool are_claims(const Tree *value) {
    for (int i = 0; i < tree_count(value); i++)
        if (!is_hash(tree_at(value, i), sizeof(Seal) - 1))
            return false;
    return is_list(value);
}

static const struct Member {
    const char *name;
    bool (*is_valid)(const Tree *value);
    const char *expected;
    bool is_optional;
} MEMBERS[] = {
    {"accepted", is_switch, "true or false"},
    {"busy", is_switch, "true or false", true},
    {"calls", is_count, "a whole number from 1 up"},
    {"choices", is_text, "a string", true},
    {"flops", is_amount, "a number from 0 up"},
    {"generator", is_version, "a whole number"},
    {"least", is_amount, "a number from 0 up"},
    {"model", is_digest, "32 hexadecimal digits"},
    {"most", is_amount, "a number from 0 up"},
    {"outcome", is_outcome, "\"won\" or \"baseline\""},
    {"outline", is_digest, "32 hexadecimal digits"},
    {"platform", is_digest, "32 hexadecimal digits"},
    {"relative", is_ratio, "a number above 0"},
    {"revision", is_version, "a whole number", true},
    {"shapes", is_list, "a list of shapes"},
    {"task", is_digest, "32 hexadecimal digits"},
    {"threads", is_count, "a whole number from 1 up"},
    {"withdraws", are_claims, "a list of hashes of 8 hexadecimal digits"},
    {NULL, is_text, "a string"},
};

static bool check_member(const Tree *line, const char *name, Error *error) {
    const struct Member *member = MEMBERS;
    while (member->name && strcmp(member->name, name) != 0)
        member++;
    if (!tree_get(line, name))
        return member->is_optional || fail(error, "\"%s\" is missing", name);
    return member->is_valid(tree_get(line, name)) ||
           fail(error, "\"%s\" must be %s", name, member->expected);
}

static void bind_member(sqlite3_stmt *query, int number, const Tree *value) {
    SCRATCH_TEXT(json);
    if (is_list(value))
        tree_print(&json, value);
    if (is_list(value) || is_text(value))
        sqlite3_bind_text(query, number, is_text(value) ? tree_string(value) : text_string(&json),
                          -1, SQLITE_TRANSIENT);
    else if (value)
        sqlite3_bind_double(query, number, tree_number(value));
}

// Lines ------------------------------------------------------------------------------------------

// What describes a task, a model or a platform is read before what refers to one.
typedef enum { PASS_DESCRIPTIONS, PASS_REFERENCES } Pass;

#define ON_PLATFORM "fingerprint = :platform AND threads = :threads AND generator = :generator"

// A line is of each kind whose mark it has, and must have the members that the statement names.
static const struct Kind {
    const char *mark;
    Pass pass;
    const char *sql;
} KINDS[] = {
    {"outcome", PASS_REFERENCES,
     "INSERT INTO records (task, platform, compiler, made, schedule, outcome, relative) "
     "SELECT tasks.id, platforms.id, compilers.id, " NOW ", :schedule, :outcome, "
     ":relative FROM tasks, platforms, compilers "
     "WHERE digest = :task AND identity = :compiler AND " ON_PLATFORM},
    {"class", PASS_DESCRIPTIONS,
     "INSERT OR IGNORE INTO tasks (digest, family, class, flops, shapes, definition) "
     "VALUES (:task, :family, :class, :flops, json(:shapes), '')"},
    {"name", PASS_DESCRIPTIONS,
     "INSERT OR IGNORE INTO models (digest, name) VALUES (:model, :name)"},
    {"device", PASS_DESCRIPTIONS,
     "INSERT OR IGNORE INTO platforms (fingerprint, threads, generator, target, device) "
     "VALUES (:platform, :threads, :generator, :target, :device)"},
    {"calls", PASS_REFERENCES,
     "INSERT OR REPLACE INTO uses (model, task, calls) SELECT models.id, tasks.id, :calls "
     "FROM models, tasks WHERE models.digest = :model AND tasks.digest = :task"},
    {"accepted", PASS_REFERENCES,
     "INSERT INTO verdicts (model, platform, made, accepted, revision, choices, finding) "
     "SELECT models.id, platforms.id, " NOW ", :accepted, ifnull(:revision, 0), :choices, "
     "iif(:busy, 'busy', NULL) FROM models, platforms WHERE digest = :model AND " ON_PLATFORM},
    {"withdraws", PASS_REFERENCES,
     "INSERT OR REPLACE INTO withdrawn SELECT tasks.id, platforms.id, claims.value, 0 "
     "FROM tasks, platforms, json_each(:withdraws) claims WHERE digest = :task AND " ON_PLATFORM},
    {"outline", PASS_REFERENCES,
     "INSERT OR REPLACE INTO ranges SELECT id, :outline, :least, :most FROM tasks "
     "WHERE digest = :task"},
};

typedef struct {
    Store *store;
    const char *path;
    const char *bytes;
    size_t size;
    Pass pass;
    bool has_header;
    Text faults;
    int fault_count;
} Reader;

static bool read_header(Reader *reader, const Tree *line, Error *error) {
    if (strcmp(string_in(line, "format"), EXPORT_FORMAT) != 0 ||
        !is_count(tree_get(line, "version")))
        return fail(error, "this is not the header of a Kintune export");
    int version = (int)integer_in(line, "version");
    if (version > EXPORT_VERSION) {
        reader->size = 0; // its other lines may mean anything
        return fail(error, "export format %d is from a newer Kintune, and this one reads up to %d",
                    version, EXPORT_VERSION);
    }
    reader->has_header = true;
    return true;
}

static bool read_schedule(Reader *reader, const Tree *line, Error *error) {
    const char *schedule = string_in(line, "schedule");
    if (!export_check_schedule(schedule, integer_in(line, "generator"), error) ||
        !check_member(line, "check", error))
        return false;
    if (strcmp(export_seal(string_in(line, "task"), schedule).hex, string_in(line, "check")) != 0)
        return fail(error, "the schedule is not the one that was measured on this task, as its "
                           "check shows; --schedule takes one of your own");
    database_run(reader->store, "INSERT OR IGNORE INTO compilers (identity) VALUES (?)", "t",
                 string_in(line, "compiler"));
    return true;
}

static bool read_members(Reader *reader, const struct Kind *kind, const Tree *line, Error *error) {
    Store *store = reader->store;
    sqlite3_stmt *query = database_query(store, kind->sql, "");
    bool is_checking = reader->pass == PASS_DESCRIPTIONS;
    for (int i = 1; is_checking && i <= sqlite3_bind_parameter_count(query); i++)
        if (!check_member(line, sqlite3_bind_parameter_name(query, i) + 1, error))
            return false;
    if (query && is_checking && kind == KINDS && !read_schedule(reader, line, error))
        return false;
    if (!query || reader->pass != kind->pass)
        return true;
    for (int i = 1; i <= sqlite3_bind_parameter_count(query); i++)
        bind_member(query, i, tree_get(line, sqlite3_bind_parameter_name(query, i) + 1));
    database_finish(store, query);
    return is_checking || store->has_failed || sqlite3_changes(store->connection) ||
           fail(error, "it names a task, a model or a platform that no line describes");
}

static bool read_object(Reader *reader, const Tree *line, Error *error) {
    if (tree_get(line, "format"))
        return read_header(reader, line, error);
    bool is_known = false;
    for (const struct Kind *kind = KINDS; kind < KINDS + COUNT_OF(KINDS); kind++) {
        if (!tree_get(line, kind->mark))
            continue;
        if (!read_members(reader, kind, line, error))
            return false;
        is_known = true;
    }
    return is_known || fail(error, "it describes no schedule, task, model or platform");
}

static bool starts_with(const char *line, size_t size, const char *start) {
    return size >= strlen(start) && memcmp(line, start, strlen(start)) == 0;
}

static bool read_line(Reader *reader, const char *line, size_t size, Error *error) {
    size_t skipped = starts_with(line, size, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    skipped += strspn(line + skipped, " \t");
    line += skipped;
    size -= skipped;
    if (!size || *line == '#')
        return true;
    if (starts_with(line, size, "<<<<<<<") || starts_with(line, size, "=======") ||
        starts_with(line, size, ">>>>>>>") || starts_with(line, size, "|||||||"))
        return fail(error, "a conflict marker; delete the markers and keep both sides");
    Tree *object = tree_parse(line, size, error);
    bool is_read = object && read_object(reader, object, error);
    tree_destroy(object);
    return is_read;
}

static void read_lines(Reader *reader, Pass pass) {
    reader->pass = pass;
    const char *bytes = reader->bytes;
    Error fault;
    for (size_t start = 0, number = 1, end; start < reader->size; start = end + 1, number++) {
        for (end = start; end < reader->size && bytes[end] != '\n' && bytes[end] != '\r';)
            end++;
        if (!read_line(reader, bytes + start, end - start, &fault) &&
            reader->fault_count++ < MOST_FAULTS)
            text_format(&reader->faults, "\n  line %zu: %.300s", number, fault.message);
        end += bytes[end] == '\r' && bytes[end + 1] == '\n';
    }
}

// Files ------------------------------------------------------------------------------------------

// Windows PowerShell writes UTF-16 where output is redirected.
static bool decode(Reader *reader, Arena *arena, Error *error) {
    if (!starts_with(reader->bytes, reader->size, "\xff\xfe") &&
        !starts_with(reader->bytes, reader->size, "\xfe\xff"))
        return true;
    size_t left = reader->size, room = 2 * left;
    char *in = (char *)reader->bytes, *start = arena_alloc(arena, room + 1), *out = start;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool is_open = (intptr_t)converter != -1;
    bool is_decoded = is_open && iconv(converter, &in, &left, &out, &room) != (size_t)-1;
    if (is_open)
        iconv_close(converter);
    reader->bytes = start;
    reader->size = (size_t)(out - start);
    return is_decoded || fail(error, "%s cannot be read as UTF-16; save it as UTF-8", reader->path);
}

static bool report_faults(const Reader *reader, Error *error) {
    int count = reader->fault_count;
    if (!count)
        return reader->has_header ||
               fail(error, "%s has lost the header of a Kintune export", reader->path);
    return fail(error, "%s has %d invalid line%s%s:%s", reader->path, count, count > 1 ? "s" : "",
                count > MOST_FAULTS ? ", among them" : "", text_string(&reader->faults));
}

// Lines of several exports may be mixed. A busy machine's verdict gives way to any other, and of
// two that are equally late, a rejection stays.
// clang-format off
static const char CONCLUSIONS[] =
    "INSERT OR IGNORE INTO bests SELECT task, platform, records.id "
    "  FROM records JOIN compilers ON compilers.id = compiler "
    "  ORDER BY " IS_WITHDRAWN("records") ", relative, schedule, identity; "
    "DELETE FROM verdicts WHERE id IN (SELECT id FROM (SELECT id, row_number() OVER ("
    "    PARTITION BY model, platform "
    "    ORDER BY finding IS 'busy', revision DESC, accepted, choices) AS place "
    "  FROM verdicts) WHERE place > 1)";
// clang-format on

static bool read_all(Reader *reader, Error *error) {
    if (!memmem(reader->bytes, reader->size, EXPORT_FORMAT, strlen(EXPORT_FORMAT)))
        return fail(error, "%s is neither a Kintune database nor an export with its header line",
                    reader->path);
    database_begin(reader->store, STORE_WRITE);
    read_lines(reader, PASS_DESCRIPTIONS);
    if (!reader->fault_count)
        read_lines(reader, PASS_REFERENCES);
    database_execute(reader->store, CONCLUSIONS);
    return database_end(reader->store, error) && report_faults(reader, error);
}

bool export_read(Store *store, const char *path, const char *bytes, size_t size, Error *error) {
    SCRATCH(arena);
    Reader reader = {store, path, bytes, size, .faults = {.arena = arena}};
    return decode(&reader, arena, error) && read_all(&reader, error);
}
