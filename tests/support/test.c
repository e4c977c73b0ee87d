#include "support/test.h"

#include <string.h>

void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        test_stop("expected \"%s\" in: %s", part, text);
}
