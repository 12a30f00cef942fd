/* f64 maths functions, by the methods of f32.h. The bounds in ulp are the worst seen in a random sample. */
#pragma once

#include "f32.h"

#define TC_F64_LOG2_E 1.4426950408889634
#define TC_F64_LN_2 0.6931471805599453
#define TC_F64_LN_2_REST 2.3190468138462996e-17
/* Adding this rounds to a whole number, which the low bits of the sum then hold. */
#define TC_F64_ROUNDER 0x1.8p52

/* The even and the odd terms are summed apart, which halves the chain of latencies. */
TC_OP vf64 vf64_polynomial(vf64 x, const double *coefficients, int count) {
    vf64 square = vf64_mul(x, x), sums[2];
    TC_UNROLLED for (int i = count - 1; i >= 0; i--) {
        vf64 coefficient = vf64_splat(coefficients[i]);
        sums[i % 2] = i + 2 < count ? vf64_fma(sums[i % 2], square, coefficient) : coefficient;
    }
    return vf64_fma(sums[1], x, sums[0]);
}

/* These work half by half, as joining the halves of a mask and parting them again costs more than the choice. */

/* a < b ? x : y */
TC_OP vf64 vf64_where_lt(vf64 a, vf64 b, vf64 x, vf64 y) {
    return (vf64){vf64_half_where(vf64_half_lt(a.lo, b.lo), x.lo, y.lo),
                  vf64_half_where(vf64_half_lt(a.hi, b.hi), x.hi, y.hi)};
}
TC_BINARY(vf64, at_most, vf64_where_lt(b, a, b, a))
TC_BINARY(vf64, at_least, vf64_where_lt(a, b, b, a))

TC_OP vbool_half vf64_half_is_positive_normal(vf64_half a) {
    return vf64_half_le(vf64_splat(0x1p-1022).lo, a) & vf64_half_lt(a, vf64_splat(INFINITY).lo);
}
TC_CONVERT(vbool, vf64_is_positive_normal, vf64,
           vbool_join(vf64_half_is_positive_normal(a.lo), vf64_half_is_positive_normal(a.hi)))

/* Exponentials. */

/* x * 2^n, where the result is normal and `rounded` is n + TC_F64_ROUNDER. */
TC_OP vf64 vf64_scale(vf64 x, vf64 rounded) {
    return vf64_from_bits(vi64_add(vf64_to_bits(x), vi64_shl(vf64_to_bits(rounded), vi64_splat(52))));
}

/* x / ln 2 + TC_F64_ROUNDER, and what its n leaves of x. */
TC_UNARY(vf64, doublings, vf64_fma(a, vf64_splat(TC_F64_LOG2_E), vf64_splat(TC_F64_ROUNDER)))
TC_OP vf64 vf64_less_ln_2(vf64 x, vf64 rounded) {
    vf64 n = vf64_sub(rounded, vf64_splat(TC_F64_ROUNDER));
    return vf64_fma(n, vf64_splat(-TC_F64_LN_2_REST), vf64_fma(n, vf64_splat(-TC_F64_LN_2), x));
}

/* exp(r) - 1 - r + addend, for |r| <= ln(2) / 2. */
TC_OP vf64 vf64_exp_curve(vf64 r, vf64 addend) {
    static const double curve[] = {0.5000000000000006, 0.16666666666666588, 0.04166666666657676, 0.008333333333389481,
                                   0.0013888888931563668, 0.00019841269719184456, 2.4801505275415256e-05,
                                   2.7557407372666214e-06, 2.7626037211541887e-07, 2.5053830609412302e-08};
    return vf64_fma(TC_POLYNOMIAL(vf64, r, curve), vf64_mul(r, r), addend);
}

/* 2^n exp(r), an exponential of x that is normal for lowest <= x < overflow. */
TC_OP vf64 vf64_exponential(vf64 x, vf64 rounded, vf64 r, double lowest, double overflow) {
    vf64 result = vf64_scale(vf64_add(vf64_exp_curve(r, r), vf64_splat(1)), rounded);
    result = vf64_where_lt(x, vf64_splat(lowest), vf64_splat(0), result);
    return vf64_where_lt(x, vf64_splat(overflow), result, vf64_add(x, vf64_splat(INFINITY)));
}

/* Within 1.1 ulp. */
TC_OP vf64 vf64_exp(vf64 x) {
    vf64 rounded = vf64_doublings(x);
    return vf64_exponential(x, rounded, vf64_less_ln_2(x, rounded), -708.3964185322641, 709.7827128933841);
}

/* Within 1.2 ulp. */
TC_OP vf64 vf64_exp2(vf64 x) {
    vf64 r = vf64_mul(vf64_sub(x, vf64_round(x)), vf64_splat(TC_F64_LN_2));
    return vf64_exponential(x, vf64_add(x, vf64_splat(TC_F64_ROUNDER)), r, -1022, 1024);
}

/* Within 2.4 ulp. */
TC_OP vf64 vf64_sigmoid(vf64 x) {
    vf64 one = vf64_splat(1), small = vf64_exp(vf64_with_sign_of(x, vf64_splat(-1)));
    return vf64_div(vf64_where_lt(x, vf64_splat(0), small, one), vf64_add(one, small));
}

/* Within 2.3 ulp. Computes half the result, since 2^n alone overflows a little before it does. */
TC_OP vf64 vf64_expm1(vf64 x) {
    vf64 clamped = vf64_at_least(vf64_at_most(x, vf64_splat(710)), vf64_splat(-40)), rounded = vf64_doublings(clamped);
    vf64 r = vf64_less_ln_2(clamped, rounded), scale = vf64_scale(vf64_splat(0.5), rounded);
    vf64 half = vf64_fma(scale, vf64_exp_curve(r, r), vf64_sub(scale, vf64_splat(0.5)));
    return vf64_where_lt(vf64_abs(x), vf64_splat(0x1p-54), x, vf64_add(half, half));
}

/* 1 - exp(t) for -700 <= t <= 0, keeping its relative accuracy near 0. The rest of ln 2 is too small to matter. */
TC_OP vf64 vf64_one_minus_exp(vf64 t) {
    vf64 rounded = vf64_doublings(t), minus_scale = vf64_scale(vf64_splat(-1), rounded);
    vf64 r = vf64_fma(vf64_sub(rounded, vf64_splat(TC_F64_ROUNDER)), vf64_splat(-TC_F64_LN_2), t);
    return vf64_fma(minus_scale, vf64_exp_curve(r, r), vf64_add(minus_scale, vf64_splat(1)));
}

/* Within 2.6 ulp. */
TC_OP vf64 vf64_tanh(vf64 x) {
    vf64 u = vf64_one_minus_exp(vf64_mul(vf64_at_most(vf64_abs(x), vf64_splat(20)), vf64_splat(-2)));
    return vf64_with_sign_of(vf64_div(u, vf64_sub(vf64_splat(2), u)), x);
}

/* Within 2.5 ulp. erfc a = exp(-a - a decay(a)), fitted ever more loosely as it fades. */
TC_OP vf64 vf64_erf(vf64 x) {
    static const double decay[] = {0.12837916709551248, 0.6366197723676189, 0.10277260329962272, -0.01912844695295185,
                                   -0.0002091953521508088, 0.0016962114165899906, -0.0005901510674341247,
                                   2.5969466265536775e-05, 6.425526959117301e-05, -2.92602356297973e-05,
                                   2.7078175289512678e-06, 3.6595262021645068e-06, -2.5096892885935075e-06,
                                   9.06639333104954e-07, -2.0171075949311765e-07, 1.969599425677675e-08,
                                   4.158912412989739e-09, -2.2601695087180344e-09, 5.152231705512562e-10,
                                   -7.305412343228713e-11, 6.640657552122872e-12, -3.572572239174183e-13,
                                   8.699519492298122e-15};
    vf64 a = vf64_at_most(vf64_abs(x), vf64_splat(6));
    return vf64_with_sign_of(vf64_one_minus_exp(vf64_neg(vf64_fma(TC_POLYNOMIAL(vf64, a, decay), a, a))), x);
}

/* Logarithms. */

/* Splits a positive normal x into 2^exponent (1 + f) with 1 + f within a factor of sqrt 2 of 1, and returns f. */
TC_OP vf64 vf64_split(vf64 x, vf64 *exponent) {
    typedef uint64_t bits __attribute__((vector_size(sizeof x.lo)));
    vi64 lowest = vf64_to_bits(vf64_splat(0.7071067811865476));
    vi64 moved = vi64_add(vf64_to_bits(x), vi64_sub(vf64_to_bits(vf64_splat(1)), lowest));
    vi64 field = {(vi64_half)((bits)moved.lo >> 52), (vi64_half)((bits)moved.hi >> 52)};
    *exponent = vf64_sub(vf64_from_bits(vi64_or(field, vf64_to_bits(vf64_splat(0x1p52)))), vf64_splat(0x1p52 + 1023));
    vi64 mantissa = vi64_add(vi64_and(moved, vi64_splat((INT64_C(1) << 52) - 1)), lowest);
    return vf64_sub(vf64_from_bits(mantissa), vf64_splat(1));
}

/* log(1 + f) = 2 atanh s for s = f / (2 + f), and 2 s = f - s f lets the exact f lead the sum. */
TC_OP vf64 vf64_log_mantissa(vf64 f) {
    static const double series[] = {0.6666666666666734, 0.3999999999941433, 0.2857142874247239, 0.22222198563762594,
                                    0.18183564851462083, 0.1531403624138659, 0.1479610122398416};
    vf64 s = vf64_div(f, vf64_add(f, vf64_splat(2))), square = vf64_mul(s, s);
    return vf64_fma(s, vf64_fma(square, TC_POLYNOMIAL(vf64, square, series), vf64_neg(f)), f);
}

/* vf64_split for any x. A vector with a subnormal or a special value is rare enough to branch on, and a special value
 * hands its logarithm over as the exponent. */
TC_OP vf64 vf64_split_any(vf64 x, vf64 *exponent) {
    if (__builtin_expect(vbool_all(vf64_is_positive_normal(x)), 1)) return vf64_split(x, exponent);
    vf64 zero = vf64_splat(0), least = vf64_splat(0x1p-1022), infinity = vf64_splat(INFINITY);
    vf64 f = vf64_split(vf64_where_lt(x, least, vf64_mul(x, vf64_splat(0x1p52)), x), exponent);
    vf64 finite = vf64_where_lt(x, least, vf64_sub(*exponent, vf64_splat(52)), *exponent);
    vf64 not_positive = vf64_where_lt(x, zero, vf64_splat(NAN), vf64_sub(x, infinity));
    *exponent = vf64_where_lt(zero, x, vf64_where_lt(x, infinity, finite, x), not_positive);
    return f;
}

/* Within 1.3 ulp. */
TC_OP vf64 vf64_log(vf64 x) {
    vf64 exponent, f = vf64_split_any(x, &exponent);
    return vf64_fma(exponent, vf64_splat(TC_F64_LN_2), vf64_log_mantissa(f));
}

/* Within 1.7 ulp, and exact on powers of two. */
TC_OP vf64 vf64_log2(vf64 x) {
    vf64 exponent, f = vf64_split_any(x, &exponent);
    return vf64_fma(vf64_log_mantissa(f), vf64_splat(TC_F64_LOG2_E), exponent);
}

/* Within 1.4 ulp. What rounding 1 + x loses is put back through the derivative. */
TC_OP vf64 vf64_log1p(vf64 x) {
    vf64 one = vf64_splat(1), sum = vf64_add(one, x), lost = vf64_sub(x, vf64_sub(sum, one)), rough = vf64_log(sum);
    vf64 corrected = vf64_with_sign_of(vf64_add(rough, vf64_div(lost, sum)), x);
    return vf64_where_lt(vf64_abs(rough), vf64_splat(INFINITY), corrected, rough);
}

/* Powers. The exponent magnifies the logarithm's error up to 709 times, so that is carried in two parts. */

/* a + b for |a| >= |b|, adding to `rest` what rounding loses. */
TC_OP vf64 vf64_add_keeping(vf64 a, vf64 b, vf64 *rest) {
    vf64 sum = vf64_add(a, b);
    *rest = vf64_add(*rest, vf64_add(vf64_sub(a, sum), b));
    return sum;
}

/* a * b, where `rest` is the rest of a before, and of the product after. */
TC_OP vf64 vf64_mul_keeping(vf64 a, vf64 b, vf64 *rest) {
    vf64 product = vf64_mul(a, b);
    *rest = vf64_fma(*rest, b, vf64_fma(a, b, vf64_neg(product)));
    return product;
}

/* log x = exponent ln 2 + 2 s + 2/3 s^3 + s^5 series(s^2), of which only the last term may be rounded. */
TC_OP vf64 vf64_long_log(vf64 x, vf64 *rest) {
    static const double series[] = {0.40000000000002256, 0.28571428570099267, 0.22222222519976872, 0.18181784362536765,
                                    0.15386757536090656, 0.13256813117456848, 0.13196370469532678};
    vf64 zero = vf64_splat(0), exponent, f = vf64_split(x, &exponent);
    vf64 divisor_rest = zero, divisor = vf64_add_keeping(vf64_splat(2), f, &divisor_rest);
    vf64 inverse = vf64_reciprocal(divisor), s = vf64_mul(f, inverse), minus_s = vf64_neg(s);
    vf64 s_rest = vf64_mul(vf64_fma(minus_s, divisor_rest, vf64_fma(minus_s, divisor, f)), inverse);

    vf64 small = zero, square = vf64_mul_keeping(s, s, &small), cube = vf64_mul_keeping(square, s, &small);
    vf64 cubic = vf64_mul_keeping(cube, vf64_splat(2. / 3), &small);
    vf64 slope = vf64_fma(square, vf64_add(square, vf64_splat(1)), vf64_splat(1));
    small = vf64_fma(vf64_add(s_rest, s_rest), slope, vf64_fma(exponent, vf64_splat(TC_F64_LN_2_REST), small));
    small = vf64_fma(cube, vf64_fma(square, TC_POLYNOMIAL(vf64, square, series), vf64_splat(0x1p-53 / 3)), small);

    vf64 large_rest = zero, large = vf64_mul_keeping(exponent, vf64_splat(TC_F64_LN_2), &large_rest);
    large = vf64_add_keeping(vf64_add_keeping(large, vf64_add(s, s), &large_rest), cubic, &large_rest);
    *rest = zero;
    return vf64_add_keeping(large, vf64_add(small, large_rest), rest);
}

/* Within 0.8 ulp, and exact on whole powers below 2^53. libm takes other lanes whose base or result is not normal. */
TC_OUTLINED vf64 vf64_pow(vf64 base, vf64 exponent) {
    vf64 magnitude = vf64_abs(base), rest, logarithm = vf64_long_log(magnitude, &rest);
    vf64 t = vf64_mul_keeping(logarithm, exponent, &rest), rounded = vf64_doublings(t);
    vf64 n = vf64_sub(rounded, vf64_splat(TC_F64_ROUNDER)), r = vf64_fma(n, vf64_splat(-TC_F64_LN_2), t);
    vf64 small = vf64_exp_curve(r, vf64_splat(0)), large = vf64_add_keeping(vf64_splat(1), r, &small);
    rest = vf64_fma(n, vf64_splat(-TC_F64_LN_2_REST), rest);
    vf64 result = vf64_scale(vf64_add(large, vf64_fma(rest, vf64_add(large, small), small)), rounded);

    vbool ordinary = vbool_and(vf64_is_positive_normal(magnitude), vf64_lt(vf64_abs(t), vf64_splat(708)));
    if (vbool_any(vf64_lt(base, vf64_splat(0)))) {
        vf64 half = vf64_mul(exponent, vf64_splat(0.5));
        result = vf64_where(vf64_eq(vf64_trunc(half), half), result, vf64_with_sign_of(result, base));
        ordinary = vbool_and(ordinary, vbool_or(vf64_eq(base, magnitude), vf64_eq(vf64_trunc(exponent), exponent)));
    }
    vbool vanishes = vbool_and(vf64_eq(base, vf64_splat(0)), vf64_gt(exponent, vf64_splat(0)));
    if (vbool_any(vanishes)) { /* as the lanes past the end of a loop do */
        vf64 half = vf64_mul(exponent, vf64_splat(0.5));
        vbool is_odd = vbool_and(vf64_eq(vf64_trunc(exponent), exponent), vf64_ne(vf64_trunc(half), half));
        result = vf64_where(vanishes, vf64_where(is_odd, base, magnitude), result);
        ordinary = vbool_or(ordinary, vanishes);
    }
    TC_LANES_OF(vf64, double) powers = {result};
    for (unsigned left = vbool_to_bits(vbool_not(ordinary)); left; left &= left - 1) {
        int i = __builtin_ctz(left);
        powers.lanes[i] = pow(vf64_lane(base, i), vf64_lane(exponent, i));
    }
    return powers.vector;
}

/* Sine and cosine. */

TC_LANEWISE_UNARY(vf64, double, libm_sin, sin)
TC_LANEWISE_UNARY(vf64, double, libm_cos, cos)

/* Beyond this, the nearest quarter turn is no longer certain, and libm takes over. */
TC_CONVERT(vbool, vf64_is_huge_angle, vf64, vf64_gt(vf64_abs(a), vf64_splat(0x1p36)))

/* sin(x + quarter_turns * pi / 2) */
TC_OP vf64 vf64_quadrant_sin(vf64 x, int quarter_turns) {
    static const double sin_curve[] = {-0.16666666666666632, 0.008333333333322413, -0.00019841269829807894,
                                       2.7557313691958818e-06, -2.505075812246982e-08, 1.5896796094539874e-10};
    static const double cos_curve[] = {-0.5, 0.04166666666666649, -0.0013888888888863888, 2.480158728499771e-05,
                                       -2.755731333599774e-07, 2.0875608206606614e-09, -1.1354498098545372e-11};
    vf64 rounded = vf64_fma(x, vf64_splat(0.6366197723675814), vf64_splat(TC_F64_ROUNDER));
    vf64 n = vf64_sub(rounded, vf64_splat(TC_F64_ROUNDER)), r = vf64_fma(n, vf64_splat(-1.5707963267948966), x);
    r = vf64_fma(n, vf64_splat(1.4973849048591698e-33), vf64_fma(n, vf64_splat(-6.123233995736766e-17), r));
    vf64 square = vf64_mul(r, r);
    vi64 sine = vf64_to_bits(vf64_fma(TC_POLYNOMIAL(vf64, square, sin_curve), vf64_mul(square, r), r));
    vi64 cosine = vf64_to_bits(vf64_fma(TC_POLYNOMIAL(vf64, square, cos_curve), square, vf64_splat(1)));

    vi64 quadrant = vi64_add(vf64_to_bits(rounded), vi64_splat(quarter_turns));
    vi64 odd = vi64_neg(vi64_and(quadrant, vi64_splat(1)));
    vi64 sign = vi64_shl(vi64_and(quadrant, vi64_splat(2)), vi64_splat(62));
    return vf64_from_bits(vi64_xor(vi64_xor(sine, sign), vi64_and(vi64_xor(sine, cosine), odd)));
}

/* Within 1.5 ulp. */
TC_OP vf64 vf64_sin(vf64 x) {
    vf64 result = vf64_where_lt(vf64_abs(x), vf64_splat(0x1p-27), x, vf64_quadrant_sin(x, 0));
    vbool huge = vf64_is_huge_angle(x);
    return __builtin_expect(vbool_any(huge), 0) ? vf64_where(huge, vf64_libm_sin(x), result) : result;
}

/* Within 1.5 ulp. */
TC_OP vf64 vf64_cos(vf64 x) {
    vf64 result = vf64_quadrant_sin(x, 1);
    vbool huge = vf64_is_huge_angle(x);
    return __builtin_expect(vbool_any(huge), 0) ? vf64_where(huge, vf64_libm_cos(x), result) : result;
}
