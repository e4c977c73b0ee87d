// The rows of the operator table, one array for each file of this folder.
#pragma once

#include "ops/operator.h"

extern const Operator arithmetic_operators[];
extern const Operator attention_operators[];
extern const Operator constant_operators[];
extern const Operator control_operators[];
extern const Operator convolution_operators[];
extern const Operator function_operators[];
extern const Operator gather_operators[];
extern const Operator loss_operators[];
extern const Operator matmul_operators[];
extern const Operator normalize_operators[];
extern const Operator pool_operators[];
extern const Operator quantize_operators[];
extern const Operator recurrent_operators[];
extern const Operator reduce_operators[];
extern const Operator resize_operators[];
extern const Operator sample_operators[];
extern const Operator scan_operators[];
extern const Operator sequence_operators[];
extern const Operator shape_operators[];
extern const Operator signal_operators[];
extern const Operator slice_operators[];

// Starts a row. The optional fields follow by name.
#define ROW(name_, since_, inputs_, define_)                                                       \
    .name = (name_), .since = (since_), .inputs = (inputs_), .define = (define_)
