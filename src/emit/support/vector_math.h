// exp, tanh and erf on vectors, each within 5e-7 of the true value, relatively. NaN stays NaN, the
// limits at infinity are exact, and an exp below 2e-38 is zero. The coefficients are minimax fits.
#pragma once

#include "vector.h"

KT_INLINE kt_vector kt_clamp(kt_vector x, float least, float most) {
    return KT_MIN(kt_broadcast(most), KT_MAX(kt_broadcast(least), x));
}

KT_INLINE kt_vector kt_horner(kt_vector sum, kt_vector x, float coefficient) {
    return kt_vfma(sum, x, kt_broadcast(coefficient));
}

// x = n ln 2 + r, and exp x = 2^(n - 1) * 2 exp r; the factor 2 lets n reach 128.
KT_INLINE kt_vector kt_vexp(kt_vector x) {
    const float shifter = 0x1.8p23F + 126; // adding it leaves n + 126 in the lowest bits
    x = kt_clamp(x, -87.4F, 89.0F);
    kt_vector shifted = kt_horner(kt_broadcast(1.44269504F), x, shifter), n = shifted - shifter;
    kt_vector r = kt_vfma(n, kt_broadcast(-0.693359375F), x);
    r = kt_vfma(n, kt_broadcast(2.12194440e-4F), r);
    kt_vector p = kt_horner(kt_broadcast(0.016580591F), r, 0.0837962627F);
    p = kt_horner(kt_horner(p, r, 0.333352745F), r, 0.999982953F);
    p = kt_horner(kt_horner(p, r, 1.9999994F), r, 2);
    return p * (kt_vector)((kt_bits)shifted << 23);
}

// Both fractions rise through 1 just past the range they were fitted on.
KT_INLINE kt_vector kt_vtanh(kt_vector x) {
    x = kt_clamp(x, -12, 12);
    kt_vector s = x * x;
    kt_vector p = kt_horner(kt_broadcast(1.42692196e-08F), s, 2.12510367e-05F);
    p = kt_horner(kt_horner(kt_horner(p, s, 0.00353402644F), s, 0.13413246F), s, 1);
    kt_vector q = kt_horner(kt_broadcast(8.14511964e-07F), s, 0.000334886397F);
    q = kt_horner(kt_horner(kt_horner(q, s, 0.026022749F), s, 0.467465699F), s, 1);
    return kt_clamp(x * p / q, -1, 1);
}

KT_INLINE kt_vector kt_verf(kt_vector x) {
    x = kt_clamp(x, -6, 6);
    kt_vector s = x * x;
    kt_vector p = kt_horner(kt_broadcast(2.06646882e-06F), s, 0.000285063114F);
    p = kt_horner(kt_horner(p, s, 0.0037383805F), s, 0.0526681878F);
    p = kt_horner(kt_horner(p, s, 0.189667612F), s, 1.12837911F);
    kt_vector q = kt_horner(kt_broadcast(3.82700237e-05F), s, 0.00115738483F);
    q = kt_horner(kt_horner(q, s, 0.0149143459F), s, 0.113819286F);
    q = kt_horner(kt_horner(q, s, 0.501421332F), s, 1);
    return kt_clamp(x * p / q, -1, 1);
}
