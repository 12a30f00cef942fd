/* f32 maths functions. Polynomials are minimax fits of the result's relative error, lowest degree first. Error bounds
 * are measured, on every float where a function bends and on one in 211 elsewhere. */
#pragma once

#include "../simd/derived.h"

TC_OP vf32 vf32_polynomial(vf32 x, const float *coefficients, int count) {
    vf32 sum = vf32_splat(coefficients[count - 1]);
    TC_UNROLLED for (int i = count - 2; i >= 0; i--) sum = vf32_fma(sum, x, vf32_splat(coefficients[i]));
    return sum;
}
#define TC_POLYNOMIAL(V, x, coefficients) V##_polynomial(x, coefficients, sizeof coefficients / sizeof *coefficients)

/* The whole number nearest to a * b, for |a * b| < 2^22: floats near the addend are spaced 1 apart. */
TC_OP vf32 vf32_round_product(vf32 a, vf32 b) {
    return vf32_sub(vf32_fma(a, b, vf32_splat(0x1.8p23f)), vf32_splat(0x1.8p23f));
}

/* Exponentials. */

#define TC_F32_LOG2_E 1.442695f
#define TC_F32_LN_2 0.6931472f
#define TC_F32_LN_2_REST -1.9046542e-09f

TC_OP vf32 vf32_power_of_two(vf32 n) { return vf32_scale_or_zero(vbool_splat(true), vf32_splat(1), n); }

/* x - n ln 2 */
TC_OP vf32 vf32_less_ln_2(vf32 x, vf32 n) {
    return vf32_fma(n, vf32_splat(-TC_F32_LN_2_REST), vf32_fma(n, vf32_splat(-TC_F32_LN_2), x));
}

/* exp(x) for x that does not overflow. Lanes that would be subnormal are masked off, never computed. */
TC_OP vf32 vf32_exp_bounded(vf32 x) {
    static const float exp_r[] = {1, 0.9999997f, 0.49999148f, 0.16667649f, 0.04189815f, 0.008289616f};
    vf32 n = vf32_round_product(x, vf32_splat(TC_F32_LOG2_E));
    vbool normal = vf32_not_lt(x, vf32_splat(-87.33654f));
    return vf32_scale_or_zero(normal, TC_POLYNOMIAL(vf32, vf32_less_ln_2(x, n), exp_r), n);
}

/* Within 2.0 ulp. */
TC_OP vf32 vf32_exp(vf32 x) {
#ifdef TC_HAS_SCALE
    return vf32_exp_bounded(vf32_at_most(x, vf32_splat(89)));
#else
    return vf32_where(vf32_gt(x, vf32_splat(88.72283f)), vf32_splat(INFINITY), vf32_exp_bounded(x));
#endif
}

/* Within 3.5 ulp. exp(-|x|) cannot overflow, and the quotient is normal whenever it is. */
TC_OP vf32 vf32_sigmoid(vf32 x) {
    vf32 one = vf32_splat(1), small = vf32_exp_bounded(vf32_with_sign_of(x, vf32_splat(-1)));
    return vf32_div(vf32_where(vf32_lt(x, vf32_splat(0)), small, one), vf32_add(one, small));
}

/* (2^r - 1) / r for |r| <= 1/2. */
TC_OP vf32 vf32_exp2_slope(vf32 r) {
    static const float slope[] = {0.6931472f, 0.24022649f, 0.055503674f, 0.009618308f, 0.001338739f, 0.00015383237f};
    return TC_POLYNOMIAL(vf32, r, slope);
}

/* Within 0.9 ulp. */
TC_OP vf32 vf32_exp2(vf32 x) {
    vf32 n = vf32_round(x), r = vf32_sub(x, n);
    vbool in_range = vbool_not(vbool_or(vf32_lt(x, vf32_splat(-126)), vf32_ge(x, vf32_splat(128))));
    vf32 result = vf32_scale_or_zero(in_range, vf32_fma(vf32_exp2_slope(r), r, vf32_splat(1)), n);
    return vf32_where(vf32_ge(x, vf32_splat(128)), vf32_splat(INFINITY), result);
}

/* Within 1.6 ulp. Computes half the result, since 2^n alone overflows a little before it does. */
TC_OP vf32 vf32_expm1(vf32 x) {
    static const float curve[] = {0.49999997f, 0.16666546f, 0.041667435f, 0.008366258f, 0.0013870646f};
    vf32 clamped = vf32_at_least(vf32_at_most(x, vf32_splat(89)), vf32_splat(-20));
    vf32 n = vf32_round_product(clamped, vf32_splat(TC_F32_LOG2_E)), r = vf32_less_ln_2(clamped, n);
    vf32 expm1_r = vf32_fma(vf32_mul(TC_POLYNOMIAL(vf32, r, curve), r), r, r);
    vf32 scale = vf32_power_of_two(vf32_sub(n, vf32_splat(1)));
    vf32 half = vf32_fma(scale, expm1_r, vf32_sub(scale, vf32_splat(0.5f)));
    return vf32_where(vf32_lt(vf32_abs(x), vf32_splat(0x1p-25f)), x, vf32_add(half, half));
}

/* 1 - 2^(a b) for -126 <= a b <= 0, keeping its relative accuracy near 0. The product is never rounded. */
TC_OP vf32 vf32_one_minus_exp2(vf32 a, vf32 b) {
    vf32 n = vf32_round_product(a, b), r = vf32_fma(a, b, vf32_neg(n)), scale = vf32_power_of_two(n);
    return vf32_fma(vf32_neg(scale), vf32_mul(vf32_exp2_slope(r), r), vf32_sub(vf32_splat(1), scale));
}

/* Within 3.3 ulp. tanh |x| = u / (2 - u) with u = 1 - exp(-2 |x|). */
TC_OP vf32 vf32_tanh(vf32 x) {
    vf32 u = vf32_one_minus_exp2(vf32_at_most(vf32_abs(x), vf32_splat(10)), vf32_splat(-2 * TC_F32_LOG2_E));
    return vf32_with_sign_of(vf32_div(u, vf32_sub(vf32_splat(2), u)), x);
}

/* Within 3.1 ulp. log2(erfc a) / a is smooth enough that one polynomial serves until erf rounds to 1. */
TC_OP vf32 vf32_erf(vf32 x) {
    static const float decay[] = {-1.627907f,      -0.9184447f,   -0.14832157f,   0.02785221f,
                                  -0.00026511127f, -0.001828167f, 0.00055735366f, -5.9753806e-05f};
    vf32 a = vf32_at_most(vf32_abs(x), vf32_splat(4));
    return vf32_with_sign_of(vf32_one_minus_exp2(a, TC_POLYNOMIAL(vf32, a, decay)), x);
}

/* Logarithms. */

/* For finite x > 0, splits x into 2^exponent * m with m within a factor of sqrt 2 of 1, and returns log m. */
TC_OP vf32 vf32_log_mantissa(vf32 x, vf32 *exponent) {
    static const float curve[] = {-0.4999999f,  0.33333948f, -0.25001785f, 0.19962156f,
                                  -0.16570027f, 0.1491678f,  -0.1430991f,  0.08740542f};
    vbool subnormal = vf32_lt(x, vf32_splat(0x1p-126f));
    vi32 bits = vf32_to_bits(vf32_where(subnormal, vf32_mul(x, vf32_splat(0x1p23f)), x));
    vi32 k = vi32_shr(vi32_sub(bits, vf32_to_bits(vf32_splat(0.70710677f))), vi32_splat(23));
    vf32 f = vf32_sub(vf32_from_bits(vi32_sub(bits, vi32_shl(k, vi32_splat(23)))), vf32_splat(1));
    *exponent = vf32_from_i32(vi32_where(subnormal, vi32_sub(k, vi32_splat(23)), k));
    return vf32_fma(vf32_mul(TC_POLYNOMIAL(vf32, f, curve), f), f, f);
}

/* Replaces `result`, a logarithm of x, wherever x is not finite and positive. */
TC_OP vf32 vf32_log_specials(vf32 x, vf32 result) {
    vf32 special = vf32_where(vf32_eq(x, vf32_splat(0)), vf32_splat(-INFINITY), vf32_splat(NAN));
    return vf32_where(vf32_gt(x, vf32_splat(0)), vf32_where(vf32_lt(x, vf32_splat(INFINITY)), result, x), special);
}

/* Within 1.2 ulp. */
TC_OP vf32 vf32_log(vf32 x) {
    vf32 exponent, log_mantissa = vf32_log_mantissa(x, &exponent);
    return vf32_log_specials(x, vf32_fma(exponent, vf32_splat(TC_F32_LN_2), log_mantissa));
}

/* Within 2.2 ulp, and exact on powers of two. */
TC_OP vf32 vf32_log2(vf32 x) {
    vf32 exponent, log_mantissa = vf32_log_mantissa(x, &exponent);
    return vf32_log_specials(x, vf32_fma(log_mantissa, vf32_splat(TC_F32_LOG2_E), exponent));
}

/* Within 1.7 ulp. What rounding 1 + x loses is put back through the derivative. */
TC_OP vf32 vf32_log1p(vf32 x) {
    vf32 one = vf32_splat(1), sum = vf32_add(one, x), lost = vf32_sub(x, vf32_sub(sum, one));
    vf32 exponent, log_mantissa = vf32_log_mantissa(sum, &exponent);
    vf32 result = vf32_fma(exponent, vf32_splat(TC_F32_LN_2), vf32_add(log_mantissa, vf32_div(lost, sum)));
    return vf32_where(vf32_eq(sum, one), x, vf32_log_specials(sum, result));
}

/* Sine and cosine. */

TC_LANEWISE_UNARY(vf32, float, libm_sin, sinf)
TC_LANEWISE_UNARY(vf32, float, libm_cos, cosf)

/* Beyond this, three floats no longer hold enough of pi / 2, and libm takes over. */
TC_CONVERT(vbool, vf32_is_huge_angle, vf32, vf32_gt(vf32_abs(a), vf32_splat(0x1p17f)))

/* sin(x + quarter_turns * pi / 2) */
TC_OP vf32 vf32_quadrant_sin(vf32 x, int32_t quarter_turns) {
    static const float sin_curve[] = {-0.16666654f, 0.008332104f, -0.00019507448f};
    static const float cos_r[] = {1, -0.5f, 0.041666646f, -0.0013887294f, 2.4429415e-05f};
    vf32 n = vf32_round_product(x, vf32_splat(0.63661975f));
    vf32 r = vf32_fma(n, vf32_splat(-1.5707964f), x);
    r = vf32_fma(n, vf32_splat(1.7151245e-15f), vf32_fma(n, vf32_splat(4.371139e-08f), r));
    vf32 square = vf32_mul(r, r);
    vf32 sine = vf32_fma(vf32_mul(TC_POLYNOMIAL(vf32, square, sin_curve), square), r, r);
    vf32 cosine = TC_POLYNOMIAL(vf32, square, cos_r);

    vi32 quadrant = vi32_add(vf32_to_bits(vf32_add(n, vf32_splat(0x1.8p23f))), vi32_splat(quarter_turns));
    vf32 result = vf32_where(vbool_from_i32(vi32_and(quadrant, vi32_splat(1))), cosine, sine);
    return vf32_where(vbool_from_i32(vi32_and(quadrant, vi32_splat(2))), vf32_neg(result), result);
}

/* Within 1.6 ulp. */
TC_OP vf32 vf32_sin(vf32 x) {
    vf32 result = vf32_where(vf32_eq(x, vf32_splat(0)), x, vf32_quadrant_sin(x, 0));
    vbool huge = vf32_is_huge_angle(x);
    return __builtin_expect(vbool_any(huge), 0) ? vf32_where(huge, vf32_libm_sin(x), result) : result;
}

/* Within 1.6 ulp. */
TC_OP vf32 vf32_cos(vf32 x) {
    vf32 result = vf32_quadrant_sin(x, 1);
    vbool huge = vf32_is_huge_angle(x);
    return __builtin_expect(vbool_any(huge), 0) ? vf32_where(huge, vf32_libm_cos(x), result) : result;
}
