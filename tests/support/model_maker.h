// The little language in which the random models are written: sizes, tensors and layers. Only the
// files that define such models include it.
#pragma once

#include "support/random_models.h"

typedef struct {
    Pool *pool;
    Graph *graph;
    Random *random;
    bool has_ranges;
    bool is_float16; // as a model of that type is imported: float32 between widened ends
} Maker;

#define AT(...) (&(Indices){COUNT_OF(((const Index *[]){__VA_ARGS__})), {__VA_ARGS__}})

typedef struct {
    int64_t taps, stride, dilation, padding;
    int64_t groups, filters; // no filters: a pooling by `op`
    Op op;
    bool has_run_time_weights;
    Type narrow; // that the weights are stored in; 0 for float32
    Type sum;    // if both operands are levels
} Window;

int64_t between(Maker *m, int64_t least, int64_t most);
const Index *size(Maker *m, int64_t least, int64_t most);

// Mostly a run-time dimension, if the model may have them, whose range may start at `floor`.
const Index *range(Maker *m, int64_t floor, int64_t least, int64_t most);

Tensor *define(Maker *m, const Indices *axes, const Expr *body);
Tensor *source(Maker *m, bool is_constant, Type type, const Indices *shape);
Tensor *input(Maker *m, const Indices *shape);

// op(a, b), where b's dimensions of 1 are broadcast.
Tensor *combine(Maker *m, Op op, Tensor *a, Tensor *b);

Tensor *map(Maker *m, Op op, Tensor *a);
Tensor *reduce(Maker *m, Op op, Tensor *a, int64_t dimension);

// A bias by channel, then perhaps a residual, then perhaps an activation.
Tensor *epilogue(Maker *m, Tensor *a, int channel);

Type level_type(Maker *m);

// Levels less a zero point: none, one for all, or one for each value of `along`.
const Expr *centred(Maker *m, const Expr *load, const Index *along, Type type);

// Channels first, as in ONNX.
Tensor *slide(Maker *m, Tensor *x, Window window);

Tensor *image_of(Maker *m, Type type, int64_t channels, int sides);
Tensor *image(Maker *m, int64_t channels, int sides);
Window any_window(Maker *m, int64_t groups, int64_t filters);
Tensor *pointwise(Maker *m, Tensor *x, int64_t filters);

// [batch, rows, steps] by [batch or 1, steps, columns], the second perhaps stored transposed.
Tensor *multiply(Maker *m, Tensor *a, const Index *columns, bool is_constant, bool is_transposed);

Tensor *softmax(Maker *m, Tensor *x, int64_t dimension);
Tensor *concatenate(Maker *m, Tensor *a, Tensor *b);
