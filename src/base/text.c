#include "base/text.h"

#include <stdio.h>
#include <string.h>

static char *reserve(Text *text, size_t extra) {
    if (text->size + extra >= text->capacity) {
        text->capacity = 2 * (text->size + extra) + 64;
        char *grown = arena_alloc(text->arena, text->capacity);
        text->bytes = text->size ? memcpy(grown, text->bytes, text->size) : grown;
    }
    return text->bytes + text->size;
}

void text_add_bytes(Text *text, const void *bytes, size_t size) {
    char *end = reserve(text, size);
    if (size)
        memcpy(end, bytes, size);
    end[size] = '\0';
    text->size += size;
}

void text_add(Text *text, const char *string) {
    text_add_bytes(text, string, strlen(string));
}

void text_vformat(Text *text, const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    vsnprintf(reserve(text, size), size + 1, format, arguments);
    text->size += size;
}

void text_format(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, format, arguments);
    va_end(arguments);
}

void text_add_quoted(Text *text, const char *string) {
    text_add(text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        // `?` could start a trigraph.
        if (*c < ' ' || *c > '~' || strchr("\"\\?", *c))
            text_format(text, "\\%03o", *c);
        else
            text_add_bytes(text, c, 1);
    }
    text_add(text, "\"");
}

void text_add_number(Text *text, double value, int digits) {
    char number[48];
    snprintf(number, sizeof number, "%.*g", digits, value);
    size_t whole = strspn(number, "-+0123456789e");
    text_add_bytes(text, number, whole);
    if (number[whole])
        text_format(text, ".%s", number + whole + strcspn(number + whole, "0123456789"));
}

const char *text_string(const Text *text) {
    return text->bytes ? text->bytes : "";
}
