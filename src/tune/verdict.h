// Which of two builds of a model to ship, and what may be said of the gain.
//
// A race chooses, and a winner's time in it has its luck in it. So the gain comes from later runs,
// whose number does not depend on what they show. Pairs of runs are not independent: two loads of
// the same code differ by where they lie in memory, and a disturbance outlasts a pair. So the unit
// is the *round*, which loads both builds anew, and the interval comes from how rounds differ.
#pragma once

#include "base/tree.h"
#include "store/store.h"

// The seconds that a pair of timings is expected to take, and loading both builds.
typedef struct {
    double pair, load;
} Pace;

// The two builds, loaded. The tuned one is a pair's candidate.
typedef struct ModelTimer ModelTimer;
struct ModelTimer {
    Pace pace;
    double (*now)(ModelTimer *timer);
    double (*delay)(ModelTimer *timer); // seconds spent waiting for a core, since the last load
    bool (*load)(ModelTimer *timer, bool is_tuned_first, Error *error);
    bool (*time)(ModelTimer *timer, bool is_tuned_first, TimedPair *pair, Error *error);
};

// How long verdict_reach takes, out of a budget for all tuning that may be infinite.
double verdict_seconds(Pace pace, double budget);

// The tuned build is accepted if its time over the untuned one's seems in the race to be under
// `limit`, and the rounds show no loss.
bool verdict_reach(ModelTimer *timer, double budget, double limit, Verdict *verdict, Error *error);

// For a search that has found nothing to race, and a timer with the untuned build on both sides. On
// a busy machine, finding nothing does not show that there is nothing.
bool verdict_on_machine(ModelTimer *timer, GainFinding *finding, Error *error);

// Puts "untuned_ms", "tuned_ms", "shipped" and "gain" into `result`, and returns the last.
Tree *verdict_describe(Verdict verdict, Tree *result);
