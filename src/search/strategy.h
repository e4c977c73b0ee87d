// A strategy decides what a search knows at first, and how it chooses each round's schedules. Each
// has a file in strategies/ and a row in strategy.c. docs/search.md describes them.
#pragma once

#include "search/family.h"
#include "search/model.h"

typedef struct Search Search; // search.h

// The ways in which "auto" fills a round. Only a benchmark leaves one out, to see what it earns.
typedef enum {
    PART_SIBLINGS = 1 << 0,
    PART_RUNNERS_UP = 1 << 1,
} RoundPart;

// The schedules of one round, which a strategy chooses.
typedef struct {
    Arena *arena; // for the proposals, and anything else that the round needs
    int task;
    Study *study;
    StudyList family; // the studies that share the model, this one among them
    const CostModel *model;
    Random *random;
    unsigned left_out; // the strategy's
    double share;      // the task's, of the model's time
    int wanted;

    ProposalList proposals; // untried, all different; none when the task is exhausted
} Round;

// Adds a proposal unless the round is full, or the schedule has been tried or proposed.
void round_add(Round *round, const Schedule *schedule, Origin origin, float score);

// evolve.c: fills the round with the most promising, as far as evolution meets untried ones.
bool evolve(Round *round, Error *error);

typedef struct {
    const char *name;

    // It is shown the analytic schedules and the database, and may take from other models.
    bool starts_warm;

    CostModelKind model;
    bool has_one_model;    // for all tasks, instead of one for each family
    double training_share; // a model is fitted again only while fitting has taken less of the time

    bool foresees;       // a round is followed by a smaller one for a relative: see turns.h
    bool batches_rounds; // several rounds are built at once, so none waits for what the last taught
    bool has_playoff;
    unsigned left_out; // RoundParts

    bool (*begin)(Search *search, Error *error); // NULL, or called before the first round
    int (*round_size)(const Search *search);     // in trials
    bool (*fill_round)(Round *round, Error *error);
} Strategy;

extern const Strategy *const STRATEGIES[];
extern const int STRATEGY_COUNT;

const Strategy *strategy_find(const char *name); // NULL if there is none

// The choices that a user has about how to search.
typedef struct {
    const Strategy *strategy;
    FamilyRule rule;
    double foresee; // the size of a foresee round, as a share of a whole one
} Method;

extern const Strategy STRATEGY_AUTO;
#define DEFAULT_METHOD                                                                             \
    { &STRATEGY_AUTO, FAMILY_BY_CORE, 0.25 }
