#include "search/search.h"

#include "base/number.h"
#include "measure/match.h"
#include "search/gradient.h"
#include "search/shortlist.h"

#include <math.h>

// Rounds are small, so that the task scheduler gets to decide often. A batch holds several, so that
// every core has enough to build.
enum { ROUND_TRIALS = 4, TRIALS_PER_JOB = 8, MOST_TRIALS = 64 };
#define TRAINING_SHARE 0.05 // of the time; a fit may start while the share is below this

struct Search {
    SearchSetup setup;
    Study *studies;
    int count;
    CostModel *model;
    Random random;
    Standing standing;

    Measurer *measurer;
    double started, training_seconds;
    double trial_seconds; // what a trial took in the last batch, with its share of building
    Trial batch[MOST_TRIALS];
    int batch_size;
};

Search *search_open(Arena *arena, const SearchSetup *setup, Error *error) {
    const Archive *archive = &setup->archive;
    if (!store_add_model(archive->store, archive->platform, setup->plan, setup->name, error))
        return NULL;
    Search *search = arena_new(arena, Search);
    search->setup = *setup;
    search->count = setup->plan->tasks.count;
    search->studies = arena_array(arena, Study, search->count);
    search->model = model_create(arena);
    search->random = (Random){setup->seed};
    for (int i = 0; i < search->count; i++) {
        Study *study = &search->studies[i];
        if (!study_open(study, arena, &setup->plan->tasks.at[i], setup->spaces[i], archive, error))
            return NULL;
        study->rounds = 1 + study->trials / ROUND_TRIALS;
        search->standing.stored += study->stored.id != 0;
    }
    return search;
}

Standing search_standing(const Search *search) {
    Standing standing = search->standing;
    for (const Study *study = search->studies; study < search->studies + search->count; study++) {
        standing.timed += study->seconds > 0;
        standing.untuned += study->calls * study->seconds / study->relative;
    }
    standing.latency = gradient_latency(search->studies, search->count);
    return standing;
}

int search_bests(const Search *search, Schedule *schedules) {
    int improved = 0;
    for (int i = 0; i < search->count; i++) {
        schedules[i] = search->studies[i].best;
        improved += study_has_improved(&search->studies[i]);
    }
    return improved;
}

static double now(const Search *search) {
    return search->measurer->now(search->measurer);
}

// How many trials the next batch may have: no more than there is time to finish.
static int batch_room(const Search *search) {
    double seconds = search->measurer->seconds_left(search->measurer);
    double room = fmin(MOST_TRIALS, TRIALS_PER_JOB * search->measurer->jobs);
    if (search->trial_seconds > 0)
        room = fmin(room, seconds / search->trial_seconds);
    if (search->setup.trials && search->standing.trials >= search->setup.trials)
        room = 0;
    return seconds > 0 ? (int)room : 0;
}

static bool play(Search *search, Trial *trial, Error *error) {
    if (trial->twin) {
        study_add_twin(&search->studies[trial->task], trial);
        return true;
    }
    if (!match_play(search->measurer, trial, error))
        return false;
    if (!trial->outcome) { // there is no time left for what this task needs
        search->studies[trial->task].is_retired = true;
        return true;
    }
    if (!study_add(&search->studies[trial->task], trial, &search->setup.archive, error))
        return false;
    search->standing.trials += !trial->is_baseline;
    search->standing.failures += !trial->is_baseline && outcome_is_failure(trial->outcome);
    if (search->setup.listener)
        search->setup.listener(search->setup.context, trial, search_standing(search));
    return true;
}

// All building is over before any timing starts.
static bool run_batch(Search *search, Error *error) {
    double start = now(search);
    if (!search->measurer->build(search->measurer, search->batch, search->batch_size, error))
        return false;
    for (int i = 0; i < search->batch_size; i++)
        if (!play(search, &search->batch[i], error))
            return false;
    search->trial_seconds = (now(search) - start) / search->batch_size;
    return true;
}

// The untimed study that is costliest by the analytic model and not in the batch yet, or -1.
static int next_baseline(const Search *search) {
    int costliest = -1;
    double most = -1;
    for (int i = 0; i < search->count; i++) {
        const Study *study = &search->studies[i];
        bool is_waiting = study->seconds == 0 && !study->is_retired;
        for (int j = 0; is_waiting && j < search->batch_size; j++)
            is_waiting = search->batch[j].task != i;
        if (is_waiting && study->calls * study->cost.cycles > most) {
            most = study->calls * study->cost.cycles;
            costliest = i;
        }
    }
    return costliest;
}

// In place of Ansor's warm-up round, each task has its best timed.
static bool time_baselines(Search *search, Error *error) {
    for (;;) {
        search->batch_size = 0;
        for (int room = batch_room(search), task;
             search->batch_size < room && (task = next_baseline(search)) >= 0;)
            search->batch[search->batch_size++] =
                study_baseline(&search->studies[task], task, &search->setup.archive);
        if (!search->batch_size)
            break;
        if (!run_batch(search, error))
            return false;
    }
    for (int i = 0; i < search->count; i++)
        study_end_round(&search->studies[i]);
    return true;
}

static bool train(Search *search, Error *error) {
    double start = now(search);
    if (!model_is_stale(search->model, search->studies, search->count) ||
        search->training_seconds > TRAINING_SHARE * (start - search->started))
        return true;
    bool is_trained = model_train(search->model, search->studies, search->count, error);
    search->training_seconds += now(search) - start;
    return is_trained;
}

// Gives out rounds until the batch is full. `shares` receives each study's number of trials.
static int allot(Search *search, int *shares) {
    int64_t room = batch_room(search);
    if (search->setup.trials)
        room = min_of(room, search->setup.trials - search->standing.trials);
    int given = 0;
    for (int task; given < room && (task = gradient_choose(search->studies, search->count)) >= 0;) {
        int trials = (int)min_of(ROUND_TRIALS, room - given);
        search->studies[task].rounds++;
        shares[task] += trials;
        given += trials;
    }
    return given;
}

static bool propose(Search *search, int task, int wanted, Error *error) {
    Study *study = &search->studies[task];
    Arena *arena = arena_create();
    Schedule *chosen = arena_array(arena, Schedule, wanted);
    Population population;
    bool has_evolved = evolve(arena, study, search->model, &search->random, &population, error);
    int count = has_evolved ? shortlist(study, &population, wanted, &search->random, chosen) : 0;
    for (int i = 0; i < count; i++)
        search->batch[search->batch_size++] = (Trial){.task = task, .schedule = chosen[i]};
    study->is_retired = count == 0;
    arena_destroy(arena);
    return has_evolved;
}

static bool run_rounds(Search *search, const int *shares, Error *error) {
    if (!train(search, error))
        return false;
    search->batch_size = 0;
    for (int task = 0; task < search->count; task++)
        if (shares[task] && !propose(search, task, shares[task], error))
            return false;
    if (search->batch_size && !run_batch(search, error))
        return false;
    for (int task = 0; task < search->count; task++)
        for (int trials = 0; trials < shares[task]; trials += ROUND_TRIALS)
            study_end_round(&search->studies[task]);
    return true;
}

bool search_run(Search *search, Measurer *measurer, Error *error) {
    search->measurer = measurer;
    search->started = now(search);
    bool is_well = time_baselines(search, error);
    Arena *arena = arena_create();
    while (is_well) {
        arena_reset(arena);
        int *shares = arena_array(arena, int, search->count);
        if (!allot(search, shares))
            break;
        is_well = run_rounds(search, shares, error);
    }
    arena_destroy(arena);
    return is_well;
}
