// The choices that a user has about how to search. docs/search.md describes each.
#pragma once

#include "search/family.h"

typedef enum {
    STRATEGY_AUTO,   // FamilySeer, starting from all that is known
    STRATEGY_FAMILY, // FamilySeer as published
    STRATEGY_ANSOR,  // Ansor as published
    STRATEGY_COUNT,
} Strategy;

#define DEFAULT_FORESEE 0.25

typedef struct {
    Strategy strategy;
    FamilyRule rule;
    double foresee; // the size of a foresee round, as a share of a whole one
} Method;

static inline const char *strategy_name(Strategy strategy) {
    return (const char *[STRATEGY_COUNT]){"auto", "family", "ansor"}[strategy];
}

// A cold search is shown neither the analytic schedules nor the database.
static inline bool strategy_is_cold(Strategy strategy) {
    return strategy != STRATEGY_AUTO;
}
