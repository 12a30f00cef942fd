/* The f64 maths functions that have vector code, by the methods of f32.h. Polynomials are Taylor series, and the
 * bounds in ulp are the worst seen in a random sample. */
#pragma once

#include "f32.h"

#define TC_F64_LOG2_E 1.4426950408889634
#define TC_F64_LN_2 0.6931471805599453
#define TC_F64_LN_2_REST 2.3190468138462996e-17

TC_OP vf64 vf64_polynomial(vf64 x, const double *coefficients, int count) {
    vf64 sum = vf64_splat(coefficients[count - 1]);
    TC_UNROLLED for (int i = count - 2; i >= 0; i--) sum = vf64_fma(sum, x, vf64_splat(coefficients[i]));
    return sum;
}

/* x * 2^n for whole n, where the result is normal. The addition leaves n in the low bits. */
TC_OP vf64 vf64_scale(vf64 x, vf64 n) {
    vi64 exponent = vi64_shl(vf64_to_bits(vf64_add(n, vf64_splat(0x1.8p52))), vi64_splat(52));
    return vf64_from_bits(vi64_add(vf64_to_bits(x), exponent));
}

/* exp(r) - 1 for |r| <= ln(2) / 2. */
TC_OP vf64 vf64_expm1_reduced(vf64 r) {
    static const double curve[] = {1. / 2,       1. / 6,        1. / 24,        1. / 120,
                                   1. / 720,     1. / 5040,     1. / 40320,     1. / 362880,
                                   1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return vf64_fma(vf64_mul(TC_POLYNOMIAL(vf64, r, curve), r), r, r);
}

TC_OP vf64 vf64_less_ln_2(vf64 x, vf64 n) {
    return vf64_fma(n, vf64_splat(-TC_F64_LN_2_REST), vf64_fma(n, vf64_splat(-TC_F64_LN_2), x));
}

/* 2^n exp(r), an exponential of x that is normal for lowest <= x < overflow. */
TC_OP vf64 vf64_exponential(vf64 x, vf64 n, vf64 r, double lowest, double overflow) {
    vf64 result = vf64_scale(vf64_add(vf64_expm1_reduced(r), vf64_splat(1)), n);
    result = vf64_where(vf64_lt(x, vf64_splat(lowest)), vf64_splat(0), result);
    return vf64_where(vf64_lt(x, vf64_splat(overflow)), result, vf64_add(x, vf64_splat(INFINITY)));
}

/* Within 1.0 ulp. */
TC_OP vf64 vf64_exp(vf64 x) {
    vf64 n = vf64_round(vf64_mul(x, vf64_splat(TC_F64_LOG2_E)));
    return vf64_exponential(x, n, vf64_less_ln_2(x, n), -708.3964185322641, 709.7827128933841);
}

/* Within 1.1 ulp. */
TC_OP vf64 vf64_exp2(vf64 x) {
    vf64 n = vf64_round(x);
    return vf64_exponential(x, n, vf64_mul(vf64_sub(x, n), vf64_splat(TC_F64_LN_2)), -1022, 1024);
}

/* Within 2.1 ulp. */
TC_OP vf64 vf64_sigmoid(vf64 x) {
    vf64 one = vf64_splat(1), small = vf64_exp(vf64_with_sign_of(x, vf64_splat(-1)));
    return vf64_div(vf64_where(vf64_lt(x, vf64_splat(0)), small, one), vf64_add(one, small));
}

/* Within 2.5 ulp. */
TC_OP vf64 vf64_tanh(vf64 x) {
    vf64 one = vf64_splat(1), t = vf64_mul(vf64_minimum(vf64_abs(x), vf64_splat(20)), vf64_splat(-2));
    vf64 n = vf64_round(vf64_mul(t, vf64_splat(TC_F64_LOG2_E))), scale = vf64_scale(one, n);
    vf64 u = vf64_fma(vf64_neg(scale), vf64_expm1_reduced(vf64_less_ln_2(t, n)), vf64_sub(one, scale));
    return vf64_with_sign_of(vf64_div(u, vf64_sub(vf64_splat(2), u)), x);
}

TC_LOG_SPECIALS(vf64)

/* Within 1.2 ulp. log(1 + f) = 2 atanh s for s = f / (2 + f), and 2 s = f - s f lets the exact f lead the sum. */
TC_OP vf64 vf64_log(vf64 x) {
    static const double series[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                    2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    vbool subnormal = vf64_lt(x, vf64_splat(0x1p-1022));
    vi64 bits = vf64_to_bits(vf64_where(subnormal, vf64_mul(x, vf64_splat(0x1p52)), x));
    vi64 k = vi64_shr(vi64_sub(bits, vf64_to_bits(vf64_splat(0.7071067811865476))), vi64_splat(52));
    vf64 f = vf64_sub(vf64_from_bits(vi64_sub(bits, vi64_shl(k, vi64_splat(52)))), vf64_splat(1));
    vi32 exponent = vi32_sub(vi32_from_i64(k), vi32_where(subnormal, vi32_splat(52), vi32_splat(0)));

    vf64 s = vf64_div(f, vf64_add(f, vf64_splat(2))), square = vf64_mul(s, s);
    vf64 log_mantissa = vf64_fma(s, vf64_fma(square, TC_POLYNOMIAL(vf64, square, series), vf64_neg(f)), f);
    return vf64_log_specials(x, vf64_fma(vf64_from_i32(exponent), vf64_splat(TC_F64_LN_2), log_mantissa));
}
