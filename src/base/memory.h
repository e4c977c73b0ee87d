// Whether the machine has the memory that a user's sizes ask for. Ask before allocating, because an
// arena that runs out aborts. Bytes are doubles here, so that adding them up cannot overflow.
#pragma once

#include "base/error.h"

// At most the machine's memory and swap, and no more than the process's limits leave it.
bool memory_is_available(double bytes);

// Fails with "`what` would take 70.4 GB, ...".
bool memory_check(double bytes, const char *what, Error *error);
