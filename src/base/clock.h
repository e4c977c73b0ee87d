// Wall-clock time for budgets and time limits.
#pragma once

#include <time.h>

// Seconds from an arbitrary start. It never goes back.
static inline double clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
