// As much of CUDA C++ as Kintune's kernels use, for the host's compiler. Blocks run one after the
// other. Their threads take turns from barrier to barrier, forward in one block and backward in the
// next, so that a missing barrier shows. Each warp gets all the way there before the next starts.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) float4 {
    float x, y, z, w;
};
struct alignas(16) int4 {
    int x, y, z, w;
};
struct alignas(8) ushort4 {
    unsigned short x, y, z, w;
};

static float4 make_float4(float x, float y, float z, float w) {
    return {x, y, z, w};
}
static int4 make_int4(int x, int y, int z, int w) {
    return {x, y, z, w};
}
static float __uint_as_float(unsigned bits) {
    return __builtin_bit_cast(float, bits);
}
static unsigned __float_as_uint(float value) {
    return __builtin_bit_cast(unsigned, value);
}
template <typename T> static T min(T a, T b) {
    return a < b ? a : b;
}
template <typename T> static T max(T a, T b) {
    return a > b ? a : b;
}

static struct { unsigned x; } blockIdx, threadIdx;

#define REQUIRE(rule)                                                                              \
    ((rule) ? (void)0 : (fprintf(stderr, "stand-in: %s: %s\n", __func__, #rule), abort()))

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 << 10 };
static ucontext_t scheduler, threads[MOST_THREADS];
static unsigned finished, shared_bytes;
static void (*thread_body)();
static void **parameters;

static const void *barrier; // in the code, where the threads that have had their turn wait
static bool is_block_new;

static void __syncthreads() {
    REQUIRE(!barrier || barrier == __builtin_return_address(0));
    barrier = __builtin_return_address(0);
    swapcontext(&threads[threadIdx.x], &scheduler);
}

// A GPU leaves in shared memory whatever was there. emulate.py calls this after each declaration.
static void claim_shared(void *memory, size_t bytes) {
    REQUIRE(bytes <= shared_bytes);
    if (is_block_new)
        memset(memory, 0xff, bytes);
    is_block_new = false;
}

// What each thread waits at, unless that is a barrier.
typedef void WarpInstruction(void *const *operands);
static WarpInstruction *instructions[MOST_THREADS];
static void *operands_of[MOST_THREADS];

// Returns once `instruction` has seen the operands of all 32 threads.
template <typename Operands>
static Operands in_whole_warp(void (*instruction)(Operands *const *), Operands operands) {
    instructions[threadIdx.x] = (WarpInstruction *)instruction;
    operands_of[threadIdx.x] = &operands;
    swapcontext(&threads[threadIdx.x], &scheduler);
    return operands;
}

static void run_warp(unsigned first, unsigned count) {
    for (;;) {
        for (unsigned i = 0; i < count; i++) {
            threadIdx.x = first + (blockIdx.x % 2 ? count - 1 - i : i);
            instructions[threadIdx.x] = nullptr;
            swapcontext(&scheduler, &threads[threadIdx.x]);
        }
        for (unsigned i = 0; i < count; i++)
            REQUIRE(instructions[first + i] == instructions[first]);
        if (!instructions[first])
            return;
        REQUIRE(count == WARP);
        instructions[first](operands_of + first);
    }
}

static void run_thread() {
    thread_body();
    finished++;
}

static void run_grid(unsigned blocks, unsigned count) {
    static char stacks[MOST_THREADS][STACK_BYTES];
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned i = 0; i < count; i++) {
            getcontext(&threads[i]);
            threads[i].uc_stack = {stacks[i], 0, STACK_BYTES};
            threads[i].uc_link = &scheduler;
            makecontext(&threads[i], run_thread, 0);
        }
        is_block_new = true;
        for (finished = 0; !finished;) {
            barrier = nullptr;
            for (unsigned i = 0, warps = (count + WARP - 1) / WARP; i < warps; i++) {
                unsigned first = WARP * (blockIdx.x % 2 ? warps - 1 - i : i);
                run_warp(first, min<unsigned>(count - first, WARP));
            }
        }
        if (finished != count) // some threads wait at a barrier that the others have passed by
            abort();
    }
}

#include "ptx.hpp"

// Braces evaluate the arguments in order.
template <typename... Types> static void call(void (*kernel)(Types...)) {
    struct InOrder {
        InOrder(void (*function)(Types...), Types... values) {
            function(values...);
        }
    };
    void **next = parameters;
    InOrder{kernel, *(Types *)*next++...};
}

// A graph copies a kernel's parameters, for which a real driver reads their sizes in the image.
template <typename... Types> constexpr int arity(void (*)(Types...)) {
    static_assert(((sizeof(Types) == 8) && ...));
    return sizeof...(Types);
}

#define EMULATE(kernel, bound)                                                                     \
    extern "C" const int arity_##kernel = arity(kernel);                                           \
    extern "C" void run_##kernel(unsigned blocks, unsigned count, unsigned bytes, void **given) {  \
        if (count != bound)                                                                        \
            abort();                                                                               \
        parameters = given, shared_bytes = bytes;                                                  \
        thread_body = [] { call(kernel); };                                                        \
        run_grid(blocks, count);                                                                   \
    }
