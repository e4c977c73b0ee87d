// One run of the tune job, as its parts share it. tune.c has the order of events.
#pragma once

#include "api/compilation.h"
#include "api/confirm.h"
#include "base/clock.h"
#include "report/history.h"
#include "search/transfer.h"

typedef struct {
    Schedule *schedules;
    Draft *draft;
    Runner *runner;
} Version;

typedef struct {
    double build_seconds;   // of the untuned model
    bool *is_changed;       // for each task: whether it has had another schedule than that build's
    _Atomic double seconds; // for the tuned build
} Reserve;

typedef struct {
    Compilation work;
    const kintune_options *options;
    const char *folder;
    Arena *arena;
    double started, budget; // the budget may be infinite

    Archive archive;
    Search *search;
    Transfer *transfer; // NULL if there is to be none
    History *history;
    int failure_notes;

    double search_seconds;

    Version untuned, tuned;
    BuildCache *cache; // NULL for a GPU
    Reserve reserve;
    Confirmation confirmation;
    Verdict verdict;
} Tuning;

static inline double tuning_seconds(const Tuning *tuning) {
    return clock_now() - tuning->started;
}

// ladder.c: every step that measures kernels. The untuned model has been built and timed.
bool tuning_climb(Tuning *tuning, Cutoff cutoff, Error *error);

// reserve.c: keeps `reserve.seconds` up to date.
void tuning_open_reserve(Tuning *tuning, double build_seconds);
void tuning_reserve_for(Tuning *tuning, int task); // whose best may have changed

// transfer.c: the step that tries other models' schedules. Open it once the search is open.
bool tuning_open_transfer(Tuning *tuning, Error *error);
bool tuning_transfer(Tuning *tuning, Measurer *measurer, Error *error);
void tuning_describe_transfer(const Tuning *tuning, Tree *report);

// devices.c: the part of the result about them. It also tells the user of any that had trouble.
void tuning_describe_devices(const Tuning *tuning, Tree *report);

// progress.c: what the user is told meanwhile.
void tuning_show(const Tuning *tuning, const char *activity);
SearchListener tuning_hear; // its context is the Tuning

// reporting.c: the option "report". Without it these do nothing.
bool tuning_check_report(const Tuning *tuning, Error *error);
double tuning_report_seconds(const Tuning *tuning); // to keep for writing it
bool tuning_write_report(const Tuning *tuning, Tree *result, Error *error); // once it has shipped
