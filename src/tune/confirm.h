// The last step of tuning: the whole tuned model against the untuned one. Kernels that win alone
// can still lose among their neighbours. These fail only if a model cannot be run at all.
#pragma once

#include "measure/evidence.h"
#include "store/store.h"
#include "tune/runner.h"

// Runs the untuned build a few times. It keeps its outputs, and its `seconds` are the least seen.
bool confirm_start(Runner *untuned, Error *error);

// The candidate's time over the reference's, which is about `usual_seconds`. They alternate for so
// many `seconds`, or until the candidate is plainly slower. It only chooses, and is no measured
// gain.
bool confirm_compare(Runner *reference, Runner *candidate, double usual_seconds, double seconds,
                     Estimate *time, Error *error);

// How long confirm_race should get, out of a budget that may be infinite.
double confirm_seconds(const Runner *untuned, double budget);

// Says whether the tuned build computes what the untuned one does. If not, `error` has the first
// difference.
bool confirm_outputs(const Runner *untuned, Runner *tuned, bool *agree, Error *error);

// Chooses between the two, and measures the gain: see verdict.h. The budget must be finite.
bool confirm_race(Runner *untuned, Runner *tuned, double budget, Verdict *verdict, Error *error);

// In its place where there is no tuned build: says whether the machine is busy.
bool confirm_machine(Runner *untuned, GainFinding *finding, Error *error);

// Puts "untuned_ms", "tuned_ms", "shipped" and "gain" into the result of `tune`.
void confirm_describe(const Runner *untuned, Verdict verdict, Tree *result);
