// A match lasts milliseconds, and a shared machine can favour one kernel
// for longer than that, so some wins are false and some losses too. A playoff times each task's
// fastest schedules again, in short visits that lie far apart, and keeps the fastest on average.
#pragma once

#include "search/queue.h"

bool playoff_admits(const Study *study);

// It takes about `seconds` at most, and never runs past the measurer's deadline.
bool playoff_run(Queue *queue, double seconds, Error *error);
