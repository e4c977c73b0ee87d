// What kernels ask of OpenCL C 1.2.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
#define double float64_needs_cl_khr_fp64 // or some compilers would take it for a float
#endif

#define int8_t char
#define int16_t short
#define int32_t int
#define int64_t long
#define uint8_t uchar
#define uint16_t ushort
#define uint32_t uint
#define uint64_t ulong
#define INT64_MIN LONG_MIN
#define INT64_MAX LONG_MAX
#define UINT64_MAX ULONG_MAX

#define KT_INLINE static inline
#define KT_KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define KT_BLOCK get_group_id(0)
#define KT_THREAD get_local_id(0)
#define KT_LOCAL_ARRAY(name, count) __local kt_vector name[count]
#define __restrict__ restrict
#define KT_GLOBAL __global
#define KT_LOCAL __local
#define KT_VECTOR(x, y, z, w) ((float4)(x, y, z, w))
#define KT_MASK(x, y, z, w) ((int4)(x, y, z, w))
#define KT_NAN NAN
#define KT_INFINITY INFINITY
#define kt_bits_of(x) as_uint(x)
#define kt_float_of(bits) as_float(bits)
#define kt_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define kt_full_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

typedef float4 kt_vector;
typedef int4 kt_mask; // each lane 0 or -1

// Loading a half needs no cl_khr_fp16.
KT_INLINE float kt_widen_float16(uint16_t bits) {
    return vload_half(0, (const half *)&bits);
}
