#include "schedule/adapt.h"

#include "schedule/space.h"

#include <math.h>

Pattern pattern_of(const Space *space, const Schedule *schedule) {
    return (Pattern){schedule_ukernel(schedule, 0),
                     space_algorithm(space, schedule->winograd)->nests.count};
}

// Nothing fused and every extent at its largest, so a decision is 0 only if it is a switch or does
// not apply.
static Pattern blank_of(const Space *space, int winograd) {
    Schedule blank = {.winograd = winograd};
    schedule_repair(space, &blank);
    return pattern_of(space, &blank);
}

static bool is_extent(Decision decision) {
    return decision == DECIDE_OUTER || decision == DECIDE_ROWS || decision == DECIDE_COLUMNS ||
           decision == DECIDE_DEPTH;
}

// What kind of stage it is, as far as its decisions tell.
typedef enum { ROLE_DENSE, ROLE_REDUCING, ROLE_OTHER } Role;

static Role role_of(const Pattern *pattern, int stage) {
    const int32_t *decided = pattern->schedule.stages[stage];
    return decided[DECIDE_UNROLL]       ? ROLE_DENSE
           : decided[DECIDE_HEIGHT] > 1 ? ROLE_REDUCING
                                        : ROLE_OTHER;
}

// Whether the stages correspond one to one. A reduction may have chosen tiles of one row, so only
// the dense contractions must agree.
static bool is_parallel(const Pattern *a, const Pattern *b) {
    bool agrees = a->stages == b->stages && !a->schedule.winograd == !b->schedule.winograd;
    for (int stage = 0; agrees && stage < a->stages; stage++)
        agrees = (role_of(a, stage) == ROLE_DENSE) == (role_of(b, stage) == ROLE_DENSE);
    return agrees;
}

// For each stage of `taker`, the donor's stage that stands for it, or -1. Stages of one role are
// paired in order, from the last.
static void pair_stages(const Pattern *taker, const Pattern *donor, int *sources) {
    bool is_direct = is_parallel(taker, donor);
    for (int stage = taker->stages - 1, end = donor->stages; stage >= 0; stage--) {
        int source = end - 1;
        while (!is_direct && source >= 0 && role_of(donor, source) != role_of(taker, stage))
            source--;
        sources[stage] = source;
        end = source < 0 ? end : source;
    }
}

// Blocks and fusion mean something only among the same stages.
static bool is_about_phases(Decision decision) {
    return decision == DECIDE_FUSE || decision == DECIDE_SPLIT ||
           (is_extent(decision) && decision != DECIDE_DEPTH);
}

// The partial schedule that holds what the donor has to say.
static Schedule borrow(const Space *space, const Pattern *donor) {
    int winograd = donor->schedule.winograd, sources[MAX_STAGES];
    Pattern blank = blank_of(space, space_algorithm(space, winograd) ? winograd : 0);
    Schedule partial = schedule_undecided(blank.schedule.winograd);
    bool has_phases = is_parallel(&blank, donor);
    pair_stages(&blank, donor, sources);
    for (int stage = 0; stage < blank.stages; stage++) {
        for (Decision i = 0; sources[stage] >= 0 && i < DECISION_COUNT; i++) {
            int32_t value = donor->schedule.stages[sources[stage]][i];
            if ((value || !blank.schedule.stages[stage][i]) && (has_phases || !is_about_phases(i)))
                partial.stages[stage][i] = value;
        }
    }
    return partial;
}

static int32_t nearest(const Choices *choices, int32_t value) {
    int32_t best = choices->at[0];
    for (int i = 1; i < choices->count; i++)
        if (fabs(log((double)choices->at[i] / value)) < fabs(log((double)best / value)))
            best = choices->at[i];
    return best;
}

// Makes a partial schedule whole. An extent from another shape would leave a small last block, or
// some threads with more blocks than others.
static Schedule fit(const Space *space, Schedule partial) {
    Schedule whole = schedule_complete(space, &partial);
    for (int stage = 0; stage < pattern_of(space, &whole).stages; stage++) {
        for (Decision i = 0; i < DECISION_COUNT; i++) {
            int32_t *value = &partial.stages[stage][i];
            if (is_extent(i) && *value > 0) {
                Choices choices = schedule_choices(space, &whole, stage, i);
                *value = nearest(&choices, *value);
            }
        }
    }
    return schedule_complete(space, &partial);
}

Schedule schedule_adapt(const Space *space, const Pattern *donor) {
    return fit(space, borrow(space, donor));
}

static Schedule adapt_only(const Space *space, const Pattern *donor, bool (*is_kept)(Decision)) {
    Schedule partial = borrow(space, donor);
    for (int stage = 0; stage < MAX_STAGES; stage++)
        for (Decision i = 0; i < DECISION_COUNT; i++)
            if (!is_kept(i))
                partial.stages[stage][i] = UNDECIDED;
    return schedule_complete(space, &partial);
}

static bool is_fusion(Decision decision) {
    return decision == DECIDE_FUSE;
}

static bool suits_any_shape(Decision decision) {
    return !is_extent(decision) && decision != DECIDE_SPLIT;
}

Schedule schedule_adapt_tiles(const Space *space, const Pattern *donor) {
    return adapt_only(space, donor, suits_any_shape);
}

static bool has_same_phases(const Pattern *a, const Pattern *b) {
    bool agrees = is_parallel(a, b) && a->schedule.winograd == b->schedule.winograd;
    for (int i = 0; agrees && i < a->stages; i++)
        agrees = a->schedule.stages[i][DECIDE_FUSE] == b->schedule.stages[i][DECIDE_FUSE];
    return agrees;
}

static int32_t scaled(int32_t value, int32_t before, int32_t after) {
    if (!value || !before || !after)
        return value;
    return (int32_t)fmin(ceil((double)value * after / before), INT32_MAX / 2);
}

static void change_stage(int32_t *decided, const int32_t *before, const int32_t *after) {
    for (Decision i = 0; i < DECISION_COUNT; i++)
        if (before[i] != after[i])
            decided[i] = is_extent(i) ? scaled(decided[i], before[i], after[i]) : after[i];
    if (before[DECIDE_WIDTH] != after[DECIDE_WIDTH] ||
        before[DECIDE_HEIGHT] != after[DECIDE_HEIGHT]) { // a tile's sides are chosen together
        decided[DECIDE_WIDTH] = after[DECIDE_WIDTH];
        decided[DECIDE_HEIGHT] = after[DECIDE_HEIGHT];
    }
}

Schedule schedule_adapt_change(const Space *space, const Schedule *start, const Pattern *before,
                               const Pattern *after) {
    if (!has_same_phases(before, after)) // then no other decision compares with its earlier value
        return adapt_only(space, after, is_fusion);
    Pattern blank = blank_of(space, start->winograd);
    int sources[MAX_STAGES];
    pair_stages(&blank, after, sources);
    Schedule changed = *start;
    for (int stage = 0; stage < blank.stages; stage++)
        if (sources[stage] >= 0)
            change_stage(changed.stages[stage], before->schedule.stages[sources[stage]],
                         after->schedule.stages[sources[stage]]);
    Schedule fitted = fit(space, changed);
    for (int stage = 0; stage < blank.stages; stage++) // what did not change needs no fitting
        for (Decision i = 0; i < DECISION_COUNT; i++)
            if (changed.stages[stage][i] != start->stages[stage][i])
                changed.stages[stage][i] = fitted.stages[stage][i];
    schedule_repair(space, &changed);
    return changed;
}
