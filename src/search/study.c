#include "search/study.h"

#include <math.h>
#include <string.h>

enum { MOST_HISTORY = 8192, BASELINE_ATTEMPTS = 2 };
#define SLOWEST_RIVAL 2.0 // times the best; one pair is enough to rank schedules slower than that

bool study_has_tried(const Study *study, const Schedule *schedule) {
    uint64_t hash = trial_hash(schedule);
    return map_find(&study->tried, &hash, sizeof hash);
}

bool study_has_improved(const Study *study) {
    return !schedules_equal(&study->best, &study->analytic);
}

double study_leader_seconds(const Study *study) {
    return study->seconds > 0 ? study->seconds * study->leader.relative / study->relative : 0;
}

// A tuner may run for hours, so old observations make room for new ones. The leader stays.
static void observe(Study *study, const Schedule *schedule, double relative) {
    if (study_has_tried(study, schedule))
        return;
    uint64_t hash = trial_hash(schedule);
    map_insert(&study->tried, &hash, sizeof hash, study);
    study->trials++;
    if (!isnormal(relative) || relative < 0)
        return;
    Observation observation = {*schedule, relative};
    if (study->observations.count < MOST_OBSERVATIONS) {
        list_push(study->arena, &study->observations, observation);
        return;
    }
    Observation *oldest = &study->observations.at[study->trials % MOST_OBSERVATIONS];
    if (!schedules_equal(&oldest->schedule, &study->leader.schedule))
        *oldest = observation;
}

static bool read_history(Study *study, Error *error) {
    const Archive *archive = study->archive;
    SCRATCH(arena);
    RecordList records;
    bool is_read = store_history(archive->store, archive->platform, study->task, archive->compiler,
                                 MOST_HISTORY, arena, &records, error);
    for (int i = records.count - 1; is_read && i >= 0; i--) {
        Schedule schedule;
        Error ignored;
        if (schedule_parse(study->space, records.at[i].schedule, &schedule, &ignored))
            observe(study, &schedule, records.at[i].relative);
    }
    return is_read;
}

static void set_leader(Study *study, const Schedule *schedule, double relative) {
    study->leader = (Observation){*schedule, relative};
    study->cost = schedule_cost(study->space, schedule);
    study->quiet = 0;
}

// A cold study has no leader until it has measured one, and must not learn of the best.
static void set_best(Study *study, const Schedule *schedule, double relative) {
    study->best = *schedule;
    study->relative = relative;
    if (isfinite(study->leader.relative))
        set_leader(study, schedule, relative);
}

// A loser that was timed faster than the best was lucky, so it can at most draw level.
static void add_candidate(Study *study, const Schedule *schedule, double relative) {
    study->quiet++;
    double credible = fmax(relative, study->relative);
    if (relative > 0 && credible < study->leader.relative)
        set_leader(study, schedule, credible);
    observe(study, schedule, relative);
}

bool study_open(Study *study, Arena *arena, const PlanTask *used, const Space *space,
                const Archive *archive, bool starts_warm, Error *error) {
    *study = (Study){.arena = arena,
                     .task = used->task,
                     .space = space,
                     .archive = archive,
                     .calls = used->count,
                     .leader.relative = INFINITY,
                     .analytic = schedule_default(space),
                     .tried = {.arena = arena}};
    set_best(study, &study->analytic, 1);
    if (!store_best(archive->store, archive->platform, study->task, arena, &study->stored, error))
        return false;
    study->record = study->stored.id;

    Schedule winner;
    Error ignored;
    if (study->stored.outcome == OUTCOME_WON &&
        schedule_parse(space, study->stored.schedule, &winner, &ignored))
        set_best(study, &winner, study->stored.relative);
    if (!starts_warm)
        return true;
    study->runners_up = schedule_runners_up(space);
    set_leader(study, &study->best, study->relative);
    observe(study, &study->best, study->relative);
    bool is_read = read_history(study, error);
    study->proven = study->relative;
    study->proven_trials = study->earlier_trials = study->trials;
    return is_read;
}

Schedule study_sample(const Study *study, Random *random) {
    const Subspace *subspace = study->subspace;
    return subspace ? subspace->sample(subspace, random) : schedule_sample(study->space, random);
}

Schedule study_mutate(const Study *study, const Schedule *schedule, Random *random) {
    const Subspace *subspace = study->subspace;
    return subspace ? subspace->mutate(subspace, schedule, random)
                    : schedule_mutate(study->space, schedule, random);
}

Schedule study_nearest(const Study *study, Schedule schedule) {
    return study->subspace ? study->subspace->nearest(study->subspace, &schedule) : schedule;
}

Cost study_cost(const Study *study, const Schedule *schedule) {
    const Subspace *subspace = study->subspace;
    return subspace ? subspace->cost(subspace, schedule) : schedule_cost(study->space, schedule);
}

// A stored winner was checked, but only as its own compiler built it.
Trial study_trial(const Study *study, const Proposal *proposal) {
    Trial trial = {.task = proposal->task, .schedule = proposal->schedule};
    if (proposal->origin == ORIGIN_BASELINE) {
        trial.is_baseline = true;
        trial.is_trusted =
            !study_has_improved(study) ||
            (study->stored.id && strcmp(study->stored.compiler, study->archive->compiler) == 0);
    }
    trial.rival = fmin(study->leader.relative / study->relative, SLOWEST_RIVAL);
    return trial;
}

static double rate_of_twin(const Study *study, uint64_t twin) {
    list_each (seen, study->observations)
        if (trial_hash(&seen->schedule) == twin)
            return seen->relative;
    if (trial_hash(&study->best) == twin)
        return study->relative;
    return trial_hash(&study->analytic) == twin ? 1 : 0;
}

double study_rate(const Study *study, const Trial *trial) {
    if (trial->twin)
        return rate_of_twin(study, trial->twin);
    return outcome_is_failure(trial->outcome) ? 0 : study->relative * trial->ratio;
}

static bool save(Study *study, const Trial *trial, Record *record, Error *error) {
    const Archive *archive = study->archive;
    SCRATCH_TEXT(text);
    schedule_print(&text, study->space, &trial->schedule);
    record->schedule = text_string(&text);
    record->compiler = archive->compiler;
    record->reference = study->record;
    record->pairs = trial->pairs;
    record->pair_count = trial->pair_count;
    record->note = trial->note;
    return store_add_record(archive->store, archive->platform, study->task, record, error);
}

// One failure may be an accident. After two, a stored winner gives way to the analytic schedule,
// and if that fails as well there is nothing to time candidates against.
static void note_failed_baseline(Study *study) {
    if (++study->failed_baselines < BASELINE_ATTEMPTS)
        return;
    study->is_retired = !study_has_improved(study);
    set_best(study, &study->analytic, 1);
    study->failed_baselines = 0;
}

bool study_add(Study *study, const Trial *trial, Origin origin, Error *error) {
    if (trial->twin) {
        add_candidate(study, &trial->schedule, study_rate(study, trial));
        return true;
    }
    Record record = {.outcome = trial->outcome, .relative = study_rate(study, trial)};
    record.seconds = record.relative > 0 ? trial->seconds : 0;
    // A stored winner that is timed as a baseline is still a winner.
    if (trial->outcome == OUTCOME_BASELINE && study_has_improved(study))
        record.outcome = OUTCOME_WON;
    if (!save(study, trial, &record, error))
        return false;

    if (trial->outcome == OUTCOME_BASELINE) {
        study->seconds = trial->seconds;
        study->record = record.id;
    } else if (trial->is_baseline) {
        note_failed_baseline(study);
    }
    if (trial->is_baseline)
        return true;

    // Noise only ever slows a machine down, so each match may correct the best's time downward.
    if (record.seconds > 0 && trial->pair_count > 1)
        study->seconds = fmin(study->seconds, trial->seconds / trial->ratio);
    if (trial->outcome == OUTCOME_WON) {
        study->seconds *= trial->ratio;
        study->origin = origin;
        study->record = record.id;
        study->best = trial->schedule;
        study->relative = record.relative;
    }
    add_candidate(study, &trial->schedule, record.relative);
    return true;
}

bool study_settle(Study *study, const Trial *trial, double relative, Error *error) {
    Record record = {.outcome = trial->outcome};
    if (outcome_is_failure(trial->outcome))
        return save(study, trial, &record, error);
    bool is_analytic = schedules_equal(&trial->schedule, &study->analytic);
    record = (Record){.outcome = is_analytic ? OUTCOME_BASELINE : OUTCOME_WON,
                      .relative = relative,
                      .seconds = study->seconds * relative / study->relative};
    if (!save(study, trial, &record, error))
        return false;
    if (!schedules_equal(&trial->schedule, &study->best))
        study->origin = is_analytic ? ORIGIN_BASELINE : ORIGIN_PLAYOFF;
    study->seconds = record.seconds;
    study->record = record.id;
    int quiet = study->quiet;
    set_best(study, &trial->schedule, relative);
    study->quiet = quiet;
    return true;
}

// Its twins have the same time, and change with it.
void study_correct(Study *study, const Schedule *schedule, double relative) {
    double believed = rate_of_twin(study, trial_hash(schedule));
    list_each (seen, study->observations)
        seen->relative = seen->relative == believed ? relative : seen->relative;
}

void study_end_round(Study *study) {
    memmove(study->past + 1, study->past, sizeof study->past - sizeof *study->past);
    study->past[0] = study->leader.relative;
}
