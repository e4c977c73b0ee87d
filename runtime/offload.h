// Running a model's steps on a GPU. The weights and the workspace stay there, and an inference
// copies only its inputs and outputs.
#pragma once

#include "model.h"

KT_LINKAGE KtExecutorOpen kt_offload_open;
