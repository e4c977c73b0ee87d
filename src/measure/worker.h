// The tuner's end of the worker process (runtime/worker.h).
//
// The first request that goes wrong stops the process and is remembered, and later ones do nothing.
// So a whole conversation is written as straight code, and `trouble` is looked at once.
#pragma once

#include "measure/cutoff.h"
#include "measure/toolchain.h"
#include "measure/trial.h"
#include "runtime/worker.h"

typedef struct {
    Words command;
    Process process;
    size_t weight_bytes;
    int threads;

    bool has_trouble;
    Outcome trouble; // CRASHED or HUNG; NONE if it was cut off
    Error reason;
} Worker;

// Builds the program and a file of `weight_bytes` of weights in `folder`. The process ends when the
// arena goes.
Worker *worker_create(Arena *arena, const Toolchain *toolchain, const char *folder, int threads,
                      size_t weight_bytes, size_t memory_limit, Error *error);

// Begins a conversation: forgets the last one's trouble, and starts the process if there is none.
bool worker_begin(Worker *worker, Error *error);

// `bytes` is what follows the request, or for KT_READ the place for what follows the reply.
void worker_ask(Worker *worker, KtRequest request, void *bytes);

// Kernels that take longer than `time_limit` have hung.
KtReply worker_run(Worker *worker, KtSamples samples, double time_limit, Cutoff cutoff);

// Says whether the conversation went well, and otherwise fails the trial, unless it was cut off.
bool worker_end(const Worker *worker, Trial *trial);
