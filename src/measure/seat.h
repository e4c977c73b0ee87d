// Timing pairs of kernels on one device.
#pragma once

#include "measure/layout.h"

// A candidate, or the best that it has become.
typedef struct {
    Pool *pool; // owns the entrant
    Candidate candidate;
    double seconds; // a best's; for a baseline, the most that it may take
} Entrant;

typedef struct {
    Worker *worker;
    bool has_warm_weights; // the model is small enough to find its weights in L3

    const Instance *instance; // what to time at; set it before each call

    // What the worker has loaded and warmed up.
    const Trial *trial;
    int process; // its number among the worker's starts
    uint32_t repeats;
    double pair_seconds;
} Seat;

// For one call of either kernel. `best` is NULL for a baseline, here and below.
double seat_time_limit(const Trial *trial, const Entrant *entrant, const Entrant *best);

// As a measurer's `time`. Set the seat's `trial` to NULL after any other use of its worker.
bool seat_time(Seat *seat, Trial *trial, const Entrant *entrant, const Entrant *best, int pairs,
               Error *error);
