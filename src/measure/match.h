// The timing protocol: how many pairs a candidate gets, and what it takes to win.
//
// A machine's speed drifts by more than two good schedules differ, so only the ratio within a pair
// means anything. Most candidates are dropped after a pair or three. One that looks faster must
// show it again on fresh pairs, because it was picked for its luck as much as for its speed.
#pragma once

#include "measure/measurer.h"

// Decides a trial of the measurer's current batch, and promotes a winner or a baseline. The outcome
// stays OUTCOME_NONE if time runs out first.
bool match_play(Measurer *measurer, Trial *trial, Error *error);
bool match_decide(Measurer *measurer, Trial *trial, Error *error); // the same, but promotes nothing

// Hears of a trial once it is over: decided, a twin, or out of time. Its ratio is to the best that
// its task has just then. Returning false ends the batch with an error.
typedef bool MatchListener(void *context, Trial *trial, Error *error);

// Plays every trial of the measurer's current batch, on all its devices at once. The listener is
// called on this thread. A device that fails is left out, and the last one to do so is an error.
bool match_play_all(Measurer *measurer, Trial *trials, int count, MatchListener *listener,
                    void *context, Error *error);

typedef struct {
    double candidate, reference; // median seconds
    double ratio;                // the median of candidate over reference
    int wins;                    // pairs in which the candidate was faster
} Score;

Score match_score(const TimedPair *pairs, int count); // `count` is from 1 to MAX_PAIRS
