#include "api/options.h"

#include "api/result.h"
#include "base/process.h"
#include "package/package.h"
#include "runtime/system.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kintune_options defaults = {
    .target = "native", .name = "model", .tolerance = 1e-3, .method.foresee = DEFAULT_FORESEE};

const kintune_options *options_or_defaults(const kintune_options *options) {
    return options ? options : &defaults;
}

kintune_options *kintune_options_create(void) {
    Arena *arena = arena_create();
    kintune_options *options = arena_copy(arena, &defaults, sizeof defaults);
    options->arena = arena;
    return options;
}

void kintune_options_free(kintune_options *options) {
    if (options)
        arena_destroy(options->arena);
}

kintune_options *options_copy(const kintune_options *options) {
    kintune_options *copy = kintune_options_create();
    Error never;
    list_each (setting, options->settings)
        options_set(copy, setting->name, setting->value, &never);
    kintune_options_listen(copy, options->listener, options->listener_context);
    return copy;
}

// Values -----------------------------------------------------------------------------------------

// Reads the digits at `*text` and moves past them.
static bool read_count(const char **text, int64_t *count) {
    if (!isdigit((unsigned char)**text))
        return false;
    char *end;
    errno = 0;
    *count = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}

static bool is_count(const char *text, int64_t least, int64_t most, int64_t *count) {
    return read_count(&text, count) && !*text && least <= *count && *count <= most;
}

// The decimal mark is a point whatever the program's locale. NaN if there is no number.
static double read_number(const char **text) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    char *end;
    double number = strtod_l(*text, &end, plain);
    freelocale(plain);
    bool is_read = end != *text && isfinite(number);
    *text = end;
    return is_read ? number : NAN;
}

static bool read_size(const char **text, int64_t *size) {
    return read_count(text, size) && *size <= MAX_ELEMENTS;
}

// "128", "1..512" or "1..512@64,128", with `most` typical values at most. A range's size is -1.
static bool read_extent(Arena *arena, const char **text, int most, int64_t *size,
                        const SizeRange **range) {
    if (!read_size(text, size))
        return false;
    if (strncmp(*text, "..", 2) != 0)
        return true;
    *text += 2;
    SizeRange read = {.min = *size};
    if (!read_size(text, &read.max) || read.max < read.min)
        return false;
    while (read.typical_count < most && **text == (read.typical_count ? ',' : '@')) {
        int64_t *typical = &read.typical[read.typical_count++];
        ++*text;
        if (!read_size(text, typical) || *typical < read.min || *typical > read.max)
            return false;
    }
    if (read.min < read.max) {
        *size = -1;
        *range = arena_copy(arena, &read, sizeof read);
    }
    return true;
}

// "1x3x224", "[1, 3, 224]" or "[]". Any size may be a range.
static bool read_sizes(Arena *arena, const char *text, FixedShape *shape) {
    bool is_list = *text == '[';
    text += is_list;
    if (is_list && strcmp(text, "]") == 0)
        return true;
    do {
        text += strspn(text, " ");
        int axis = shape->rank++;
        if (axis == MAX_RANK ||
            !read_extent(arena, &text, 1, &shape->shape[axis], &shape->ranges[axis]))
            return false;
        text += strspn(text, " ");
    } while ((*text == ',' || (*text == 'x' && !is_list)) && text++);
    return strcmp(text, is_list ? "]" : "") == 0;
}

static bool is_duration(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1},   {"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                 {"m", 60}, {"min", 60},  {"h", 3600}};
    double number = read_number(&text);
    for (int i = 0; i < COUNT_OF(units); i++) {
        if (number > 0 && number < 1e9 && strcmp(text, units[i].name) == 0) {
            *seconds = number * units[i].seconds;
            return true;
        }
    }
    return false;
}

// Splits `text` at `mark`, which may be NULL, into two parts that are not empty.
static bool split(Arena *arena, const char *text, const char *mark, NamedValue *pair) {
    if (!mark || mark == text || !mark[1])
        return false;
    *pair = (NamedValue){arena_format(arena, "%.*s", (int)(mark - text), text), mark + 1};
    return true;
}

// Setters ----------------------------------------------------------------------------------------

typedef bool Setter(kintune_options *options, const char *value, Error *error);

static bool set_shape(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    FixedShape shape = {0};
    if (!split(options->arena, value, strrchr(value, ':'), &pair) ||
        !read_sizes(options->arena, pair.value, &shape))
        return fail(error,
                    "expected NAME:1x3x224x224 or NAME:[1,3,224,224], of rank %d and sizes "
                    "of 2^38 at most; "
                    "a size may be a range, as in NAME:1x1..512",
                    MAX_RANK);
    shape.input = pair.name;
    list_push(options->arena, &options->import.shapes, shape);
    return true;
}

static bool set_dimension(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    FixedDimension dimension = {0};
    if (!split(options->arena, value, strrchr(value, '='), &pair) ||
        !read_extent(options->arena, &pair.value, MAX_TYPICAL, &dimension.value,
                     &dimension.range) ||
        *pair.value)
        return fail(
            error,
            "expected NAME=SIZE, as in seq=128, of 2^38 at most; or a range from low to high, as "
            "in "
            "seq=1..512; or a range and up to %d typical values in it, as in seq=1..512@64,128",
            MAX_TYPICAL);
    dimension.name = pair.name;
    list_push(options->arena, &options->import.dimensions, dimension);
    return true;
}

static bool set_size(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    FixedDimension size = {0};
    if (!split(options->arena, value, strrchr(value, '='), &pair) ||
        !read_extent(options->arena, &pair.value, 0, &size.value, &size.range) || *pair.value ||
        size.value < 0)
        return fail(error, "expected NAME=SIZE, as in seq=77");
    size.name = pair.name;
    list_push(options->arena, &options->sizes, size);
    return true;
}

static bool set_constant(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    if (!split(options->arena, value, strchr(value, '='), &pair))
        return fail(error, "expected NAME=FILE");
    list_push(options->arena, &options->constants, pair);
    return true;
}

static bool set_schedule(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    if (!split(options->arena, value, strchr(value, '='), &pair))
        return fail(error, "expected DIGEST=SCHEDULE");
    list_push(options->arena, &options->schedules, pair);
    return true;
}

static bool set_threads(kintune_options *options, const char *value, Error *error) {
    int64_t count;
    if (!is_count(value, 1, KT_MAX_THREADS, &count))
        return fail(error, "expected a number from 1 to %d", KT_MAX_THREADS);
    options->threads = (int)count;
    return true;
}

static bool set_target(kintune_options *options, const char *value, Error *error) {
    if (!target_check_name(value, error))
        return false;
    options->target = value;
    return true;
}

static bool set_compiler(kintune_options *options, const char *value, Error *error) {
    if (!value[strspn(value, " \t")])
        return fail(error, "expected a command such as clang or aarch64-linux-gnu-gcc");
    options->compiler = value;
    return true;
}

static bool set_devices(kintune_options *options, const char *value, Error *error) {
    DeviceChoice choice;
    if (!devices_parse(options->arena, value, &choice, error))
        return false;
    options->devices = choice;
    return true;
}

static bool set_launcher(kintune_options *options, const char *value, Error *error) {
    if (!words_split(options->arena, value).count)
        return fail(error, "expected a command such as 'ssh board'");
    list_push(options->arena, &options->launchers, value);
    return true;
}

static bool set_mpi(kintune_options *options, const char *value, Error *error) {
    if (strcmp(value, "on") != 0 && strcmp(value, "off") != 0)
        return fail(error, "expected on or off");
    options->uses_mpi = strcmp(value, "on") == 0;
    return true;
}

static bool set_name(kintune_options *options, const char *value, Error *error) {
    if (!package_check_name(value, error))
        return false;
    options->name = value;
    return true;
}

static bool set_path(const char **path, const char *value, Error *error) {
    if (!*value)
        return fail(error, "expected a path");
    *path = value;
    return true;
}

static bool set_database(kintune_options *options, const char *value, Error *error) {
    return set_path(&options->database, value, error);
}

// The ending chooses the format, and keeps a slip of the hand from overwriting a model.
static bool set_report(kintune_options *options, const char *value, Error *error) {
    const char *ending = strrchr(value, '.');
    if (!ending || (strcasecmp(ending, ".html") != 0 && strcasecmp(ending, ".htm") != 0 &&
                    strcasecmp(ending, ".json") != 0))
        return fail(error, "expected a file whose name ends in .html, or in .json");
    options->report = value;
    return true;
}

static bool set_data(kintune_options *options, const char *value, Error *error) {
    return set_path(&options->data, value, error);
}

static bool set_inputs(kintune_options *options, const char *value, Error *error) {
    return set_path(&options->inputs, value, error);
}

static bool set_model(kintune_options *options, const char *value, Error *error) {
    return set_path(&options->model, value, error);
}

static bool set_time(kintune_options *options, const char *value, Error *error) {
    return is_duration(value, &options->seconds) ||
           fail(error, "expected a time such as 90s, 5m or 1.5h");
}

// A bare number is refused, since --time would read it as seconds and a reader as milliseconds.
static bool set_latency(kintune_options *options, const char *value, Error *error) {
    const char *unit = value;
    double number = read_number(&unit);
    Latency latency = {.share = strcmp(unit, "%") == 0 ? number / 100 : 0};
    if (!(latency.share > 0) && (!*unit || !is_duration(value, &latency.seconds)))
        return fail(error,
                    "expected a time such as 12ms, or a share of the untuned one, as in 95%%");
    options->latency = latency;
    return true;
}

static bool set_strategy(kintune_options *options, const char *value, Error *error) {
    for (Strategy strategy = 0; strategy < STRATEGY_COUNT; strategy++) {
        if (strcmp(value, strategy_name(strategy)) == 0) {
            options->method.strategy = strategy;
            return true;
        }
    }
    return fail(error, "expected auto, family or ansor");
}

static bool set_families(kintune_options *options, const char *value, Error *error) {
    for (FamilyRule rule = 0; rule < FAMILY_RULE_COUNT; rule++) {
        if (strcmp(value, family_rule_name(rule)) == 0) {
            options->method.rule = rule;
            return true;
        }
    }
    return fail(error, "expected core, sequence or count");
}

static bool set_foresee(kintune_options *options, const char *value, Error *error) {
    double share = read_number(&value);
    if (*value || !(share > 0 && share < 1))
        return fail(error, "expected a number between 0 and 1, such as 0.25");
    options->method.foresee = share;
    return true;
}

static bool set_transfer(kintune_options *options, const char *value, Error *error) {
    static const char *const modes[] = {
        [TRANSFER_AUTO] = "auto", [TRANSFER_ONLY] = "only", [TRANSFER_OFF] = "off"};
    for (int mode = 0; mode < COUNT_OF(modes); mode++) {
        if (strcmp(value, modes[mode]) == 0) {
            options->transfer = mode;
            return true;
        }
    }
    return fail(error, "expected auto, only or off");
}

static bool set_donor(kintune_options *options, const char *value, Error *error) {
    if (!*value)
        return fail(error, "expected all, best or a model's name");
    options->donor = value;
    return true;
}

static bool set_trials(kintune_options *options, const char *value, Error *error) {
    int64_t count;
    if (!is_count(value, 1, INT32_MAX, &count))
        return fail(error, "expected a number from 1 up");
    options->trials = count;
    return true;
}

static bool set_seed(kintune_options *options, const char *value, Error *error) {
    int64_t seed;
    if (!is_count(value, 0, INT64_MAX, &seed))
        return fail(error, "expected a number from 0 up");
    options->seed = (uint64_t)seed;
    return true;
}

static bool set_tolerance(kintune_options *options, const char *value, Error *error) {
    double tolerance = read_number(&value);
    if (*value || !(tolerance >= 0))
        return fail(error, "expected a number such as 1e-4");
    options->tolerance = tolerance;
    return true;
}

static bool set_dump(kintune_options *options, const char *value, Error *error) {
    static const char *const stages[DUMP_COUNT] = {"graph", "tasks", "schedules", "loops",
                                                   "source"};
    for (int i = 0; i < DUMP_COUNT; i++) {
        if (strcmp(value, stages[i]) == 0) {
            options->dumps[i] = true;
            return true;
        }
    }
    return fail(error, "expected graph, tasks, schedules, loops or source");
}

static const struct {
    const char *name;
    Setter *set;
} setters[] = {
    // clang-format off
    {"at", set_size},
    {"cc", set_compiler},
    {"const", set_constant},
    {"data", set_data},
    {"db", set_database},
    {"devices", set_devices},
    {"dim", set_dimension},
    {"donor", set_donor},
    {"dump", set_dump},
    {"families", set_families},
    {"foresee", set_foresee},
    {"inputs", set_inputs},
    {"latency", set_latency},
    {"launcher", set_launcher},
    {"model", set_model},
    {"mpi", set_mpi},
    {"name", set_name},
    {"report", set_report},
    {"schedule", set_schedule},
    {"seed", set_seed},
    {"shape", set_shape},
    {"strategy", set_strategy},
    {"target", set_target},
    {"threads", set_threads},
    {"time", set_time},
    {"tolerance", set_tolerance},
    {"transfer", set_transfer},
    {"trials", set_trials},
    // clang-format on
};

// The options that take no value.
static bool *find_switch(kintune_options *options, const char *name) {
    const struct {
        const char *name;
        bool *value;
    } switches[] = {
        {"dry-run", &options->is_dry_run},
        {"profile", &options->profile},
        {"stale", &options->prunes_stale},
        {"strict", &options->is_strict},
    };
    for (int i = 0; i < COUNT_OF(switches); i++)
        if (strcmp(name, switches[i].name) == 0)
            return switches[i].value;
    return NULL;
}

static bool apply(kintune_options *options, NamedValue setting, Error *error) {
    bool *is_on = find_switch(options, setting.name);
    if (is_on) {
        if (setting.value)
            return fail(error, "--%s takes no value", setting.name);
        *is_on = true;
        return true;
    }
    for (int i = 0; i < COUNT_OF(setters); i++) {
        if (strcmp(setting.name, setters[i].name) != 0)
            continue;
        if (!setting.value)
            return fail(error, "--%s needs a value", setting.name);
        return setters[i].set(options, setting.value, error) ||
               fail(error, "--%s %s: %s", setting.name, setting.value, error->message);
    }
    return fail(error, "there is no option --%s", setting.name);
}

bool options_set(kintune_options *options, const char *name, const char *value, Error *error) {
    Arena *arena = options->arena;
    NamedValue setting = {arena_string(arena, name), value ? arena_string(arena, value) : NULL};
    if (!apply(options, setting, error))
        return false;
    list_push(arena, &options->settings, setting);
    return true;
}

kintune_error *kintune_options_set(kintune_options *options, const char *name, const char *value) {
    Error error;
    return result_of(options_set(options, name, value, &error), &error);
}

// Talking to the caller --------------------------------------------------------------------------

void kintune_options_listen(kintune_options *options, kintune_listener *listener, void *context) {
    options->listener = listener;
    options->listener_context = context;
}

void kintune_options_interrupt(kintune_options *options) {
    atomic_store(&options->is_interrupted, true);
}

bool options_are_interrupted(const kintune_options *options) {
    return atomic_load(&options->is_interrupted);
}

bool options_may_go_on(const kintune_options *options, Error *error) {
    return !options_are_interrupted(options) || fail(error, "interrupted");
}

static void tell(const kintune_options *options, const char *kind, const char *text,
                 double fraction) {
    if (!options->listener)
        return;
    Tree *event = tree_create();
    tree_put_string(event, "kind", kind);
    tree_put_string(event, "text", text);
    if (!isnan(fraction))
        tree_put_number(event, "fraction", fmax(0, fmin(fraction, 1)));
    options->listener(options->listener_context, event);
    tree_destroy(event);
}

void options_note(const kintune_options *options, const char *format, ...) {
    Text text = {.arena = arena_create()};
    va_list arguments;
    va_start(arguments, format);
    text_vformat(&text, format, arguments);
    va_end(arguments);
    tell(options, "note", text_string(&text), NAN);
    arena_destroy(text.arena);
}

void options_progress(const kintune_options *options, double fraction, const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    tell(options, "progress", line, fraction);
}

void options_dump(const kintune_options *options, const char *text) {
    tell(options, "dump", text, NAN);
}
