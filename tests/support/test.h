// cmocka with the headers it needs first, and the assertions that tests share.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#undef fail // base/error.h has the name; tests use test_stop

#define test_stop(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__))

void assert_contains(const char *text, const char *part);
