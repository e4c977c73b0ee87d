// Inside target/: the GPU targets.
#pragma once

#include "target/target.h"

void gpu_list_targets(Error *error); // adds them to the message

// Asks the driver, if there is one. Only plain "cuda" fails without a device.
bool gpu_find(const char *name, Target *target, Error *error);
