// The strategy "auto": FamilySeer, starting from all that is known. A round tries first what a
// sibling has just learnt, then the analytic model's runners-up, then evolution. A task is done
// once it has stopped gaining.
#include "base/number.h"
#include "schedule/adapt.h"
#include "search/population.h"
#include "search/queue.h"

#include <math.h>

enum { ROUND_SIZE = 4 }; // small, so that the task scheduler gets to decide often
enum { LEAST_PATIENCE = 40, MOST_PATIENCE = 120, MODEL_PATIENCE = 400, NEAREST_SIBLINGS = 6 };
#define HOPELESS_SCORE 0.85 // well beyond the cost model's error near the best
#define PLAUSIBLE 1.2       // times the analytic schedule's cost

// The changes that tuning made to the siblings of the nearest size, made to this task's best.
static bool add_from_siblings(Round *round, Error *error) {
    const Study *study = round->study;
    Population seeds = population_create(round->arena, NEAREST_SIBLINGS);
    StudyList siblings = {0};
    list_each (sibling, round->family)
        if (*sibling != study && study_has_improved(*sibling))
            list_push(round->arena, &siblings, *sibling);
    list_sort(siblings, sibling,
              fabs(log((1 + (*sibling)->task->flops) / (1 + study->task->flops))));
    for (int i = 0; i < siblings.count && i < NEAREST_SIBLINGS; i++) {
        const Study *sibling = siblings.at[i];
        Pattern before = pattern_of(sibling->space, &sibling->analytic);
        Pattern after = pattern_of(sibling->space, &sibling->best);
        Schedule changed = schedule_adapt_change(study->space, &study->best, &before, &after);
        population_admit(&seeds, study_nearest(study, changed));
    }
    if (!population_score(&seeds, round->model, study, error))
        return false;
    const int *order = population_rank(round->arena, &seeds);
    for (int i = 0; i < seeds.count && round->proposals.count < (round->wanted + 1) / 2; i++)
        if (seeds.scores[order[i]] > HOPELESS_SCORE)
            round_add(round, &seeds.schedules[order[i]], ORIGIN_SIBLING, seeds.scores[order[i]]);
    return true;
}

// The analytic model errs most between structures, and above all in what it costs to hand data
// from core to core: that differs severalfold between machines. So those with the fewest phases
// come first. A round of several trials keeps one for evolution.
static void add_runners_up(Round *round) {
    typedef struct {
        Schedule schedule;
        double rank;
        float score;
    } Offer;
    const Study *study = round->study;
    double usual = schedule_cost(study->space, &study->analytic).cycles;
    List(Offer) offers = {0};
    list_each (ukernel, study->runners_up) {
        Schedule schedule = study_nearest(study, schedule_of(*ukernel));
        if (study_has_tried(study, &schedule))
            continue;
        Cost cost = study_cost(study, &schedule);
        double relative = cost.cycles / usual;
        if (relative <= PLAUSIBLE)
            list_push(round->arena, &offers,
                      (Offer){schedule, cost.phases + relative, model_score(study, relative)});
    }
    list_sort(offers, offer, offer->rank);
    list_each (offer, offers)
        if (round->proposals.count < max_of(round->wanted - 1, 1))
            round_add(round, &offer->schedule, ORIGIN_RUNNER_UP, offer->score);
}

// A task waits for a gain by its share of the model. It also waits for as many trials as earlier
// runs gave it, so each further run looks further.
static bool has_stalled(const Round *round) {
    const Study *study = round->study;
    double patience = fmin(fmax(MODEL_PATIENCE * round->share, LEAST_PATIENCE), MOST_PATIENCE);
    return study->quiet >= fmax(patience, study->earlier_trials);
}

static bool fill_round(Round *round, Error *error) {
    if (!(round->left_out & PART_SIBLINGS) && !add_from_siblings(round, error))
        return false;
    if (!(round->left_out & PART_RUNNERS_UP))
        add_runners_up(round);
    return has_stalled(round) || round->proposals.count == round->wanted || evolve(round, error);
}

static int round_size(const Search *search) {
    (void)search;
    return ROUND_SIZE;
}

// Tasks with run-time dimensions are done first. For the others, what is known of them takes the
// place of a first round.
static bool begin(Search *search, Error *error) {
    if (!rates_measure(search, error))
        return false;
    // All the tasks that are left out take under 5% of the time together.
    double negligible = search_standing(search).latency * fmin(0.005, 0.05 / search->count);
    for (Study *study = search->studies; study < search->studies + search->count; study++) {
        study->rounds = 1 + study->trials / ROUND_SIZE;
        study->is_retired |= study->calls * study->seconds <= negligible;
        study_end_round(study);
    }
    return true;
}

const Strategy STRATEGY_AUTO = {.name = "auto",
                                .starts_warm = true,
                                .model = MODEL_GUIDED,
                                .training_share = 0.05,
                                .foresees = true,
                                .batches_rounds = true,
                                .has_playoff = true,
                                .begin = begin,
                                .round_size = round_size,
                                .fill_round = fill_round};
