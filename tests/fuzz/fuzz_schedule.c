// Schedule text, against a task of every kind. Text that is accepted must print as itself and
// lower, and any pattern must adapt to a legal schedule.
#include "fuzz/fuzz.h"

#include "lower/kernel.h"
#include "passes/plan.h"
#include "schedule/adapt.h"
#include "support/random_models.h"

#include <assert.h>
#include <string.h>

static Pool *lasting;
static List(const Space *) spaces;

static void make_spaces(void) {
    static Target targets[2];
    Error error;
    bool are_known = target_find("x86-64-v4", &targets[0], &error) &&
                     target_find("armv8-a", &targets[1], &error);
    assert(are_known);
    lasting = pool_create(NULL);
    Random random = {1};
    for (int kind = 0; kind < MODEL_KINDS; kind++) {
        const Plan *plan = plan_create(random_model(lasting, kind, &random), &error);
        list_each (entry, plan->tasks) {
            const Space *space = space_create(lasting, entry->task, &targets[spaces.count % 2], 2);
            list_push(lasting->arena, &spaces, space);
        }
    }
}

static void check_legal(Arena *arena, const Space *space, const Schedule *schedule) {
    Text text = {.arena = arena};
    schedule_print(&text, space, schedule);
    Schedule again;
    Error error;
    bool is_parsed = schedule_parse(space, text_string(&text), &again, &error);
    assert(is_parsed && memcmp(&again, schedule, sizeof again) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!lasting)
        make_spaces();
    Pool *pool = pool_create(lasting);
    const char *text = memcpy(arena_alloc(pool->arena, size + 1), bytes, size);
    Error error;
    Schedule schedule;
    int chosen = (int)(size % (size_t)spaces.count); // one is enough for the slow steps
    for (int i = 0; i < spaces.count; i++) {
        const Space *space = spaces.at[(chosen + i) % spaces.count];
        if (schedule_parse(space, text, &schedule, &error)) {
            check_legal(pool->arena, space, &schedule);
            kernel_lower(pool, space, &schedule);
            break;
        }
    }
    Pattern pattern;
    if (pattern_parse(text, &pattern, &error)) {
        schedule = schedule_adapt(spaces.at[chosen], &pattern);
        check_legal(pool->arena, spaces.at[chosen], &schedule);
    }
    pool_destroy(pool);
    return 0;
}
