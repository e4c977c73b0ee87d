// The forms that the values of options take. A `read` moves `*text` past what it has read.
#pragma once

#include "api/options.h"

bool value_is_count(const char *text, int64_t least, int64_t most, int64_t *count);

// The decimal mark is a point whatever the program's locale. NaN if there is no number.
double value_read_number(const char **text);

// "128", "1..512" or "1..512@64,128", with `most` typical values at most. A range's size is -1.
bool value_read_extent(Arena *arena, const char **text, int most, int64_t *size,
                       const SizeRange **range);

// "1x3x224", "[1, 3, 224]" or "[]". Any size may be a range.
bool value_is_shape(Arena *arena, const char *text, FixedShape *shape);

bool value_is_duration(const char *text, double *seconds);

// Splits `text` at `mark`, which may be NULL, into two parts that are not empty.
bool value_split(Arena *arena, const char *text, const char *mark, NamedValue *pair);
