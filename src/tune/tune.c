// The untuned build comes first because it shows what a build and an inference cost, and so how
// much of the budget must be kept for the end.
#include "backend/backend.h"
#include "base/file.h"
#include "package/cache.h"
#include "search/trees.h"
#include "tune/tuning.h"

#include <math.h>

#define DEFAULT_SECONDS 60.0
#define TRANSFER_SECONDS 28.0 // for --transfer only, which promises 30

bool tune_check_choices(const TuneChoices *choices, Error *error) {
    const Strategy *strategy = choices->method.strategy;
    if (!strategy->starts_warm && (choices->donor || choices->transfer == TRANSFER_ONLY))
        return fail(error, "--strategy %s starts cold, so it takes no donor and no --transfer only",
                    strategy->name);
    return !choices->donor || choices->transfer != TRANSFER_OFF ||
           fail(error, "--transfer off takes no donor");
}

bool tune_check(const TuneSetup *setup, Error *error) {
    SCRATCH(arena);
    return tune_check_choices(&setup->choices, error) &&
           package_check_name(setup->blueprint.name, error) &&
           package_check_destination(setup->folder, setup->blueprint.name, error) &&
           tuning_check_report(arena, setup, error) && trees_are_available(error);
}

static double budget_of(const TuneSetup *setup) {
    if (setup->seconds > 0)
        return setup->seconds;
    if (setup->choices.trials)
        return INFINITY;
    return setup->choices.transfer == TRANSFER_ONLY ? TRANSFER_SECONDS : DEFAULT_SECONDS;
}

static bool open_plans(Tuning *tuning, Error *error) {
    const TuneSetup *setup = tuning->setup;
    const Plan *plan = setup->blueprint.plan;
    Contender *leader = arena_new(tuning->arena, Contender), *usual = leader;
    *leader = (Contender){plan, setup->spaces};
    if (plan->usual)
        usual = arena_copy(tuning->arena, &(Contender){plan->usual, setup->usual_spaces},
                           sizeof *usual);
    tuning->plans = (Contenders){usual, leader};
    spaces_learn_defaults(usual->spaces, usual->plan->tasks.count);
    if (!backend_of(setup->blueprint.target)->builds_apart)
        return true;
    if (!(usual->cache = cache_create(tuning->arena, error)))
        return false;
    leader->cache = plan->usual ? cache_branch(usual->cache) : usual->cache;
    return true;
}

static bool open_search(Tuning *tuning, const Contender *searched, Error *error) {
    const TuneSetup *setup = tuning->setup;
    const Blueprint *blueprint = &setup->blueprint;
    tuning->searched = searched;
    SearchSetup search = {
        .plan = searched->plan,
        .spaces = searched->spaces,
        .name = path_name(setup->model),
        .archive = {store_open(tuning->arena, setup->database, STORE_WRITE, error),
                    {blueprint->target, blueprint->threads},
                    setup->machines->compiler.toolchain->identity},
        .method = setup->choices.method,
        .seed = setup->seed,
        .trials = setup->choices.trials,
        .listener = tuning_hear,
        .context = tuning};
    if (!search.archive.store)
        return false;
    spaces_learn_defaults(searched->spaces, searched->plan->tasks.count);
    if (!(tuning->search = search_open(tuning->arena, &search, error)))
        return false;
    tuning->history = history_create(tuning->arena, tuning->search);
    return !setup->choices.method.strategy->starts_warm ||
           setup->choices.transfer == TRANSFER_OFF ||
           (tuning->transfer =
                transfer_open(tuning->arena, tuning->search,
                              setup->choices.donor ? setup->choices.donor : DONOR_POOL, error));
}

static bool build_untuned(Tuning *tuning, Error *error) {
    const Contender *usual = tuning->plans.usual;
    tuning_show(tuning, "building the untuned model");
    double start = clock_now();
    if (!tuning_build(tuning->arena, tuning, usual, tuning_analytic(tuning->arena, usual), 0,
                      &tuning->untuned, error))
        return false;
    tuning->build_seconds = clock_now() - start;
    return confirm_start(tuning->untuned.runner, error);
}

// The search is opened first, since that may refuse the database or the donor, and again if it is
// to have other tasks.
static bool prepare(Tuning *tuning, Error *error) {
    const Contenders *plans = &tuning->plans;
    if (!open_plans(tuning, error) || !open_search(tuning, plans->leader, error))
        return false;
    double start = tuning_seconds(tuning);
    if (!build_untuned(tuning, error) || !tuning_screen_plans(tuning, error))
        return false;
    const Contender *searched = plans->rival ? plans_unite(tuning->arena, plans) : plans->leader;
    if (searched != tuning->searched && !open_search(tuning, searched, error))
        return false;
    history_begin(tuning->history, start, STEP_UNTUNED);
    return true;
}

// Where an earlier verdict stands, the build that it allows is shipped, as `compile` would make it.
static bool keep_verdict(Tuning *tuning, Error *error) {
    const SearchSetup *search = &tuning->search->setup;
    const Archive *archive = &search->archive;
    Verdict *verdict = &tuning->verdict;
    bool stands = false, was_accepted;
    if (verdict->finding == GAIN_BUSY &&
        !store_calm_verdict(archive->store, archive->platform, search->plan, &stands, &was_accepted,
                            error))
        return false;
    if (!stands)
        return store_add_verdict(archive->store, archive->platform, search->plan, *verdict, error);
    bool has_same_plan = tuning->tuned.blueprint.plan == tuning->setup->blueprint.plan;
    verdict->is_accepted = was_accepted && has_same_plan;
    tell_note(tuning->setup->listener, "the machine is busy, so the earlier verdict stands%s",
              was_accepted && !has_same_plan ? "; `compile` builds the plan that it chose" : "");
    return true;
}

static bool judge(Tuning *tuning, Error *error) {
    Runner *untuned = tuning->untuned.runner;
    const SearchSetup *search = &tuning->search->setup;
    history_begin(tuning->history, tuning_seconds(tuning), STEP_TUNED);
    tuning->verdict = (Verdict){.untuned_seconds = untuned->seconds};
    Schedule *schedules = arena_array(tuning->arena, Schedule, tuning->search->count);
    if (!search_bests(tuning->search, schedules) && !search->plan->usual &&
        !tuning->setup->blueprint.plan->usual)
        return !search_standing(tuning->search).trials || tuning_is_interrupted(tuning) ||
               confirm_machine(untuned, &tuning->verdict.finding, error);
    tuning_show(tuning, "building the tuned model");
    if (!tuning_build_tuned(tuning, error))
        return false;

    tuning_show(tuning, "timing tuned against untuned");
    bool agree;
    bool has_budget = isfinite(tuning->budget) && !tuning_is_interrupted(tuning);
    double budget = has_budget ? tuning->budget : fmin(tuning->budget, tuning_seconds(tuning));
    if (!confirm_outputs(untuned, tuning->tuned.runner, &agree, error))
        return false;
    if (!agree)
        tell_note(tuning->setup->listener,
                  "the tuned model differs from the untuned one, which is kept: %s",
                  error->message);
    else if (!confirm_race(untuned, tuning->tuned.runner, budget, &tuning->verdict, error))
        return false;
    PlanChoices choices = tuning->tuned.blueprint.plan->choices;
    tuning->verdict.choices = choices ? choices_text(tuning->arena, choices) : NULL;
    return keep_verdict(tuning, error);
}

static bool ship(const Tuning *tuning, Error *error) {
    const TuneSetup *setup = tuning->setup;
    ModelBuild winner = tuning->verdict.is_accepted ? tuning->tuned : tuning->untuned;
    if (setup->complete) {
        tuning_show(tuning, "building the folder to ship");
        if (!setup->complete(setup->context, &winner.blueprint, error) ||
            !(winner.draft = draft_build(tuning->arena, &winner.blueprint, setup->folder, error)))
            return false;
    }
    if (!draft_publish(winner.draft, error))
        return false;
    if (setup->shipped)
        setup->shipped(setup->context, &winner.blueprint, winner.draft);
    return true;
}

// The result, as docs/commands.md describes it
// -----------------------------------------------------

static void describe_transfer(const Tuning *tuning, Tree *result) {
    const Transfer *transfer = tuning->transfer;
    tree_put_integer(result, "transferred", transfer ? transfer_wins(transfer, NULL) : 0);
    if (!transfer)
        return;
    TransferSummary summary = transfer_summary(transfer);
    Tree *step = tree_put_object(result, "transfer");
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

// It also tells the user of any device that was lost.
static void describe_devices(const Tuning *tuning, Tree *result) {
    Tree *devices = tree_put_list(result, "devices");
    list_each (each, tuning->setup->machines->workers) {
        const Worker *worker = *each;
        Tree *device = tree_put_object(devices, NULL);
        tree_put_string(device, "name", worker->name);
        tree_put_integer(device, "matches", worker->matches);
        tree_put_integer(device, "replaced", worker->accidents);
        tree_put_bool(device, "lost", worker->is_lost);
        if (worker->is_lost)
            tell_note(tuning->setup->listener, "%s, so the others did its work",
                      worker->reason.message);
    }
}

static void describe(const Tuning *tuning, Tree *result) {
    static const char *const endings[] = {
        [END_BUDGET] = "budget", [END_GOAL] = "latency", [END_EXHAUSTED] = "converged"};
    Standing standing = search_standing(tuning->search);
    tree_put_string(result, "strategy", tuning->search->strategy->name);
    tree_put_integer(result, "trials", standing.trials);
    tree_put_integer(result, "failed", standing.failures);
    tree_put_integer(result, "stored", standing.stored);
    describe_transfer(tuning, result);
    confirm_describe(tuning->untuned.runner, tuning->verdict, result);
    tree_put_string(result, "ended",
                    tuning->setup->choices.transfer == TRANSFER_ONLY
                        ? "transfer"
                        : endings[tuning->search->ending]);
    tree_put_number(result, "training_seconds", standing.training_seconds);
    tree_put_number(result, "search_seconds", tuning->search_seconds);
    describe_devices(tuning, result);
    tree_put_bool(result, "interrupted", tuning_is_interrupted(tuning));
}

bool tune_run(const TuneSetup *setup, Tree *result, Error *error) {
    SCRATCH(arena);
    Tuning tuning = {setup, arena, budget_of(setup)};
    if (!prepare(&tuning, error) || !tuning_search(&tuning, error) || !judge(&tuning, error) ||
        !ship(&tuning, error))
        return false;
    describe(&tuning, result);
    return tuning_write_report(&tuning, result, error);
}
