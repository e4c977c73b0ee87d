#include "measure/local.h"

#include "base/file.h"
#include "emit/emit.h"
#include "measure/check.h"
#include "schedule/cost.h"

#include <assert.h>
#include <math.h>

#define SAMPLE_SECONDS 250e-6 // a shorter kernel is repeated until a sample is this long
#define HANG_SECONDS 1.0      // what a run may take on top of 50 times the best's time

enum { SLOT_CANDIDATE, SLOT_BEST, MOST_REPEATS = 2000 };

typedef struct {
    Pool *pool; // owns the candidate; NULL while the task has no best
    Candidate candidate;
    double seconds;
    Reference reference;
} Best;

typedef struct {
    Measurer measurer;
    LocalSetup setup;
    const char *folder;
    Worker *worker;
    Best *bests;
    Map codes;  // from the digest of a kernel to the hash of the first schedule that gave it
    int serial; // no two libraries have one path, or the loader would take them for the same

    // The current batch.
    Arena *arena;
    const char *batch_folder;
    Trial *trials;
    int count;
    Pool **pools;
    Candidate *candidates;

    // The trial that is being timed.
    uint32_t repeats;
    double pair_seconds;
} Local;

static double local_now(Measurer *measurer) {
    (void)measurer;
    return clock_now();
}

static double local_seconds_left(Measurer *measurer) {
    return cutoff_seconds_left(((Local *)measurer)->setup.cutoff);
}

static void drop_batch(Local *local) {
    for (int i = 0; i < local->count; i++)
        pool_destroy(local->pools[i]);
    if (local->batch_folder)
        folder_remove(local->batch_folder);
    arena_reset(local->arena);
    local->batch_folder = NULL;
    local->count = 0;
}

static uint64_t find_twin(Local *local, const Trial *trial, const Kernel *kernel) {
    Text code = {.arena = arena_create()};
    text_add(&code, kernel->task->digest.hex);
    emit_kernel(&code, kernel, "kernel");
    uint64_t key = hash_bytes(code.bytes, code.size), hash = trial_hash(&trial->schedule);
    arena_destroy(code.arena);
    const uint64_t *first = map_find(&local->codes, &key, sizeof key);
    if (!first)
        map_insert(&local->codes, &key, sizeof key,
                   arena_copy(local->codes.arena, &hash, sizeof hash));
    return first && !trial->is_baseline ? *first : 0;
}

static bool local_build(Measurer *measurer, Trial *trials, int count, Error *error) {
    Local *local = (Local *)measurer;
    drop_batch(local);
    Arena *arena = local->arena;
    local->batch_folder = arena_format(arena, "%s/batch-%d", local->folder, local->serial++);
    local->trials = trials;
    local->count = count;
    local->pools = arena_array(arena, Pool *, count);
    local->candidates = arena_array(arena, Candidate, count);
    for (int i = 0; i < count; i++) {
        Pool *pool = local->pools[i] = pool_create(local->setup.pool);
        local->candidates[i] = (Candidate){
            .kernel = kernel_lower(pool, local->setup.spaces[trials[i].task], &trials[i].schedule),
            .name = arena_format(pool->arena, "%s%d", trials[i].is_baseline ? "baseline" : "trial",
                                 local->serial++),
        };
        if ((trials[i].twin = find_twin(local, &trials[i], local->candidates[i].kernel)))
            local->candidates[i].kernel = NULL;
    }
    if (!folder_make(local->batch_folder, error) ||
        !batch_build(arena, local->setup.toolchain, local->batch_folder, local->candidates, count,
                     local->setup.cutoff, error))
        return false;
    for (int i = 0; i < count; i++)
        if (local->candidates[i].failure)
            trial_fail(&trials[i], OUTCOME_UNBUILT, "%s", local->candidates[i].failure);
    return true;
}

static Candidate *candidate_of(const Local *local, const Trial *trial) {
    assert(trial >= local->trials && trial < local->trials + local->count);
    return &local->candidates[trial - local->trials];
}

// For one call. A baseline has only the analytic model to go by, so it gets a wide margin.
static double time_limit(const Local *local, const Trial *trial) {
    if (!trial->is_baseline)
        return HANG_SECONDS + 50 * local->bests[trial->task].seconds;
    Cost cost = schedule_cost(local->setup.spaces[trial->task], &trial->schedule);
    return 5 * HANG_SECONDS + cost.cycles * 1e-6;
}

// Values do not change a kernel's speed, as long as they are finite. Zero is a valid index.
static void fill_arguments(Worker *worker, const Kernel *kernel, const Span *spans) {
    for (int i = 0; i < kernel->arguments.count; i++) {
        const Argument *argument = &kernel->arguments.at[i];
        KtCommand command = argument->tensor->type == TYPE_F32 ? KT_NOISE : KT_FILL;
        if (argument->kind != ARGUMENT_OUTPUT && spans[i].bytes)
            worker_ask(worker, (KtRequest){command, 0, spans[i].offset, spans[i].bytes}, NULL);
    }
}

// Loads the two kernels and runs each once, which takes their page faults and warms their inputs.
static void warm_up(Local *local, const Trial *trial) {
    Worker *worker = local->worker;
    const Best *best = &local->bests[trial->task];
    const Candidate *candidates[KT_SLOTS] = {
        [SLOT_CANDIDATE] = candidate_of(local, trial), [SLOT_BEST] = &best->candidate};
    int count = trial->is_baseline ? 1 : 2;
    Layout layout = layout_load(local->arena, worker, candidates, count, true);
    // The compiler has just swept the caches. A model this small would find its weights in L3.
    if ((int64_t)worker->weight_bytes <= local->setup.target->l3_bytes)
        worker_ask(worker, (KtRequest){.command = KT_TOUCH}, NULL);
    for (int slot = 0; slot < count; slot++)
        fill_arguments(worker, candidates[slot]->kernel, layout.arguments[slot]);

    KtSamples samples = {2, 1, {SLOT_CANDIDATE, trial->is_baseline ? SLOT_CANDIDATE : SLOT_BEST}};
    KtReply reply = worker_run(worker, samples, time_limit(local, trial), local->setup.cutoff);
    double seconds = trial->is_baseline ? reply.seconds[1] : best->seconds;
    local->repeats = (uint32_t)fmin(ceil(SAMPLE_SECONDS / fmax(seconds, 1e-9)), MOST_REPEATS);
    local->pair_seconds = (reply.seconds[0] + reply.seconds[1]) * local->repeats;
}

static bool local_time(Measurer *measurer, Trial *trial, int pairs, Error *error) {
    Local *local = (Local *)measurer;
    assert(2 * pairs <= KT_MAX_SAMPLES && trial->pair_count + pairs <= MAX_PAIRS);
    if (!candidate_of(local, trial)->library)
        return true;
    if (!worker_begin(local->worker, error))
        return false;
    if (!trial->pair_count)
        warm_up(local, trial);

    // The two take turns at going first, so that a drift favours neither.
    KtSamples samples = {.repeats = local->repeats};
    for (int pair = trial->pair_count; pair < trial->pair_count + pairs; pair++) {
        if (!trial->is_baseline && pair % 2)
            samples.slots[samples.count++] = SLOT_BEST;
        samples.slots[samples.count++] = SLOT_CANDIDATE;
        if (!trial->is_baseline && !(pair % 2))
            samples.slots[samples.count++] = SLOT_BEST;
    }
    double limit = time_limit(local, trial) + 10 * pairs * local->pair_seconds;
    KtReply reply = worker_run(local->worker, samples, limit, local->setup.cutoff);
    if (!worker_end(local->worker, trial))
        return true;
    for (uint32_t i = 0; i < samples.count; i++) {
        TimedPair *pair = &trial->pairs[trial->pair_count + (int)(trial->is_baseline ? i : i / 2)];
        *(samples.slots[i] == SLOT_BEST ? &pair->reference : &pair->candidate) =
            fmax(reply.seconds[i], 1e-9);
    }
    trial->pair_count += pairs;
    return true;
}

static bool local_check(Measurer *measurer, Trial *trial, Error *error) {
    Local *local = (Local *)measurer;
    Best *best = &local->bests[trial->task];
    return check_candidate(local->worker, &best->reference, candidate_of(local, trial),
                           best->pool ? &best->candidate : NULL, time_limit(local, trial), trial,
                           error);
}

// The kernel and a copy of its library leave the batch.
static bool local_promote(Measurer *measurer, Trial *trial, Error *error) {
    Local *local = (Local *)measurer;
    Candidate candidate = *candidate_of(local, trial);
    Pool **pool = &local->pools[trial - local->trials];
    size_t size;
    const char *bytes = file_read(local->arena, candidate.library, &size, error);
    candidate.library = arena_format((*pool)->arena, "%s/%s.so", local->folder, candidate.name);
    if (!bytes || !file_write(candidate.library, bytes, size, error))
        return false;

    Best *best = &local->bests[trial->task];
    if (best->pool)
        folder_remove(best->candidate.library);
    pool_destroy(best->pool);
    *best = (Best){*pool, candidate, trial->seconds, best->reference};
    *pool = NULL;
    return true;
}

// What an inference reads of its weights. A task reads no more floats than it computes or copies,
// which leaves out most of a table of embeddings. A few times L3 is as cold as any more.
static size_t hot_weight_bytes(const LocalSetup *setup) {
    double total = 0;
    for (int i = 0; i < setup->plan->tasks.count; i++) {
        Pool *pool = pool_create(setup->pool);
        Schedule schedule = schedule_default(setup->spaces[i]);
        const Kernel *kernel = kernel_lower(pool, setup->spaces[i], &schedule);
        double bytes = 0;
        list_each (argument, kernel->arguments)
            bytes += layout_is_weight(argument) ? (double)tensor_bytes(argument->tensor) : 0;
        double most = 4 * kernel->task->flops + (double)tensor_bytes(kernel->task->output);
        total += setup->plan->tasks.at[i].count * fmin(bytes, most);
        pool_destroy(pool);
    }
    return (size_t)fmin(total, fmin(4 * (double)setup->target->l3_bytes, 512 << 20));
}

// Room for two kernels that each keep a few forms of the largest task's tensors.
static size_t memory_limit(const Plan *plan) {
    size_t most = 0;
    list_each (used, plan->tasks) {
        size_t bytes = 0;
        list_each (input, used->task->inputs)
            bytes += tensor_bytes(*input);
        list_each (stage, used->task->stages)
            bytes += tensor_bytes((*stage)->output);
        most = bytes > most ? bytes : most;
    }
    return 10 * most + ((size_t)512 << 20);
}

static void release(void *object) {
    Local *local = object;
    drop_batch(local);
    arena_destroy(local->arena);
    for (int i = 0; i < local->setup.plan->tasks.count; i++) {
        pool_destroy(local->bests[i].pool);
        arena_destroy(local->bests[i].reference.arena);
    }
}

Measurer *local_measurer(Arena *arena, const LocalSetup *setup, Error *error) {
    const char *folder = folder_temporary(arena, error);
    if (!folder || !batch_write_headers(arena, folder, error))
        return NULL;
    Local *local = arena_new(arena, Local);
    *local = (Local){
        .measurer = {setup->toolchain->jobs, local_now, local_seconds_left, local_build, local_time,
                     local_check, local_promote},
        .setup = *setup,
        .folder = folder,
        .bests = arena_array(arena, Best, setup->plan->tasks.count),
        .codes = {.arena = arena},
        .arena = arena_create(),
    };
    for (int i = 0; i < setup->plan->tasks.count; i++)
        local->bests[i].reference.arena = arena_create();
    arena_defer(arena, release, local);
    local->worker = worker_create(arena, setup->toolchain, folder, setup->threads,
                                  hot_weight_bytes(setup), memory_limit(setup->plan), error);
    return local->worker ? &local->measurer : NULL;
}
