#include "target/gpu.h"

#include "base/list.h"
#include "base/number.h"
#include "runtime/device.h"

#include <stdio.h>
#include <string.h>

enum { KIB = 1 << 10, MIB = 1 << 20 };

// The code on the host only launches, so it needs no flags and suits any CPU.
static const char *const NO_FLAGS[] = {NULL};

#define GPU_ISA(NAME, DIALECT)                                                                     \
    {                                                                                              \
        .name = (NAME), .flags = NO_FLAGS, .lanes = 4, .registers = 255, .has_fma = true,          \
        .architecture = "", .dialect = (DIALECT)                                                   \
    }

#define CUDA(CAPABILITY) GPU_ISA("cuda:sm_" #CAPABILITY, DIALECT_CUDA), CAPABILITY

// Each architecture is described by one well-known card, until a device says otherwise.
static const struct Row {
    InstructionSet isa;
    int capability;
    int multiprocessors, cores, resident_threads, resident_blocks, resident_kib, cache_mib;
    int bytes_per_cycle, tensor_rate;
} table[] = {
    {GPU_ISA("opencl", DIALECT_OPENCL), 0, 32, 64, 1024, 16, 64, 2, 200},
    {CUDA(70), 80, 64, 2048, 32, 96, 6, 550},              // V100
    {CUDA(75), 40, 64, 1024, 16, 64, 4, 190},              // T4
    {CUDA(80), 108, 64, 2048, 32, 164, 40, 1050, 1024},    // A100
    {CUDA(86), 82, 128, 1536, 16, 100, 6, 520, 256},       // RTX 3090
    {CUDA(89), 128, 128, 1536, 24, 100, 72, 380, 256},     // RTX 4090
    {CUDA(90), 132, 128, 2048, 32, 228, 50, 1600, 1024},   // H100
    {CUDA(100), 148, 128, 2048, 32, 228, 126, 3600, 1024}, // B200
    {CUDA(120), 170, 128, 1536, 24, 100, 96, 700, 256},    // RTX 5090
};

static const struct Row *row_named(const char *name) {
    for (const struct Row *row = table; row < table + COUNT_OF(table); row++)
        if (strcmp(name, row->isa.name) == 0)
            return row;
    return NULL;
}

// Code for an architecture runs on later ones too, as it carries its PTX.
static const struct Row *newest_for(int capability) {
    const struct Row *newest = NULL;
    for (const struct Row *row = table; row < table + COUNT_OF(table); row++)
        newest = row->capability && row->capability <= capability ? row : newest;
    return newest;
}

const InstructionSet *target_older_gpu(const InstructionSet *isa) {
    const struct Row *row = newest_for(row_named(isa->name)->capability - 1);
    return row ? &row->isa : NULL;
}

bool target_names_gpu(const char *name) {
    return strcmp(name, "cuda") == 0 || row_named(name);
}

void gpu_list_targets(Error *error) {
    error_set(error, "%s, cuda", error->message);
    for (const struct Row *row = table + 1; row < table + COUNT_OF(table); row++)
        error_set(error, "%s, %s", error->message, row->isa.name);
    error_set(error, "%s, %s", error->message, table->isa.name);
}

// The limits on a block let an output folder run on other devices than the one it was built on:
// OpenCL's are those that nearly every device allows, and CUDA's those of every later architecture.
static Gpu usual_gpu(const struct Row *row) {
    return (Gpu){.multiprocessors = row->multiprocessors,
                 .cores = row->cores,
                 .tensor_rate = row->tensor_rate,
                 .warp = 32,
                 .block_threads = row->capability ? 1024 : 256,
                 .block_memory = (row->capability >= 80 ? 99
                                  : row->capability     ? 64
                                                        : 32) *
                                 KIB,
                 .resident_threads = row->resident_threads,
                 .resident_blocks = row->resident_blocks,
                 .resident_memory = row->resident_kib * KIB,
                 .registers = 64 * KIB,
                 .bytes_per_cycle = row->bytes_per_cycle};
}

static int told(int value, int otherwise) {
    return value > 0 ? value : otherwise;
}

static void take_facts(Target *target, const KtDeviceFacts *facts) {
    Gpu *gpu = &target->gpu;
    int multiprocessors = told(facts->multiprocessors, gpu->multiprocessors);
    gpu->count = facts->count;
    gpu->bytes_per_cycle *= (double)multiprocessors / gpu->multiprocessors;
    gpu->multiprocessors = multiprocessors;
    gpu->block_threads = (int)min_of(gpu->block_threads, told(facts->block_threads, INT32_MAX));
    gpu->block_memory = (int)min_of(gpu->block_memory, told(facts->block_memory, INT32_MAX));
    gpu->resident_threads = told(facts->resident_threads, gpu->resident_threads);
    gpu->resident_blocks = told(facts->resident_blocks, gpu->resident_blocks);
    gpu->resident_memory = told(facts->resident_memory, gpu->resident_memory);
    gpu->registers = told(facts->registers, gpu->registers);
    target->l2_bytes = facts->cache_bytes ? facts->cache_bytes : target->l2_bytes;
    snprintf(target->cpu, sizeof target->cpu, "%s", facts->name);
    snprintf(target->driver, sizeof target->driver, "%s", facts->driver);
}

bool target_find_gpu(const char *name, int number, Target *target, Error *error) {
    *target = (Target){.cpu = "unknown GPU"};
    KtDeviceFacts facts;
    bool is_found =
        kt_device_describe(name, number, &facts, target->absence, sizeof target->absence);
    const struct Row *row = strcmp(name, "cuda") ? row_named(name) : newest_for(facts.capability);
    target->runs_here = is_found && row && row->capability <= facts.capability;
    if (is_found && !target->runs_here)
        snprintf(target->absence, sizeof target->absence, "the CUDA device, %s, is only sm_%d",
                 facts.name, facts.capability);
    if (!row && number >= 0)
        return fail(error, "%s", target->absence);
    if (!row)
        return fail(error,
                    "%s; to compile without one, name an architecture, as in --target cuda:sm_80",
                    target->absence);
    target->isa = &row->isa;
    target->gpu = usual_gpu(row);
    target->l2_bytes = (int64_t)row->cache_mib * MIB;
    if (target->runs_here)
        take_facts(target, &facts);
    target->l1_bytes = target->gpu.resident_memory;
    target->l3_bytes = target->l2_bytes; // the last level

    char identity[256];
    snprintf(identity, sizeof identity, "%s|%s|%d", row->isa.name, target->cpu,
             target->gpu.multiprocessors);
    target->fingerprint = hash_digest(identity, strlen(identity));
    return true;
}
