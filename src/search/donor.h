// Choosing whom to learn from: among stored models by Transfer-Tuning's heuristic, and among stored
// tasks by their shapes.
#pragma once

#include "store/offers.h"

// A task of the new model, and what the database has for it.
typedef struct {
    const Task *task;
    double share; // of the model's untuned time
    OfferList offers;
} Need;

typedef struct {
    int64_t id;
    const char *name, *digest;
    double score;
    int classes, tasks; // the new model's classes that it has tuned, and its tasks in them
} Donor;

typedef List(Donor) DonorList;

// The models behind the offers, best first. A model scores the sum, over the new model's classes,
// of the class's share squared times the root of the number of its own tuned tasks in that class.
bool donors_rank(const Asker *asker, const Need *needs, int count, Arena *arena, DonorList *donors,
                 Error *error);

// For each of the need's offers, how much its task and platform are like the need's: 1 for the
// same, and near 0 for strangers.
double *donors_likeness(Arena *arena, const Need *need);
