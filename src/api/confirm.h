// The last step of tuning: the whole tuned model against the untuned one. Kernels that win alone
// can still lose among their neighbours.
#pragma once

#include "package/package.h"
#include "store/store.h"

// Seeded inputs, and room for the outputs of two builds of one model.
typedef struct {
    Package *untuned;
    const void **inputs;
    void **outputs[2];
    bool accepts_inputs; // they may hold an index that the model refuses
    double seconds;      // of one untuned inference
} Confirmation;

// Runs the untuned build a few times.
Confirmation confirm_start(Arena *arena, Package *untuned);

// How long confirm_race should get, out of a budget that may be infinite.
double confirm_seconds(const Confirmation *confirmation, double budget);

// Fails, with the first difference, unless the tuned build computes what the untuned one does.
bool confirm_outputs(const Confirmation *confirmation, Package *tuned, Error *error);

// Times the two in alternation until one has clearly won or `seconds` have passed.
Verdict confirm_race(const Confirmation *confirmation, Package *tuned, double seconds);
