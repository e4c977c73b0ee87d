// One run of the tune job, as its parts share it. tune.c has the order of events.
#pragma once

#include "api/compilation.h"
#include "api/confirm.h"
#include "measure/toolchain.h"
#include "search/search.h"

typedef struct {
    Schedule *schedules;
    Draft *draft;
    Package *package;
} Version;

typedef struct {
    Compilation work;
    const kintune_options *options;
    const char *folder;
    Arena *arena;
    double started, budget; // the budget may be infinite

    Toolchain *toolchain;
    Archive archive;
    Search *search;
    int failure_notes;

    Version untuned, tuned;
    Confirmation confirmation;
    Verdict verdict;
} Tuning;

// ladder.c: every step that measures kernels. The untuned model has been built and timed.
bool tuning_climb(Tuning *tuning, double deadline, Error *error);

// progress.c: what the user is told meanwhile.
void tuning_show(const Tuning *tuning, const char *activity);
SearchListener tuning_hear; // its context is the Tuning
