// Time for budgets and time limits.
#pragma once

#include <time.h>

static inline double clock_read(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// Seconds by the wall clock, from an arbitrary start. It never goes back.
static inline double clock_now(void) {
    return clock_read(CLOCK_MONOTONIC);
}

// Seconds for which the calling thread has had a core.
static inline double clock_of_thread(void) {
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}
