// Writing HTML so that text stays text.
#pragma once

#include "base/text.h"

// Like text_format, but markup can only come from `format`: every `%s` is escaped, for an element
// or a quoted attribute, and NULL is empty. Numbers have a decimal point whatever the locale, and
// one that is not finite is a dash. The conversions are `s`, `d`, `f` and `g`, without `*`.
void html_add(Text *html, const char *format, ...) __attribute__((format(printf, 2, 3)));
