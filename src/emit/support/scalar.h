// The scalar operations of generated kernels that C does not have, or leaves undefined.
#pragma once

#include "vector.h"

KT_INLINE int64_t kt_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

KT_INLINE int64_t kt_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

KT_INLINE int64_t kt_floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

KT_INLINE int64_t kt_floor_mod(int64_t a, int64_t b) {
    return a % b + (a % b < 0 ? b : 0);
}

KT_INLINE int64_t kt_lookup(int64_t position, int64_t extent, int32_t *out_of_range) {
    if (__builtin_expect((uint64_t)position < (uint64_t)extent, 1))
        return position;
    *out_of_range = 1;
    return 0;
}

KT_INLINE int64_t kt_truncate(double x) {
    return __builtin_isnan(x) ? 0 : x >= 0x1p63 ? INT64_MAX : x < -0x1p63 ? INT64_MIN : (int64_t)x;
}

typedef union {
    float value;
    uint32_t bits;
} kt_float;

KT_INLINE float kt_from_bfloat16(uint16_t half) {
    return (kt_float){.bits = (uint32_t)half << 16}.value;
}

KT_INLINE uint16_t kt_to_bfloat16(float x) {
    uint32_t bits = (kt_float){x}.bits;
    return (uint16_t)((__builtin_isnan(x) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >>
                      16);
}

KT_INLINE float kt_from_float16(uint16_t half) {
    uint32_t size = half & 0x7fffU, rebias = size >= 0x7c00 ? 255 - 31 : 127 - 15;
    float value = size < 0x400 ? (float)size * 0x1p-24F
                               : (kt_float){.bits = (size << 13) + (rebias << 23)}.value;
    return half >> 15 ? -value : value;
}

KT_INLINE uint16_t kt_to_float16(float x) {
    uint32_t sign = (kt_float){x}.bits >> 16 & 0x8000, size = (kt_float){x}.bits & INT32_MAX;
    if (size >= 0x47800000) // 65536
        return (uint16_t)(sign | (__builtin_isnan(x) ? 0x7e00 : 0x7c00));
    if (size < 0x38800000) // a denormal: next to 0.5 the last bit is worth 2^-24, as in the half
        return (uint16_t)(sign | ((kt_float){__builtin_fabsf(x) + 0.5F}.bits & 0x7ff));
    return (uint16_t)(sign | (size - ((127U - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13);
}
