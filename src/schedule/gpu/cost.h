// Inside schedule/gpu/: the parts of the analytic model that all forms use.
#pragma once

#include "schedule/gpu/space.h"

// In cycles. These and the weights in cost.c are fitted to the times that bench/tools/survey.c took
// on an H200, so a weight also stands for the waits that go with its instructions.
#define LAUNCH_CYCLES 3400.0
#define MEMORY_LATENCY 280.0 // of what an earlier launch has left in L2
#define COLD_LATENCY 680.0   // more, from the device's memory
#define CACHE_LATENCY 240.0  // of what the same block has just written
#define BARRIER_LATENCY 50.0
#define BLOCK_CYCLES 120.0      // to start one
#define SCHEDULERS 4.0          // each issues one instruction of one warp in a cycle
#define L2_BYTES_PER_CYCLE 41.0 // for one multiprocessor
#define REQUEST_BYTES 20.0      // what each run of bytes costs L2 beyond its length
#define LINE_BYTES 128.0

enum { THREAD_REGISTERS = 255, BASE_REGISTERS = 28, SPARE_REGISTERS = 8 };

typedef struct {
    double blocks, threads, registers, bytes;
    double busy;  // cycles for which one block occupies its multiprocessor's pipelines
    double alone; // cycles that one block would take with the multiprocessor to itself
} Launch;

double overlap(double a, double b); // the larger of two times that mostly overlap
double warps_of(const Gpu *gpu, double threads);

// Cycles of a multiprocessor for instructions of one warp, of which `arithmetic` need a core.
double issue_cycles(const Gpu *gpu, double arithmetic, double others);

void time_launch(const Gpu *gpu, const Launch *launch, double device_bytes, StageCost *cost);
