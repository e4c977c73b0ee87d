#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void set_message(Error *error, const char *format, va_list arguments) {
    Error fresh; // the arguments may point into the old message
    size_t size = sizeof fresh.message;
    if ((size_t)vsnprintf(fresh.message, size, format, arguments) >= size)
        memcpy(fresh.message + size - sizeof "...", "...", sizeof "...");
    memcpy(error->message, fresh.message, strlen(fresh.message) + 1);
}

void error_set(Error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(error, format, arguments);
    va_end(arguments);
}

void error_prefix(Error *error, const char *format, ...) {
    Error context;
    va_list arguments;
    va_start(arguments, format);
    set_message(&context, format, arguments);
    va_end(arguments);
    error_set(error, "%s: %s", context.message, error->message);
}
