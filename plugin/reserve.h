// A part as an ONNX Runtime session of its own. Whether Kintune can compile a node may depend on
// sizes, which are known only once the nodes are shared out. This runs what Kintune then refuses.
#pragma once

#include "pieces.h"
#include "provider.h"

#include <pthread.h>

typedef struct {
    const Pieces *pieces;
    pthread_mutex_t lock;
    OrtSession *session;
} Reserve;

void reserve_free(const Host *host, Reserve *reserve);

// Gives the node its outputs. The first run opens the session. Threads may run at once.
void reserve_run(Job *job, const Provider *provider, Reserve *reserve, OrtKernelContext *node);
