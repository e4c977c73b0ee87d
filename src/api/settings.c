// Setting each option from its text.
#include "api/result.h"
#include "api/values.h"
#include "base/process.h"
#include "package/package.h"
#include "runtime/system.h"

#include <string.h>

typedef bool Setter(kintune_options *options, const char *value, Error *error);

static bool set_shape(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    FixedShape shape = {0};
    if (!value_split(options->arena, value, strrchr(value, ':'), &pair) ||
        !value_is_shape(options->arena, pair.value, &shape))
        return fail(error,
                    "expected NAME:1x3x224x224 or NAME:[1,3,224,224], of rank %d and sizes "
                    "of 2^38 at most; a size may be a range, as in NAME:1x1..512",
                    MAX_RANK);
    shape.input = pair.name;
    list_push(options->arena, &options->import.shapes, shape);
    return true;
}

static bool set_dimension(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    FixedDimension dimension = {0};
    if (!value_split(options->arena, value, strrchr(value, '='), &pair) ||
        !value_read_extent(options->arena, &pair.value, MAX_TYPICAL, &dimension.value,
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
    if (!value_split(options->arena, value, strrchr(value, '='), &pair) ||
        !value_read_extent(options->arena, &pair.value, 0, &size.value, &size.range) ||
        *pair.value || size.value < 0)
        return fail(error, "expected NAME=SIZE, as in seq=77");
    size.name = pair.name;
    list_push(options->arena, &options->sizes, size);
    return true;
}

static bool set_constant(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    if (!value_split(options->arena, value, strchr(value, '='), &pair))
        return fail(error, "expected NAME=FILE");
    list_push(options->arena, &options->constants, pair);
    return true;
}

static bool set_schedule(kintune_options *options, const char *value, Error *error) {
    NamedValue pair;
    if (!value_split(options->arena, value, strchr(value, '='), &pair))
        return fail(error, "expected DIGEST=SCHEDULE");
    list_push(options->arena, &options->schedules, pair);
    return true;
}

static bool set_threads(kintune_options *options, const char *value, Error *error) {
    int64_t count;
    if (!value_is_count(value, 1, KT_MAX_THREADS, &count))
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
    return value_is_duration(value, &options->seconds) ||
           fail(error, "expected a time such as 90s, 5m or 1.5h");
}

// A bare number is refused, since --time would read it as seconds and a reader as milliseconds.
static bool set_latency(kintune_options *options, const char *value, Error *error) {
    const char *unit = value;
    double number = value_read_number(&unit);
    Latency latency = {.share = strcmp(unit, "%") == 0 ? number / 100 : 0};
    if (!(latency.share > 0) && (!*unit || !value_is_duration(value, &latency.seconds)))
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
    double share = value_read_number(&value);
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
    if (!value_is_count(value, 1, INT32_MAX, &count))
        return fail(error, "expected a number from 1 up");
    options->trials = count;
    return true;
}

static bool set_seed(kintune_options *options, const char *value, Error *error) {
    int64_t seed;
    if (!value_is_count(value, 0, INT64_MAX, &seed))
        return fail(error, "expected a number from 0 up");
    options->seed = (uint64_t)seed;
    return true;
}

static bool set_tolerance(kintune_options *options, const char *value, Error *error) {
    double tolerance = value_read_number(&value);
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
