#include "search/search.h"

#include "base/number.h"
#include "search/playoff.h"
#include "search/rates.h"
#include "search/round.h"
#include "search/turns.h"

#include <math.h>

// A guided round is small, so that the task scheduler gets to decide often.
enum { GUIDED_ROUND = 4, LARGEST_ROUND = 64, SMALL_ROUND = 8, ROUNDS_PER_TASK = 12 };
#define TRAINING_SHARE 0.05 // of the time; a guided model is fitted while the share is below this
#define LAST_SHARE 0.15     // of the budget; the rounds in it are the last
#define NEAR_LIMIT 1.03 // a task this close to its limit has nothing to gain that timing can see
#define PAST_LIMIT 0.9  // one this far under it shows that the machine was busy when it was probed

// Of the time, at most. Where building is slow, trials of heavy tasks are worth more than baselines
// of light ones.
#define BASELINE_SHARE 0.5

// Of the model's time. In a heavier task even a limit's error is worth having.
#define HEAVY_SHARE 0.05

enum { FIRST_PLAYOFF = 512 }; // trials; a long search has one whenever their number has doubled
#define PLAYOFF_SHARE 0.15    // of the time that the search took before it
#define LONGEST_PLAYOFF 20.0

// Studies that share a cost model.
typedef struct {
    StudyList members;
    CostModel *model;
} Group;

struct Search {
    SearchSetup setup;
    bool is_cold;
    Study *studies;
    int count;
    Families families;
    Group *groups;
    Random random;
    Queue queue;
    double started;
    Ending ending;
};

static Group *group_of(const Search *search, const Study *study) {
    return &search->groups[search->setup.method.strategy == STRATEGY_ANSOR ? 0 : study->family];
}

Search *search_open(Arena *arena, const SearchSetup *setup, Error *error) {
    const Plan *plan = setup->plan;
    if (!store_add_model(setup->archive.store, setup->archive.platform, plan, setup->name, error))
        return NULL;
    int count = plan->tasks.count;
    Search *search = arena_new(arena, Search);
    *search = (Search){.setup = *setup,
                       .is_cold = strategy_is_cold(setup->method.strategy),
                       .studies = arena_array(arena, Study, count),
                       .count = count,
                       .families = families_form(arena, setup->spaces, count, setup->method.rule),
                       .groups = arena_array(arena, Group, count),
                       .random = {setup->seed}};
    search->queue = (Queue){.studies = search->studies,
                            .count = count,
                            .archive = &search->setup.archive,
                            .most_trials = setup->trials,
                            .listener = setup->listener,
                            .context = setup->context};
    for (int i = 0; i < count; i++) {
        Study *study = &search->studies[i];
        if (!study_open(study, arena, &plan->tasks.at[i], setup->spaces[i], &setup->archive,
                        search->is_cold, error))
            return NULL;
        study->family = search->families.of_task[i];
        Group *group = group_of(search, study);
        list_push(arena, &group->members, study);
        if (!group->model)
            group->model = model_create(arena, search->is_cold ? MODEL_PLAIN : MODEL_GUIDED);
    }
    return search;
}

Ending search_ending(const Search *search) {
    return search->ending;
}

Standing search_standing(const Search *search) {
    return queue_standing(&search->queue);
}

const Study *search_study(const Search *search, int task) {
    return &search->studies[task];
}

const Families *search_families(const Search *search) {
    return &search->families;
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
    return search->queue.measurer->now(search->queue.measurer);
}

// Starting ---------------------------------------------------------------------------------------

// The costliest come first, in case time runs out.
static ProposalList baselines_due(Arena *arena, const Search *search) {
    ProposalList due = {0};
    double *cycles = arena_array(arena, double, search->count);
    for (int task = 0; task < search->count; task++) {
        const Study *study = &search->studies[task];
        if (study->seconds > 0 || study->is_retired)
            continue;
        cycles[task] = study->calls * schedule_cost(study->space, &study->best).cycles;
        Proposal baseline = {task, study->best, ORIGIN_BASELINE};
        list_push(arena, &due, baseline);
        for (int i = due.count - 1; i > 0 && cycles[due.at[i - 1].task] < cycles[task]; i--) {
            due.at[i] = due.at[i - 1];
            due.at[i - 1] = baseline;
        }
    }
    return due;
}

static double playoff_reserve(const Search *search) {
    Measurer *measurer = search->queue.measurer;
    double entered = 0, all = search_standing(search).latency;
    for (const Study *study = search->studies; study < search->studies + search->count; study++)
        entered += playoff_admits(study) ? study->calls * study->seconds : 0;
    double seconds = measurer->seconds_left(measurer) * PLAYOFF_SHARE / (1 + PLAYOFF_SHARE);
    return entered > 0 && seconds > 0 ? fmin(seconds, LONGEST_PLAYOFF) * entered / all : 0;
}

// A task with run-time dimensions has its rates measured, and takes no turns.
bool search_heeds_limits(const Search *search) {
    bool has_fixed_task = false;
    for (const Study *study = search->studies; study < search->studies + search->count; study++)
        has_fixed_task |= !study->task->dimensions.count;
    return has_fixed_task && !search->is_cold;
}

bool search_start(Search *search, Measurer *measurer, Goal goal, Error *error) {
    search->queue.measurer = measurer;
    search->queue.goal = goal.latency;
    search->started = now(search);
    double seconds = measurer->seconds_left(measurer);
    search->queue.reserve = isfinite(seconds) ? (1 - BASELINE_SHARE) * fmax(seconds, 0) : 0;
    Arena *arena = arena_create();
    bool is_well = true;
    for (ProposalList due;
         is_well && queue_budget(&search->queue) && (due = baselines_due(arena, search)).count;)
        is_well = queue_run(&search->queue, due.at, due.count, error);
    arena_destroy(arena);
    for (Study *study = search->studies; study < search->studies + search->count; study++) {
        study->is_retired |= study->seconds == 0;
        study->limit = limit_seconds(study->space, goal.roofline);
    }
    search->queue.reserve = playoff_reserve(search);
    return is_well;
}

bool search_try(Search *search, const Proposal *proposals, int count, Error *error) {
    return queue_run(&search->queue, proposals, count, error);
}

static double share_of(const Search *search, const Study *study) {
    return study->calls * study->seconds / search_standing(search).latency;
}

// Rounds -----------------------------------------------------------------------------------------

// The papers count the budget in trials, and have about a dozen rounds for each task. A budget of
// time is cut into as many, or into two where the rounds would be too small to build well.
static int round_size(const Search *search) {
    if (!search->is_cold)
        return GUIDED_ROUND;
    int64_t tasks = max_of(search->count, 1), size = search->setup.trials / tasks;
    if (!search->setup.trials) {
        int64_t share = queue_budget(&search->queue) / tasks;
        size = max_of(share / ROUNDS_PER_TASK, min_of(share / 2, SMALL_ROUND));
    }
    return (int)max_of(min_of(size, LARGEST_ROUND), 1);
}

static Turns plan_turns(const Search *search) {
    const Method *method = &search->setup.method;
    int round = round_size(search);
    int foresee = method->strategy == STRATEGY_ANSOR ? 0 : (int)fmax(round * method->foresee, 1);
    return (Turns){search->studies, search->count, round, foresee};
}

// What is known of a task takes the place of its first round.
static void skip_first_rounds(Search *search) {
    // All the tasks that are left out take under 5% of the time together.
    double negligible = search_standing(search).latency * fmin(0.005, 0.05 / search->count);
    for (Study *study = search->studies; study < search->studies + search->count; study++) {
        study->rounds = 1 + study->trials / GUIDED_ROUND;
        study->is_retired |= study->calls * study->seconds <= negligible;
        study_end_round(study);
    }
}

static bool train(Search *search, const Group *group, Error *error) {
    double start = now(search), *spent = &search->queue.counts.training_seconds;
    if (!model_is_stale(group->model, group->members) ||
        (!search->is_cold && *spent > TRAINING_SHARE * (start - search->started)))
        return true;
    bool is_trained = model_train(group->model, group->members, error);
    *spent += now(search) - start;
    return is_trained;
}

typedef List(Turn) TurnList;

// A cold round waits for what the last one taught. Guided rounds are too small to keep the cores
// busy building, so several make a batch.
static TurnList take_turns(Arena *arena, const Search *search, Turns *turns) {
    TurnList taken = {0};
    int64_t room = search->is_cold ? queue_budget(&search->queue) : queue_room(&search->queue);
    for (Turn turn; room > 0 && (turn = turns_next(turns)).task >= 0;) {
        turn.trials = (int)min_of(turn.trials, room);
        list_push(arena, &taken, turn);
        room = search->is_cold ? 0 : room - turn.trials;
    }
    return taken;
}

// The rounds that one task has in a batch are filled together, at the first of them.
static bool propose(Arena *arena, Search *search, TurnList turns, const Turn *first,
                    ProposalList *proposals, Error *error) {
    Study *study = &search->studies[first->task];
    const Group *group = group_of(search, study);
    int64_t left = queue_budget(&search->queue);
    Round round = {.task = first->task,
                   .study = study,
                   .family = group->members,
                   .model = group->model,
                   .random = &search->random,
                   .share = share_of(search, study),
                   .is_last =
                       (double)left < LAST_SHARE * (double)(left + search->queue.counts.trials)};
    int foreseen = 0;
    list_each (turn, turns) {
        if (turn->task == first->task && turn < first)
            return true;
        round.wanted += turn->task == first->task ? turn->trials : 0;
        foreseen += turn->task == first->task && turn->is_foreseen ? turn->trials : 0;
    }
    if (!train(search, group, error))
        return false;

    double start = now(search);
    round.arena = arena_create();
    bool is_filled = (search->is_cold ? round_fill_cold : round_fill_guided)(&round, error);
    list_each (proposal, round.proposals) {
        proposal->is_foreseen = foreseen-- > 0;
        list_push(arena, proposals, *proposal);
    }
    study->is_retired = !round.proposals.count;
    arena_destroy(round.arena);
    search->queue.counts.proposing_seconds += now(search) - start;
    return is_filled;
}

static void heed_limit(const Search *search, Study *study) {
    if (study->seconds < PAST_LIMIT * study->limit)
        study->limit = 0;
    study->is_retired |= !study->is_cold && study->seconds <= NEAR_LIMIT * study->limit &&
                         share_of(search, study) < HEAVY_SHARE;
}

static bool run_turns(Arena *arena, Search *search, TurnList turns, Error *error) {
    ProposalList proposals = {0};
    list_each (turn, turns)
        if (!propose(arena, search, turns, turn, &proposals, error))
            return false;
    if (!queue_run(&search->queue, proposals.at, proposals.count, error))
        return false;
    list_each (turn, turns) {
        Study *study = &search->studies[turn->task];
        study_end_round(study);
        heed_limit(search, study);
    }
    return true;
}

bool search_run(Search *search, Error *error) {
    if (!search->is_cold && !rates_measure(&search->queue, search->setup.plan->graph, error))
        return false;
    if (!search->is_cold)
        skip_first_rounds(search);
    Turns turns = plan_turns(search);
    Arena *arena = arena_create();
    bool is_well = true;
    int64_t playoff = FIRST_PLAYOFF;
    for (TurnList taken; is_well && (taken = take_turns(arena, search, &turns)).count;) {
        is_well = run_turns(arena, search, taken, error);
        if (is_well && search->queue.counts.trials >= playoff &&
            queue_budget(&search->queue) > playoff / 2) {
            is_well = search_settle(search, error);
            playoff *= 2;
        }
        arena_reset(arena);
    }
    arena_destroy(arena);
    search->ending = queue_has_reached_goal(&search->queue) ? END_GOAL
                     : queue_budget(&search->queue)         ? END_EXHAUSTED
                                                            : END_BUDGET;
    return is_well;
}

bool search_settle(Search *search, Error *error) {
    double seconds = fmin(PLAYOFF_SHARE * (now(search) - search->started), LONGEST_PLAYOFF);
    return queue_has_reached_goal(&search->queue) || playoff_run(&search->queue, seconds, error);
}
