// When measuring must end.
#pragma once

#include "base/clock.h"

#include <stdatomic.h>

typedef struct {
    double deadline;                   // by clock_now; may be infinite
    const atomic_bool *is_interrupted; // may be NULL
    const _Atomic double *reserve;     // NULL, or seconds to end sooner by; they never shrink
} Cutoff;

static inline double cutoff_deadline(Cutoff cutoff) {
    return cutoff.deadline - (cutoff.reserve ? atomic_load(cutoff.reserve) : 0);
}

static inline double cutoff_seconds_left(Cutoff cutoff) {
    if (cutoff.is_interrupted && atomic_load(cutoff.is_interrupted))
        return 0;
    return cutoff_deadline(cutoff) - clock_now();
}
