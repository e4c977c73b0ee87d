// The two half types, for every dialect. Each has KT_INLINE, kt_bits_of and kt_float_of by now.
#ifndef KT_HALF_H
#define KT_HALF_H

KT_INLINE float kt_from_bfloat16(uint16_t bits) {
    return kt_float_of((uint32_t)bits << 16);
}

KT_INLINE uint16_t kt_to_bfloat16(float x) {
    uint32_t bits = kt_bits_of(x);
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000
                                                        : bits + 0x7fff + (bits >> 16 & 1)) >>
                      16);
}

KT_INLINE float kt_from_float16(uint16_t bits) {
    uint32_t size = bits & 0x7fffU, rebias = size >= 0x7c00 ? 255 - 31 : 127 - 15;
    float value =
        size < 0x400 ? (float)size * 0x1p-24F : kt_float_of((size << 13) + (rebias << 23));
    return bits >> 15 ? -value : value;
}

KT_INLINE uint16_t kt_to_float16(float x) {
    uint32_t sign = kt_bits_of(x) >> 16 & 0x8000, size = kt_bits_of(x) & 0x7fffffff;
    if (size >= 0x47800000) // 65536
        return (uint16_t)(sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (size < 0x38800000) // a denormal: next to 0.5 the last bit is worth 2^-24, as in the half
        return (uint16_t)(sign | (kt_bits_of(kt_float_of(size) + 0.5F) & 0x7ff));
    return (uint16_t)(sign | (size - ((127U - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13);
}

#endif
