// The main test of the compiler: random schedules on odd shapes, at every vector width, against the
// evaluator; and the same for tasks with run-time dimensions, at random sizes. KINTUNE_SEED and
// KINTUNE_ROUNDS make it look elsewhere and for longer.
#include "support/test.h"

#include "compute/evaluate.h"
#include "emit/emit.h"
#include "passes/plan.h"
#include "runtime/call.h"
#include "schedule/samples.h"
#include "schedule/synthesis.h"
#include "support/generated.h"
#include "support/random_models.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xff, SOURCES = 2, SIZES_TRIED = 6 };

typedef struct {
    const Kernel *kernel;
    const char *text;
    const Space *space;
    Schedule schedule;
} Case;

typedef struct {
    Pool *pool;
    Random random;
    List(Case) cases;
    Text sources[SOURCES];
} Batch;

// What the schedules have had in them, so that the test cannot pass by trying too little.
typedef struct {
    int32_t least[DECISION_COUNT], most[DECISION_COUNT];
    bool winograd[5];
    bool ran[MAX_UKERNELS], ran_empty;
} Coverage;

static long setting(const char *name, long otherwise) {
    return getenv(name) ? strtol(getenv(name), NULL, 10) : otherwise;
}

static void *poisoned(Arena *arena, size_t bytes) {
    return memset(arena_alloc(arena, bytes), POISON, bytes);
}

static void add_case(Batch *batch, const Space *space, const Schedule *schedule, Coverage *seen) {
    Text text = {.arena = batch->pool->arena};
    schedule_print(&text, space, schedule);
    Schedule parsed;
    Error error;
    if (!schedule_parse(space, text_string(&text), &parsed, &error))
        test_stop("%s: %s", text_string(&text), error.message);
    assert_memory_equal(&parsed, schedule, sizeof parsed);

    seen->winograd[schedule->winograd] = true;
    for (int stage = 0; stage < MAX_STAGES; stage++) {
        for (int i = 0; i < DECISION_COUNT; i++) {
            int32_t value = schedule->stages[stage][i];
            seen->most[i] = value > seen->most[i] ? value : seen->most[i];
            seen->least[i] =
                value && (value < seen->least[i] || !seen->least[i]) ? value : seen->least[i];
        }
    }
    const Kernel *kernel = kernel_lower(batch->pool, space, schedule);
    emit_kernel(&batch->sources[batch->cases.count % SOURCES], kernel,
                arena_format(text.arena, "case%d", batch->cases.count));
    list_push(text.arena, &batch->cases, (Case){kernel, text_string(&text), space, *schedule});
}

static void add_model(Batch *batch, int kind, const Target *target, Coverage *seen) {
    Error error;
    const Plan *plan = plan_create(random_model(batch->pool, kind, &batch->random), &error);
    assert_non_null(plan);
    list_each (entry, plan->tasks) {
        Random *random = &batch->random;
        const Space *space =
            space_create(batch->pool, entry->task, target, 1 + (int)random_below(random, 4));
        Schedule schedule = schedule_sample(space, random);
        add_case(batch, space, &schedule, seen);
        schedule =
            random_below(random, 2) ? schedule_default(space) : schedule_sample(space, random);
        if (random_below(random, 2))
            schedule = schedule_mutate(space, &schedule, random);
        add_case(batch, space, &schedule, seen);
    }
}

// Random uKernels, with rates that give each its turn.
static Schedule random_ukernels(const Space *space, Random *random) {
    Schedule schedule = schedule_sample(space, random);
    Samples samples = samples_choose(space);
    for (int wanted = (int)random_below(random, 3); schedule.other_count < wanted;) {
        Schedule other = schedule_sample(space, random);
        if (other.winograd == schedule.winograd)
            memcpy(schedule.others[schedule.other_count++], other.stages, sizeof other.stages);
    }
    for (int i = 0; schedule.other_count && i < samples.count; i++) {
        schedule.extents[i] = samples.at[i].extent;
        for (int number = 0; number <= schedule.other_count; number++)
            schedule.rates[number][i] = (int32_t)random_below(random, FULL_MARKS + 1);
    }
    schedule_repair(space, &schedule);
    return schedule;
}

static void add_ranged_model(Batch *batch, int kind, const Target *target, Coverage *seen) {
    Error error;
    Random *random = &batch->random;
    const Plan *plan = plan_create(random_ranged_model(batch->pool, kind, random), &error);
    assert_non_null(plan);
    list_each (entry, plan->tasks) {
        const Space *space =
            space_create(batch->pool, entry->task, target, 1 + (int)random_below(random, 4));
        Schedule schedule = random_below(random, 3) && entry->task->dimensions.count
                                ? random_ukernels(space, random)
                                : schedule_default(space);
        add_case(batch, space, &schedule, seen);
    }
}

static void *evaluate_task(Arena *arena, const Task *task, const void **inputs) {
    Map data = {.arena = arena};
    for (int i = 0; i < task->inputs.count; i++)
        map_put(&data, task->inputs.at[i], inputs[i]);
    list_each (stage, task->stages) {
        Error error;
        void *elements = poisoned(arena, tensor_bytes((*stage)->output));
        assert_true(evaluate_stage(*stage, &data, elements, &error));
        map_put(&data, (*stage)->output, elements);
    }
    return map_get(&data, task->output);
}

// The threads take turns, last first, each with a scratch that holds nothing of use.
static void *run_kernel(Arena *arena, const Kernel *kernel, void *library, int number,
                        const void **inputs, const Task *sized, const int64_t *dimensions,
                        int threads) {
    void **buffers = arena_array(arena, void *, kernel->arguments.count), *output = NULL;
    for (int i = 0; i < kernel->arguments.count; i++) {
        const Argument *argument = &kernel->arguments.at[i];
        const Tensor *tensor = argument->kind == ARGUMENT_OUTPUT ? sized->output : argument->tensor;
        buffers[i] = argument->kind == ARGUMENT_INPUT ? (void *)inputs[argument->input]
                                                      : poisoned(arena, tensor_bytes(tensor));
        if (argument->kind == ARGUMENT_PREPARED)
            kernel_prepare(kernel, argument, inputs, buffers[i]);
        output = argument->kind == ARGUMENT_OUTPUT ? buffers[i] : output;
    }
    int32_t out_of_range = 0;
    KtCall call = {.buffers = buffers,
                   .dimensions = dimensions,
                   .shared = poisoned(arena, kernel->shared_bytes),
                   .out_of_range = &out_of_range,
                   .threads = threads};
    for (int phase = 0; phase < kernel->phases.count; phase++) {
        KtPhase *function =
            (KtPhase *)dlsym(library, arena_format(arena, "case%d_%d", number, phase));
        assert_non_null(function);
        for (call.thread = threads - 1; call.thread >= 0; call.thread--) {
            call.scratch = poisoned(arena, kernel->scratch_bytes);
            function(&call);
        }
    }
    assert_int_equal(out_of_range, 0);
    return output;
}

static double element(const Tensor *tensor, const void *elements, int64_t offset) {
    return scalar_cast(tensor->type, TYPE_F64, scalar_read(tensor->type, elements, offset)).f;
}

static void check_at(Batch *batch, int number, void *library, const int64_t *dimensions) {
    Arena *arena = arena_create();
    const Case *tried = &batch->cases.at[number];
    Pool *pool = pool_create(batch->pool);
    const Task *task = tried->kernel->task;
    task = dimensions ? task_at(pool, task, dimensions) : task;
    const void **inputs = arena_array(arena, const void *, task->inputs.count);
    for (int i = 0; i < task->inputs.count; i++) {
        inputs[i] = arena_alloc(arena, tensor_bytes(task->inputs.at[i]));
        random_fill(task->inputs.at[i], (void *)inputs[i], &batch->random);
    }
    int threads = 1 + (int)random_below(&batch->random, 4);
    const void *wanted = evaluate_task(arena, task, inputs);
    const void *got =
        run_kernel(arena, tried->kernel, library, number, inputs, task, dimensions, threads);

    // The gaps in a piece of a concatenation are poison in both.
    int64_t count = (int64_t)(tensor_bytes(task->output) / type_size(task->output->type));
    double largest = 1;
    for (int64_t i = 0; i < count; i++)
        largest = isfinite(element(task->output, wanted, i))
                      ? fmax(largest, fabs(element(task->output, wanted, i)))
                      : largest;
    for (int64_t i = 0; i < count; i++) {
        double want = element(task->output, wanted, i), have = element(task->output, got, i);
        if (!(fabs(want - have) <= 2e-5 * largest) && want != have && !(isnan(want) && isnan(have)))
            test_stop("element %ld is %g, not %g, with %d lanes and %d threads\n%s\n%s\n%s",
                      (long)i, have, want, tried->kernel->isa->lanes, threads, tried->text,
                      task->text, dimensions ? tried->kernel->task->text : "");
    }
    pool_destroy(pool);
    arena_destroy(arena);
}

// At the largest sizes, and then at any, with the ends of the ranges favoured.
static void check_case(Batch *batch, int number, void *library, Coverage *seen) {
    const Case *tried = &batch->cases.at[number];
    const Task *task = tried->kernel->task;
    if (!task->dimensions.count)
        check_at(batch, number, library, NULL);
    for (int turn = 0; task->dimensions.count && turn < SIZES_TRIED; turn++) {
        int64_t dimensions[MAX_DIMENSIONS] = {0};
        list_each (each, task->dimensions) {
            int64_t min = (*each)->min, max = (*each)->max;
            int64_t value = min + random_below(&batch->random, max - min + 1);
            value = turn == 0 ? max : random_below(&batch->random, 8) ? value : min;
            dimensions[(*each)->dimension->slot] = value;
            seen->ran_empty |= value == 0;
        }
        check_at(batch, number, library, dimensions);
        seen->ran[synthesis_choice(batch->pool, tried->space, &tried->schedule, dimensions)] = true;
    }
}

static void run_batch(uint64_t seed, const Target *target, int first_kind, int kind_step,
                      bool has_ranges, Coverage *seen) {
    Batch batch = {.pool = pool_create(NULL), .random = {seed}};
    for (int i = 0; i < SOURCES; i++) {
        batch.sources[i].arena = batch.pool->arena;
        emit_prelude(&batch.sources[i], target->isa);
    }
    for (int kind = first_kind; kind < MODEL_KINDS; kind += kind_step)
        (has_ranges ? add_ranged_model : add_model)(&batch, kind, target, seen);
    void *libraries[SOURCES];
    generated_load(batch.pool->arena, target->isa, batch.sources, SOURCES,
                   target->runs_here ? libraries : NULL);
    for (int i = 0; target->runs_here && i < batch.cases.count; i++)
        check_case(&batch, i, libraries[i % SOURCES], seen);
    pool_destroy(batch.pool);
}

static void random_schedules_match_the_evaluator(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Coverage seen = {0};
    Target target;
    long seed = setting("KINTUNE_SEED", 1);
    for (long round = seed; round < seed + setting("KINTUNE_ROUNDS", 1); round++)
        for (int width = 0; generated_target(width, arena, &target); width++)
            run_batch((uint64_t)(3 * round + width), &target, 0, 1, false, &seen);
    arena_destroy(arena);

    assert_true(seen.winograd[2] && seen.winograd[4]);
    for (int i = 0; i < DECISION_COUNT; i++) {
        bool is_switch =
            i == DECIDE_FUSE || i == DECIDE_SPLIT || i == DECIDE_SWEEP || i == DECIDE_PREFETCH;
        assert_true(is_switch ? seen.most[i] == 1 : seen.most[i] > seen.least[i]);
    }
}

static void ukernels_match_the_evaluator_at_random_sizes(void **state) {
    (void)state;
    Arena *arena = arena_create();
    Coverage seen = {0};
    Target target;
    long seed = setting("KINTUNE_SEED", 1);
    for (long round = seed; round < seed + setting("KINTUNE_ROUNDS", 1); round++)
        for (int width = 0; generated_target(width, arena, &target); width++)
            run_batch((uint64_t)(3 * round + width), &target, 0, 1, true, &seen);
    arena_destroy(arena);
    assert_true(seen.winograd[2] || seen.winograd[4]);
    assert_true(seen.ran[0] && seen.ran[1] && seen.ran[2] && seen.ran_empty);
}

// What the host's compiler can build and the host cannot run is at least built.
static void wider_instruction_sets_compile(void **state) {
    (void)state;
    Error error;
    Target native, widest;
    assert_true(target_find("native", &native, &error));
    if (strncmp(native.isa->name, "x86", 3) != 0)
        skip();
    assert_true(target_find("x86-64-v4", &widest, &error));
    run_batch(1, &widest, 1, 4, false, &(Coverage){0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_schedules_match_the_evaluator),
        cmocka_unit_test(ukernels_match_the_evaluator_at_random_sizes),
        cmocka_unit_test(wider_instruction_sets_compile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
