// Doing independent pieces of work on the cores that the calling thread may use.
#pragma once

// Calls `work` once for each number below `count`, in any order, and returns when all have ended.
void parallel_for(int count, void (*work)(void *context, int number), void *context);
