// The text form: the algorithm, then each stage's decisions that are not zero.
//
//     winograd4 | fuse=1 height=1 width=1 | fuse=1 height=6 width=2 depth=64 | rows=28 ...
#include "schedule/adapt.h"
#include "schedule/space.h"

#include <stdlib.h>
#include <string.h>

static const char *const NAMES[DECISION_COUNT] = {
    [DECIDE_FUSE] = "fuse",       [DECIDE_OUTER] = "outer",       [DECIDE_ROWS] = "rows",
    [DECIDE_COLUMNS] = "columns", [DECIDE_SPLIT] = "split",       [DECIDE_HEIGHT] = "height",
    [DECIDE_WIDTH] = "width",     [DECIDE_SWEEP] = "sweep",       [DECIDE_DEPTH] = "depth",
    [DECIDE_UNROLL] = "unroll",   [DECIDE_PREFETCH] = "prefetch",
};

static const char *const ALGORITHMS[] = {[0] = "direct", [2] = "winograd2", [4] = "winograd4"};

void schedule_print(Text *text, const Space *space, const Schedule *schedule) {
    text_add(text, ALGORITHMS[schedule->winograd]);
    for (int stage = 0; stage < space_algorithm(space, schedule->winograd)->nests.count; stage++) {
        text_add(text, " |");
        for (int decision = 0; decision < DECISION_COUNT; decision++)
            if (schedule->stages[stage][decision])
                text_format(text, " %s=%d", NAMES[decision], schedule->stages[stage][decision]);
    }
}

static const char BLANKS[] = " \t\r\n";

static int find_word(const char *const *words, int count, const char *word, size_t size) {
    for (int i = 0; i < count; i++)
        if (words[i] && strlen(words[i]) == size && memcmp(words[i], word, size) == 0)
            return i;
    return -1;
}

static bool parse_decision(const char *word, int size, int32_t *decided, Error *error) {
    size_t name = strcspn(word, "= \t\r\n|");
    int decision = find_word(NAMES, DECISION_COUNT, word, name);
    if (decision < 0 || word[name] != '=')
        return fail(error, "\"%.*s\" is not a decision", size, word);
    size_t digits = strspn(word + name + 1, "0123456789");
    if (digits == 0 || digits > 9 || name + 1 + digits != (size_t)size)
        return fail(error, "\"%.*s\" needs a whole number of at most 9 digits", size, word);
    if (decided[decision])
        return fail(error, "%s is decided twice in one stage", NAMES[decision]);
    decided[decision] = (int32_t)strtol(word + name + 1, NULL, 10);
    return true;
}

static bool check_legal(const Space *space, const Schedule *schedule, Error *error) {
    Schedule legal = *schedule;
    schedule_repair(space, &legal);
    for (int stage = 0; stage < MAX_STAGES; stage++)
        for (int i = 0; i < DECISION_COUNT; i++)
            if (legal.stages[stage][i] != schedule->stages[stage][i])
                return fail(error, "%s=%d is not legal in stage %d of this task; %d would be",
                            NAMES[i], schedule->stages[stage][i], stage + 1,
                            legal.stages[stage][i]);
    return true;
}

// Moves `text` past the algorithm's name.
static bool parse_algorithm(const Space *space, const char **text, Pattern *pattern, Error *error) {
    const char *word = *text + strspn(*text, BLANKS);
    size_t size = strcspn(word, " \t\r\n|");
    int winograd = find_word(ALGORITHMS, COUNT_OF(ALGORITHMS), word, size);
    if (winograd < 0 || (space && !space_algorithm(space, winograd)))
        return fail(error, "\"%.*s\" is not an algorithm for this task", (int)size, word);
    *pattern = (Pattern){.schedule = {.winograd = winograd}};
    *text = word + size;
    return true;
}

// Stops at a decision before the first stage, and at the stage after the `most`th.
static bool parse_stages(const char *text, int most, Pattern *pattern, Error *error) {
    for (size_t size; *(text += strspn(text, BLANKS)); text += size) {
        size = *text == '|' ? 1 : strcspn(text, " \t\r\n|");
        pattern->stages += *text == '|';
        if (pattern->stages == 0 || pattern->stages > most)
            break;
        int32_t *decided = pattern->schedule.stages[pattern->stages - 1];
        if (*text != '|' && !parse_decision(text, (int)size, decided, error))
            return false;
    }
    return true;
}

bool pattern_parse(const char *text, Pattern *pattern, Error *error) {
    if (!parse_algorithm(NULL, &text, pattern, error) ||
        !parse_stages(text, MAX_STAGES, pattern, error))
        return false;
    if (pattern->stages == 0 || pattern->stages > MAX_STAGES)
        return fail(error, "expected 1 to %d stages, each after a \"|\"", MAX_STAGES);
    return true;
}

bool schedule_parse(const Space *space, const char *text, Schedule *schedule, Error *error) {
    Pattern parsed;
    if (!parse_algorithm(space, &text, &parsed, error))
        return false;
    int stages = space_algorithm(space, parsed.schedule.winograd)->nests.count;
    if (!parse_stages(text, stages, &parsed, error))
        return false;
    if (parsed.stages != stages)
        return fail(error, "expected %d stages, each after a \"|\"", stages);
    if (!check_legal(space, &parsed.schedule, error))
        return false;
    *schedule = parsed.schedule;
    return true;
}
