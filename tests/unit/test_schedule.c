// Schedule text, and what the passes make of the patterns that speed depends on.
#include "support/test.h"

#include "backend/backend.h"
#include "passes/plan.h"
#include "schedule/cost.h"
#include "support/random_models.h"

static const Plan *plan_of(Pool *pool, ModelKind kind, uint64_t seed) {
    Error error;
    const Plan *plan = plan_create(random_model(pool, kind, &(Random){seed}), &error);
    assert_non_null(plan);
    return plan;
}

static const Space *space_of(Pool *pool, ModelKind kind, uint64_t seed) {
    Error error;
    Target *target = arena_new(pool->arena, Target);
    assert_true(target_find("native", target, &error));
    return space_create(pool, plan_of(pool, kind, seed)->tasks.at[0].task, target, 2);
}

static void bad_text_is_refused_with_its_reason(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"", "is not an algorithm"},
        {"winograd4 | | |", "\"winograd4\" is not an algorithm for this task"},
        {"direct", "expected 1 stages"},
        {"direct rows=1 |", "expected 1 stages"},
        {"direct | |", "expected 1 stages"},
        {"direct | colour=1", "\"colour=1\" is not a decision"},
        {"direct | rows", "\"rows\" is not a decision"},
        {"direct | rows=-1", "whole number"},
        {"direct | rows=1);", "whole number"},
        {"direct | rows=99999999999", "at most 9 digits"},
        {"direct | rows=1 rows=2", "twice"},
        {"direct | fuse=1", "fuse=1 is not legal in stage 1"},
    };
    Pool *pool = pool_create(NULL);
    const Space *space = space_of(pool, MODEL_DENSE, 1);
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        Schedule schedule;
        Error error;
        assert_false(schedule_parse(space, CASES[i][0], &schedule, &error));
        assert_contains(error.message, CASES[i][1]);
    }
    pool_destroy(pool);
}

static void the_default_is_near_the_cheapest(void **state) {
    (void)state;
    for (int kind = 0; kind < MODEL_KINDS; kind++) {
        Pool *pool = pool_create(NULL);
        const Space *space = space_of(pool, kind, 2);
        Schedule chosen = schedule_default(space), again = schedule_default(space);
        assert_memory_equal(&chosen, &again, sizeof chosen);
        Random random = {3};
        for (int i = 0; i < 50; i++) {
            Schedule other = schedule_sample(space, &random);
            assert_true(schedule_cost(space, &chosen).cycles <=
                        1.25 * schedule_cost(space, &other).cycles);
        }
        pool_destroy(pool);
    }
}

static void runners_up_follow_the_default_by_cost(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Space *space = (Space *)space_of(pool, MODEL_THREE_BY_THREE, 2);
    RunnersUp found = schedule_runners_up(space);
    assert_true(found.count >= space->pipelines.count - 1 && found.count > 1);
    Ukernel before = schedule_default(space).ukernels[0];
    list_each (ukernel, found) {
        assert_true(ukernel_cost(space, ukernel).cycles >= ukernel_cost(space, &before).cycles);
        assert_memory_not_equal(ukernel, &before, sizeof before);
        before = *ukernel;
    }
    spaces_learn_defaults(&space, 1);
    RunnersUp learnt = schedule_runners_up(space);
    assert_int_equal(learnt.count, found.count);
    assert_memory_equal(learnt.at, found.at, (size_t)found.count * sizeof before);
    pool_destroy(pool);
}

static void whole_patterns_are_one_call(void **state) {
    (void)state;
    static const struct {
        ModelKind kind;
        const char *family;
    } CASES[] = {
        {MODEL_THREE_BY_THREE, "conv"}, {MODEL_DENSE, "matmul"}, {MODEL_ATTENTION, "matmul"}};
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        Pool *pool = pool_create(NULL);
        const Plan *plan = plan_of(pool, CASES[i].kind, 4);
        assert_int_equal(plan->calls.count, 1);
        assert_int_equal(plan->workspace_bytes, 0);
        assert_string_equal(plan->tasks.at[0].task->family, CASES[i].family);
        pool_destroy(pool);
    }
}

static void a_concatenation_is_written_in_place(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    const Plan *plan = plan_of(pool, MODEL_BRANCHES, 6);
    assert_int_equal(plan->calls.count, 3); // two convolutions and their reader
    const Call *calls = plan->calls.at;
    const Tensor *first = plan->tasks.at[calls[0].task].task->output;
    size_t channels = (size_t)first->shape.at[first->shape.count - 1]->max; // they come last
    assert_int_equal(calls[0].output.offset, calls[2].inputs[0].offset);
    assert_int_equal(calls[1].output.offset, calls[0].output.offset + channels * sizeof(float));
    pool_destroy(pool);
}

static void a_digest_depends_on_the_task_alone(void **state) {
    (void)state;
    Pool *one = pool_create(NULL), *other = pool_create(NULL);
    const char *unrelated = plan_of(other, MODEL_BOTTLENECK, 7)->tasks.at[0].task->digest.hex;
    const char *digest = plan_of(one, MODEL_BOTTLENECK, 6)->tasks.at[0].task->digest.hex;
    assert_string_equal(plan_of(other, MODEL_BOTTLENECK, 6)->tasks.at[0].task->digest.hex, digest);
    assert_string_not_equal(unrelated, digest);
    pool_destroy(one);
    pool_destroy(other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_text_is_refused_with_its_reason),
        cmocka_unit_test(the_default_is_near_the_cheapest),
        cmocka_unit_test(runners_up_follow_the_default_by_cost),
        cmocka_unit_test(whole_patterns_are_one_call),
        cmocka_unit_test(a_concatenation_is_written_in_place),
        cmocka_unit_test(a_digest_depends_on_the_task_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
