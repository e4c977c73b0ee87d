// Transfer's place in the tune job: whether it runs, how much of the budget it gets, and its
// report.
#include "api/tuning.h"

#include <math.h>

#define AUTO_SHARE (1.0 / 3) // of the budget, at most, when a search follows

bool tuning_open_transfer(Tuning *tuning, Error *error) {
    const kintune_options *options = tuning->options;
    bool is_cold = strategy_is_cold(options->method.strategy);
    if (is_cold && (options->donor || options->transfer == TRANSFER_ONLY))
        return fail(error, "--strategy %s starts cold, so it takes no donor and no --transfer only",
                    strategy_name(options->method.strategy));
    if (options->donor && options->transfer == TRANSFER_OFF)
        return fail(error, "--transfer off takes no donor");
    if (is_cold || options->transfer == TRANSFER_OFF)
        return true;
    tuning->transfer =
        transfer_open(tuning->arena, tuning->search, tuning->work.plan, &tuning->archive,
                      options->donor ? options->donor : DONOR_POOL, error);
    return tuning->transfer;
}

bool tuning_transfer(Tuning *tuning, Measurer *measurer, Error *error) {
    const kintune_options *options = tuning->options;
    if (!tuning->transfer)
        return true;
    double share = options->transfer == TRANSFER_ONLY ? 1 : AUTO_SHARE;
    int64_t trials = options->trials ? (int64_t)ceil(share * (double)options->trials) : INT32_MAX;
    if (!transfer_run(tuning->transfer, measurer, share * measurer->seconds_left(measurer), trials,
                      error))
        return false;
    TransferSummary summary = transfer_summary(tuning->transfer);
    if (options->transfer == TRANSFER_ONLY && !summary.donor && !summary.trials &&
        measurer->seconds_left(measurer) > 0)
        options_note(options, "there is nothing to transfer: %s has no other model like this one",
                     store_path(tuning->archive.store));
    return true;
}

void tuning_describe_transfer(const Tuning *tuning, Tree *report) {
    const Transfer *transfer = tuning->transfer;
    tree_put_integer(report, "transferred", transfer ? transfer_wins(transfer, NULL) : 0);
    if (!transfer)
        return;
    TransferSummary summary = transfer_summary(transfer);
    Tree *step = tree_put_object(report, "transfer");
    tree_put_string(step, "donor", summary.donor);
    tree_put_integer(step, "trials", summary.trials);
    tree_put_integer(step, "hints", summary.hints);
    tree_put_number(step, "seconds", summary.seconds);
    tree_put_number(step, "lookup_seconds", summary.lookup_seconds);
    Tree *donors = tree_put_list(step, "donors");
    list_each (donor, summary.ranking) {
        Tree *entry = tree_put_object(donors, NULL);
        tree_put_string(entry, "model", donor->name);
        tree_put_string(entry, "digest", donor->digest);
        tree_put_number(entry, "score", donor->score);
        tree_put_integer(entry, "classes", donor->classes);
        tree_put_integer(entry, "tasks", donor->tasks);
        tree_put_integer(entry, "won", transfer_wins(transfer, donor));
    }
}
