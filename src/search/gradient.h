// Ansor's task scheduler: the next round goes to the task that promises to save the most time.
#pragma once

#include "search/study.h"

// The model's latency as the sum of its kernels', in seconds.
double gradient_latency(const Study *studies, int count);

// The expected change in latency from one more round of studies[which]; zero or less.
double gradient_of(const Study *studies, int count, int which);

// The study with the steepest gradient, or -1 when every one is retired or too small to matter.
int gradient_choose(const Study *studies, int count);
