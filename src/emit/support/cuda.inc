// What kernels ask of CUDA.
#include <stdint.h>

#define KT_INLINE static __device__ __forceinline__

// Unless it is told that one block is enough, ptxas spills a few registers to make room for more.
#define KT_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#define KT_BLOCK blockIdx.x
#define KT_THREAD threadIdx.x
#define KT_LOCAL_ARRAY(name, count) extern __shared__ kt_vector name[] // the launch has its size
#define KT_GLOBAL
#define KT_LOCAL
#define KT_VECTOR make_float4
#define KT_MASK make_int4
#define KT_NAN __uint_as_float(0x7fc00000)
#define KT_INFINITY __uint_as_float(0x7f800000)
#define kt_bits_of __float_as_uint
#define kt_float_of __uint_as_float
#define kt_barrier __syncthreads
#define kt_full_barrier __syncthreads

typedef float4 kt_vector;
typedef int4 kt_mask; // each lane 0 or -1

#define KT_OPERATOR(Result, make, op, Operand)                                                     \
    KT_INLINE Result operator op(Operand a, Operand b) {                                           \
        return make(a.x op b.x, a.y op b.y, a.z op b.z, a.w op b.w);                               \
    }
#define KT_TRUTHS(x, y, z, w) KT_MASK(-(x), -(y), -(z), -(w))

KT_OPERATOR(kt_vector, KT_VECTOR, +, kt_vector)
KT_OPERATOR(kt_vector, KT_VECTOR, -, kt_vector)
KT_OPERATOR(kt_vector, KT_VECTOR, *, kt_vector)
KT_OPERATOR(kt_vector, KT_VECTOR, /, kt_vector)
KT_OPERATOR(kt_mask, KT_TRUTHS, ==, kt_vector)
KT_OPERATOR(kt_mask, KT_TRUTHS, <, kt_vector)
KT_OPERATOR(kt_mask, KT_TRUTHS, <=, kt_vector)
KT_OPERATOR(kt_mask, KT_MASK, &, kt_mask)
KT_OPERATOR(kt_mask, KT_MASK, |, kt_mask)
KT_OPERATOR(kt_mask, KT_MASK, ^, kt_mask)

KT_INLINE kt_vector operator-(kt_vector a) {
    return KT_VECTOR(-a.x, -a.y, -a.z, -a.w);
}

KT_INLINE kt_mask operator~(kt_mask a) {
    return KT_MASK(~a.x, ~a.y, ~a.z, ~a.w);
}

KT_INLINE float kt_widen_float16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

KT_INLINE uint16_t kt_narrow_float16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Tensor cores, from sm_80 on. A fragment is four registers, which a vector carries bit for bit.
KT_INLINE uint32_t kt_local_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Only whole vectors can pass by L1. What is not wanted is not read, and becomes zeros.
template <int lanes, typename T> KT_INLINE void kt_copy(T *local, uint64_t from, bool is_wanted) {
    constexpr int bytes = lanes * sizeof(T);
    const uint32_t to = kt_local_address(local), taken = is_wanted ? bytes : 0;
    if constexpr (bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     : : "r"(to), "l"(from), "r"(taken) : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                     : : "r"(to), "l"(from), "n"(bytes), "r"(taken) : "memory");
}

KT_INLINE void kt_group_copies() {
    asm volatile("cp.async.commit_group;" : : : "memory");
}

template <int later> KT_INLINE void kt_await_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(later) : "memory");
}

template <bool transposes> KT_INLINE kt_vector kt_load_fragment(const void *line) {
    const uint32_t from = kt_local_address(line);
    uint32_t x, y, z, w;
    if constexpr (transposes)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(from) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(from) : "memory");
    return KT_VECTOR(kt_float_of(x), kt_float_of(y), kt_float_of(z), kt_float_of(w));
}

// Tensor cores would cut the extra bits off, which makes every term too small. Only sm_90 and later
// round in one instruction.
KT_INLINE float kt_round_tf32(float a) {
    uint32_t bits;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(a));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(a));
#endif
    return kt_float_of(bits);
}

KT_INLINE kt_vector kt_round_tf32(kt_vector a) {
    return KT_VECTOR(kt_round_tf32(a.x), kt_round_tf32(a.y), kt_round_tf32(a.z), kt_round_tf32(a.w));
}

template <bool is_tf32>
KT_INLINE void kt_add_fragments(kt_vector &sums, kt_vector left, kt_vector right, int half) {
    const uint32_t a0 = kt_bits_of(left.x), a1 = kt_bits_of(left.y);
    const uint32_t a2 = kt_bits_of(left.z), a3 = kt_bits_of(left.w);
    const uint32_t b0 = kt_bits_of(half ? right.z : right.x);
    const uint32_t b1 = kt_bits_of(half ? right.w : right.y);
    if constexpr (is_tf32)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
                     : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
    else
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                     : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
                     : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// A thread has two columns of a row in each half of a square, and its neighbour has the next two.
// The even one ends with all four of the first half, and the odd one with those of the second.
KT_INLINE kt_vector kt_trade_sums(kt_vector first, kt_vector second, int is_lower) {
    const bool is_odd = threadIdx.x & 1;
    const float a = is_lower ? first.z : first.x, b = is_lower ? first.w : first.y;
    const float c = is_lower ? second.z : second.x, d = is_lower ? second.w : second.y;
    const float e = __shfl_xor_sync(~0U, is_odd ? a : c, 1);
    const float f = __shfl_xor_sync(~0U, is_odd ? b : d, 1);
    return KT_VECTOR(is_odd ? e : a, is_odd ? f : b, is_odd ? c : e, is_odd ? d : f);
}
