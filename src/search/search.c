#include "search/search.h"

#include "base/number.h"
#include "search/queue.h"
#include "search/turns.h"

#include <math.h>

// Of the time, at most. Where building is slow, trials of heavy tasks are worth more than baselines
// of light ones.
#define BASELINE_SHARE 0.5

enum { FIRST_PLAYOFF = 512 }; // trials; a long search has one whenever their number has doubled

static ModelGroup *group_of(const Search *search, const Study *study) {
    return &search->groups[search->strategy->has_one_model ? 0 : study->family];
}

Search *search_open(Arena *arena, const SearchSetup *setup, Error *error) {
    const Plan *plan = setup->plan;
    if (!store_add_model(setup->archive.store, setup->archive.platform, plan, setup->name, error))
        return NULL;
    int count = plan->tasks.count;
    Search *search = arena_new(arena, Search);
    *search = (Search){.setup = *setup,
                       .strategy = setup->method.strategy,
                       .studies = arena_array(arena, Study, count),
                       .count = count,
                       .families = families_form(arena, setup->spaces, count, setup->method.rule),
                       .groups = arena_array(arena, ModelGroup, count),
                       .random = {setup->seed}};
    for (int i = 0; i < count; i++) {
        Study *study = &search->studies[i];
        if (!study_open(study, arena, &plan->tasks.at[i], setup->spaces[i], &search->setup.archive,
                        search->strategy->starts_warm, error))
            return NULL;
        study->subspace = setup->subspaces ? setup->subspaces[i] : NULL;
        study->family = search->families.of_task[i];
        ModelGroup *group = group_of(search, study);
        list_push(arena, &group->members, study);
        if (!group->model)
            group->model = model_create(arena, search->strategy->model);
    }
    return search;
}

int search_bests(const Search *search, Schedule *schedules) {
    int improved = 0;
    for (int i = 0; i < search->count; i++) {
        schedules[i] = search->studies[i].best;
        improved += study_has_improved(&search->studies[i]);
    }
    return improved;
}

// Starting ---------------------------------------------------------------------------------------

static double cycles_of(const Study *study) {
    return study->calls * schedule_cost(study->space, &study->best).cycles;
}

// The costliest come first, in case time runs out.
static ProposalList baselines_due(Arena *arena, const Search *search) {
    ProposalList due = {0};
    for (int task = 0; task < search->count; task++) {
        const Study *study = &search->studies[task];
        if (study->seconds == 0 && !study->is_retired)
            list_push(arena, &due, (Proposal){task, study->best, ORIGIN_BASELINE});
    }
    list_sort(due, baseline, -cycles_of(&search->studies[baseline->task]));
    return due;
}

bool search_start(Search *search, Measurer *measurer, double goal, Error *error) {
    search->measurer = measurer;
    search->goal = goal;
    search->started = queue_now(search);
    double seconds = measurer->seconds_left(measurer);
    search->reserve = isfinite(seconds) ? (1 - BASELINE_SHARE) * fmax(seconds, 0) : 0;
    SCRATCH(arena);
    bool is_well = true;
    for (ProposalList due;
         is_well && queue_budget(search) && (due = baselines_due(arena, search)).count;)
        is_well = search_try(search, due.at, due.count, error);
    for (Study *study = search->studies; study < search->studies + search->count; study++)
        study->is_retired |= study->seconds == 0;
    search->reserve = search->strategy->has_playoff ? playoff_reserve(search) : 0;
    return is_well;
}

double search_share(const Search *search, const Study *study) {
    return study->calls * study->seconds / search_standing(search).latency;
}

// Rounds -----------------------------------------------------------------------------------------

static bool train(Search *search, const ModelGroup *group, Error *error) {
    double start = queue_now(search), *spent = &search->counts.training_seconds;
    if (!model_is_stale(group->model, group->members) ||
        *spent > search->strategy->training_share * (start - search->started))
        return true;
    bool is_trained = model_train(group->model, group->members, error);
    *spent += queue_now(search) - start;
    return is_trained;
}

typedef List(Turn) TurnList;

static TurnList take_turns(Arena *arena, const Search *search, Turns *turns) {
    TurnList taken = {0};
    bool takes_several = search->strategy->batches_rounds;
    int64_t room = takes_several ? queue_room(search) : queue_budget(search);
    for (Turn turn; room > 0 && (turn = turns_next(turns)).task >= 0;) {
        turn.trials = (int)min_of(turn.trials, room);
        list_push(arena, &taken, turn);
        room = takes_several ? room - turn.trials : 0;
    }
    return taken;
}

// The rounds that one task has in a batch are filled together, at the first of them.
static bool propose(Arena *arena, Search *search, TurnList turns, const Turn *first,
                    ProposalList *proposals, Error *error) {
    Study *study = &search->studies[first->task];
    const ModelGroup *group = group_of(search, study);
    Round round = {.task = first->task,
                   .study = study,
                   .family = group->members,
                   .model = group->model,
                   .random = &search->random,
                   .left_out = search->strategy->left_out,
                   .share = search_share(search, study)};
    int foreseen = 0;
    list_each (turn, turns) {
        if (turn->task == first->task && turn < first)
            return true;
        round.wanted += turn->task == first->task ? turn->trials : 0;
        foreseen += turn->task == first->task && turn->is_foreseen ? turn->trials : 0;
    }
    if (!train(search, group, error))
        return false;

    double start = queue_now(search);
    round.arena = arena_create();
    bool is_filled = search->strategy->fill_round(&round, error);
    list_each (proposal, round.proposals) {
        proposal->is_foreseen = foreseen-- > 0;
        list_push(arena, proposals, *proposal);
    }
    study->is_retired = !round.proposals.count;
    arena_destroy(round.arena);
    search->counts.proposing_seconds += queue_now(search) - start;
    return is_filled;
}

static bool run_turns(Arena *arena, Search *search, TurnList turns, Error *error) {
    ProposalList proposals = {0};
    list_each (turn, turns)
        if (!propose(arena, search, turns, turn, &proposals, error))
            return false;
    if (!search_try(search, proposals.at, proposals.count, error))
        return false;
    list_each (turn, turns)
        study_end_round(&search->studies[turn->task]);
    return true;
}

bool search_run(Search *search, Error *error) {
    const Strategy *strategy = search->strategy;
    if (strategy->begin && !strategy->begin(search, error))
        return false;
    int round = strategy->round_size(search);
    int foresee = strategy->foresees ? (int)fmax(round * search->setup.method.foresee, 1) : 0;
    Turns turns = {search->studies, search->count, round, foresee};
    SCRATCH(arena);
    bool is_well = true;
    int64_t playoff = FIRST_PLAYOFF;
    for (TurnList taken; is_well && (taken = take_turns(arena, search, &turns)).count;) {
        is_well = run_turns(arena, search, taken, error);
        if (is_well && search->counts.trials >= playoff && queue_budget(search) > playoff / 2) {
            is_well = search_settle(search, error);
            playoff *= 2;
        }
        arena_reset(arena);
    }
    search->ending = queue_has_reached_goal(search) ? END_GOAL
                     : queue_budget(search)         ? END_EXHAUSTED
                                                    : END_BUDGET;
    return is_well;
}

bool search_settle(Search *search, Error *error) {
    return !search->strategy->has_playoff || queue_has_reached_goal(search) ||
           playoff_run(search, error);
}
