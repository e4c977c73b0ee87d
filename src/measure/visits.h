// The ratio of a candidate's time to its task's best, from many short *visits* far apart in time.
// On a shared machine that ratio changes from second to second, as neighbours come and go.
#pragma once

#include "measure/measurer.h"

enum { VISIT_PAIRS = 5, MOST_VISITS = 64 };

typedef struct {
    double log_ratios[MOST_VISITS * (VISIT_PAIRS / 2)]; // ascending
    int count;
} Visits;

// Gives the trial fresh pairs. They count unless it fails, or time runs out.
bool visits_add(Visits *visits, Measurer *measurer, Trial *trial, Error *error);

int visits_made(const Visits *visits);
double visits_ratio(const Visits *visits); // 1 without a visit
double visits_error(const Visits *visits); // its standard error, as a share of it

double visit_seconds(double call_seconds); // roughly, for a kernel that takes so long
