// Random schedules of the GPU space against the evaluator, through OpenCL; and what the space
// promises about NVIDIA's GPUs. KINTUNE_SEED and KINTUNE_ROUNDS make it look elsewhere and for
// longer, at every kind of model. KINTUNE_GPU=cuda runs it on a CUDA device, and an argument such
// as 'tensor*' picks tests by name.
#include "support/test.h"

#include "backend/backend.h"
#include "base/file.h"
#include "lower/kernel.h"
#include "lower/loops.h"
#include "measure/expected.h"
#include "schedule/gpu/tensor.h"
#include "support/random_models.h"
#include "support/random_schedules.h"

#include <stdlib.h>

// PoCL keeps its compiler to the end, and gives threads signal stacks of its own.
#ifdef __SANITIZE_ADDRESS__
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "detect_leaks=0:use_sigaltstack=0";
}
#endif

static Target target_named(const char *name) {
    Error error;
    Target target;
    if (!target_find(name, &target, &error))
        test_stop("%s", error.message);
    return target;
}

// PoCL takes long over each kernel, so an ordinary run has only some kinds of model.
static Coverage try_schedules(int first_kind, int kind_step, bool has_ranges) {
    Target target = target_named(getenv("KINTUNE_GPU") ? getenv("KINTUNE_GPU") : "opencl");
    if (!target.runs_here)
        test_stop("%s; PoCL will do", target.absence);
    Coverage seen = {0};
    long seed = setting("KINTUNE_SEED", 1), rounds = setting("KINTUNE_ROUNDS", 0);
    if (!rounds)
        run_batch((uint64_t)seed, &target, first_kind, kind_step, has_ranges, &seen);
    for (long round = seed; round < seed + rounds; round++)
        run_batch((uint64_t)round, &target, 0, 1, has_ranges, &seen);
    return seen;
}

static void random_schedules_match_the_evaluator(void **state) {
    (void)state;
    Coverage seen = try_schedules(1, 2, false);
    assert_true(seen.algorithms > 1U << ALGORITHM_DIRECT);
    for (int i = 0; i < DECISION_COUNT; i++) {
        bool is_switch = i == DECIDE_FUSE || i == DECIDE_SWEEP || i == DECIDE_PREFETCH;
        assert_true(i == DECIDE_OUTER || i == DECIDE_DECODE ||
                    (is_switch ? seen.most[i] == 1 : seen.most[i] > seen.least[i]));
    }
}

static void ukernels_match_the_evaluator_at_random_sizes(void **state) {
    (void)state;
    Coverage seen = try_schedules(0, 4, true);
    assert_true(seen.ran[0] && seen.ran[1]);
}

static void attention_matches_the_evaluator(void **state) {
    (void)state;
    Target target = target_named(getenv("KINTUNE_GPU") ? getenv("KINTUNE_GPU") : "opencl");
    long seed = setting("KINTUNE_SEED", 1);
    Coverage seen = {0};
    for (long round = seed; round < seed + setting("KINTUNE_ROUNDS", 1); round++)
        for (int has_ranges = 0; has_ranges < 2; has_ranges++)
            run_attention_batch((uint64_t)round, &target, has_ranges, &seen);
    assert_true(seen.algorithms > 1U << ALGORITHM_DIRECT);
}

// [rows, steps] by constant [steps, columns].
static const Space *product_space(Pool *pool, const Target *target, int64_t rows, int64_t steps,
                                  int64_t columns) {
    Indices shape = indices_of_numbers(pool, (int64_t[]){rows, steps, columns}, 3);
    Indices all = indices_axes(pool, "i", &shape);
    Tensor *x = tensor_create(pool, "x", TYPE_F32, &(Indices){2, {shape.at[0], shape.at[1]}});
    Tensor *w = tensor_create(pool, "w", TYPE_F32, &(Indices){2, {shape.at[1], shape.at[2]}});
    w->is_constant = true;
    const Expr *term =
        expr_binary(pool, OP_MUL, expr_load(pool, x, &(Indices){2, {all.at[0], all.at[1]}}),
                    expr_load(pool, w, &(Indices){2, {all.at[1], all.at[2]}}));
    Stage *stage = stage_create(pool, "y", &(Indices){2, {all.at[0], all.at[2]}},
                                expr_reduce(pool, OP_ADD, &(Indices){1, {all.at[1]}}, term));
    return space_create(pool, task_create(pool, &(StageList){&stage, 1, 1}, &(TensorList){0}),
                        target, 1);
}

// The same with TF32 allowed.
static const Space *tensor_space(Pool *pool, const Target *target, int64_t rows, int64_t steps,
                                 int64_t columns) {
    const Task *task = product_space(pool, target, rows, steps, columns)->task;
    task->stages.at[0]->may_use_tensor_cores = true;
    return space_create(pool, task, target, 1);
}

static const Grid *first_grid(Pool *pool, const Space *space, Schedule schedule) {
    return kernel_lower(pool, space, &schedule)->phases.at[0]->grid;
}

// The figures are the least that OpenCL's usual devices allow, and that CUDA's do from sm_80 on.
static void every_schedule_fits_a_block(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int threads, bytes;
    } limits[] = {{"opencl", 256, 32768}, {"cuda:sm_90", 1024, 101376}};
    for (int i = 0; i < COUNT_OF(limits); i++) {
        Pool *pool = pool_create(NULL);
        Target target = target_named(limits[i].name);
        const Space *space = product_space(pool, &target, 1000, 3000, 777);
        Random random = {1};
        for (int turn = 0; turn < 150; turn++) {
            const Grid *grid = first_grid(pool, space, schedule_sample(space, &random));
            assert_in_range(grid->threads, 1, limits[i].threads);
            assert_in_range(grid->local_bytes, 1, limits[i].bytes);
        }
        pool_destroy(pool);
    }
}

static void defaults_suit_the_shape(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Target target = target_named("cuda:sm_90");
    Schedule large = schedule_default(product_space(pool, &target, 4096, 4096, 4096));
    assert_true(large.ukernels[0].decisions[0][DECIDE_HEIGHT] *
                    large.ukernels[0].decisions[0][DECIDE_WIDTH] >=
                64);
    assert_true(large.ukernels[0].decisions[0][DECIDE_PREFETCH] &&
                large.ukernels[0].decisions[0][DECIDE_SPLIT] == 1);
    Schedule deep = schedule_default(product_space(pool, &target, 8, 65536, 64));
    assert_true(deep.ukernels[0].decisions[0][DECIDE_SPLIT] >= 8);
    pool_destroy(pool);
}

static void indices_are_wide_only_where_they_must_be(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Target target = target_named("cuda:sm_80");
    for (int bits = 20; bits <= 22; bits += 2) { // 2^30 and 2^32 elements
        const Space *space = product_space(pool, &target, (int64_t)1 << bits, 1024, 64);
        assert_int_equal(first_grid(pool, space, schedule_default(space))->has_wide_indices,
                         bits == 22);
    }
    pool_destroy(pool);
}

// test_tensor_cores.py runs this under the stand-in driver.
static void tensor_schedules_match_the_evaluator(void **state) {
    (void)state;
    Target target = target_named(getenv("KINTUNE_GPU") ? getenv("KINTUNE_GPU") : "opencl");
    if (!target.runs_here || !target.gpu.tensor_rate)
        skip();
    Coverage seen = {0};
    long seed = setting("KINTUNE_SEED", 1), rounds = setting("KINTUNE_ROUNDS", 0);
    for (long round = seed; round < seed + max_of(rounds, 1); round++) {
        run_tensor_batch((uint64_t)round, &target, 0, rounds ? 1 : 3, false, &seen);
        run_tensor_batch((uint64_t)round, &target, rounds ? 0 : 1, rounds ? 1 : 3, true, &seen);
    }
    const Decision varied[] = {DECIDE_HEIGHT, DECIDE_WIDTH, DECIDE_PREFETCH, DECIDE_SPLIT};
    for (int i = 0; i < COUNT_OF(varied); i++)
        assert_true(seen.most[varied[i]] > 1);
}

static void tensor_schedules_fit_a_block_and_are_the_default(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Target target = target_named("cuda:sm_80");
    const Space *space = tensor_space(pool, &target, 4096, 4096, 4096);
    Ukernel chosen = schedule_default(space).ukernels[0];
    assert_true(algorithm_numbered(chosen.algorithm)->uses_tensor_cores);
    assert_true(chosen.decisions[0][DECIDE_HEIGHT] * chosen.decisions[0][DECIDE_WIDTH] >= 8);
    assert_true(chosen.decisions[0][DECIDE_PREFETCH]);
    Random random = {1};
    for (int turn = 0; turn < 60; turn++) {
        Schedule schedule = schedule_sample(space, &random);
        if (schedule.ukernels[0].algorithm != chosen.algorithm)
            continue;
        const Grid *grid = first_grid(pool, space, schedule);
        assert_true(grid->threads % 32 == 0 && grid->threads * 255 <= 65536);
        assert_in_range(grid->local_bytes, 1, 101376);
    }
    assert_int_equal(product_space(pool, &target, 4096, 4096, 4096)->pipelines.count, 1);
    pool_destroy(pool);
}

static bool passes_check(Pool *pool, const Space *space, float factor) {
    Expected expected;
    assert_true(expected_evaluate(pool->arena, space->task, 0, true, &expected, &(Error){0}));
    float *output = arena_copy(pool->arena, expected.output, tensor_bytes(space->task->output));
    for (int64_t i = 0; i < tensor_elements(space->task->output); i++)
        output[i] *= factor;
    return expected_matches(&expected, output, &(Error){0});
}

static void tensor_candidates_are_held_to_their_own_bound(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    Target target = target_named("cuda:sm_80");
    assert_true(passes_check(pool, tensor_space(pool, &target, 8, 16, 8), 1.0015F));
    assert_false(passes_check(pool, tensor_space(pool, &target, 8, 16, 8), 1.003F));
    assert_false(passes_check(pool, product_space(pool, &target, 8, 16, 8), 1.0015F));
    pool_destroy(pool);
}

// The stand-in checks the banks of ldmatrix. It cannot see these reads, which are ordinary ones.
static void tensor_reads_by_element_meet_in_no_bank(void **state) {
    (void)state;
    Pool *pool = pool_create(NULL);
    for (int side = 16; side <= 256; side += 16) {
        uint32_t banks = 0;
        for (int lane = 0; lane < 32; lane++) {
            const Index *offset = tensor_offset(
                pool, &(Form){.fragments = TYPE_F32}, &(Tiling){{side}, .depth = 8}, LEFT,
                index_constant(pool, side - 8 + lane / 4), index_constant(pool, 4 + lane % 4));
            banks |= 1U << index_value(offset) % 32;
        }
        assert_int_equal(banks, UINT32_MAX);
    }
    pool_destroy(pool);
}

int main(int count, char **words) {
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    Arena *arena = arena_create();
    Error error;
    const char *cache = folder_temporary(arena, &error);
    setenv("POCL_CACHE_DIR", cache ? cache : "", 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_schedules_match_the_evaluator),
        cmocka_unit_test(ukernels_match_the_evaluator_at_random_sizes),
        cmocka_unit_test(attention_matches_the_evaluator),
        cmocka_unit_test(every_schedule_fits_a_block),
        cmocka_unit_test(defaults_suit_the_shape),
        cmocka_unit_test(indices_are_wide_only_where_they_must_be),
        cmocka_unit_test(tensor_schedules_match_the_evaluator),
        cmocka_unit_test(tensor_schedules_fit_a_block_and_are_the_default),
        cmocka_unit_test(tensor_candidates_are_held_to_their_own_bound),
        cmocka_unit_test(tensor_reads_by_element_meet_in_no_bank),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    arena_destroy(arena);
    return failures;
}
