#include "api/values.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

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

bool value_is_count(const char *text, int64_t least, int64_t most, int64_t *count) {
    return read_count(&text, count) && !*text && least <= *count && *count <= most;
}

double value_read_number(const char **text) {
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

bool value_read_extent(Arena *arena, const char **text, int most, int64_t *size,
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

bool value_is_shape(Arena *arena, const char *text, FixedShape *shape) {
    bool is_list = *text == '[';
    text += is_list;
    if (is_list && strcmp(text, "]") == 0)
        return true;
    do {
        text += strspn(text, " ");
        int axis = shape->rank++;
        if (axis == MAX_RANK ||
            !value_read_extent(arena, &text, 1, &shape->shape[axis], &shape->ranges[axis]))
            return false;
        text += strspn(text, " ");
    } while ((*text == ',' || (*text == 'x' && !is_list)) && text++);
    return strcmp(text, is_list ? "]" : "") == 0;
}

bool value_is_duration(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1},   {"us", 1e-6}, {"ms", 1e-3}, {"s", 1},
                 {"m", 60}, {"min", 60},  {"h", 3600}};
    double number = value_read_number(&text);
    for (int i = 0; i < COUNT_OF(units); i++) {
        if (number > 0 && number < 1e9 && strcmp(text, units[i].name) == 0) {
            *seconds = number * units[i].seconds;
            return true;
        }
    }
    return false;
}

bool value_split(Arena *arena, const char *text, const char *mark, NamedValue *pair) {
    if (!mark || mark == text || !mark[1])
        return false;
    *pair = (NamedValue){arena_format(arena, "%.*s", (int)(mark - text), text), mark + 1};
    return true;
}
