/* The maths functions of the vector targets, written once over the vocabulary and four more primitives:
 *
 *   vf32_not_lt(a, b)                        a >= b, or either is NaN.
 *   vf32_at_most(a, b), vf32_at_least(a, b)  clamp a, keeping its NaNs, to a limit b that is not NaN.
 *   vf32_scale_or_zero(keep, x, n)           x * 2^n for whole n, or 0 outside `keep`. The result must be normal unless
 *                                            x is NaN, or it overflows on a target that defines TC_HAS_SCALE.
 *
 * A lane's result never depends on its neighbours, and a scalar function is lane 0 of the vector one. */
#pragma once

#include "f32.h"
#include "f64.h"

/* Through f64, whose 29 extra bits absorb the error that the exponent magnifies. Within 0.51 ulp. */
TC_OUTLINED vf32 vf32_pow(vf32 base, vf32 exponent) {
    vf32 zero = vf32_splat(0), magnitude = vf32_abs(base), half_exponent = vf32_mul(exponent, vf32_splat(0.5f));
    vf32 result = vf32_from_f64(vf64_exp(vf64_mul(vf64_from_f32(exponent), vf64_log(vf64_from_f32(magnitude)))));
    result = vf32_where(vbool_or(vf32_eq(exponent, zero), vf32_eq(magnitude, vf32_splat(1))), vf32_splat(1), result);

    vbool whole = vf32_eq(vf32_trunc(exponent), exponent);
    vbool odd = vbool_and(whole, vf32_ne(vf32_trunc(half_exponent), half_exponent));
    vbool not_real = vbool_and(vbool_not(whole), vbool_and(vf32_lt(base, zero), vf32_isfinite(base)));
    return vf32_where(not_real, vf32_splat(NAN), vf32_where(odd, vf32_with_sign_of(result, base), result));
}

#define TC_FROM_LANE_ZERO(T, C, op) TC_CONVERT(C, T##_##op, C, v##T##_lane(v##T##_##op(v##T##_splat(a)), 0))
#define TC_F64_FROM_LIBM(op) TC_CONVERT(double, f64_##op, double, op(a)) TC_LANEWISE_UNARY(vf64, double, op, op)

TC_FROM_LANE_ZERO(f32, float, exp)
TC_FROM_LANE_ZERO(f32, float, exp2)
TC_FROM_LANE_ZERO(f32, float, expm1)
TC_FROM_LANE_ZERO(f32, float, log)
TC_FROM_LANE_ZERO(f32, float, log2)
TC_FROM_LANE_ZERO(f32, float, log1p)
TC_FROM_LANE_ZERO(f32, float, sin)
TC_FROM_LANE_ZERO(f32, float, cos)
TC_FROM_LANE_ZERO(f32, float, tanh)
TC_FROM_LANE_ZERO(f32, float, erf)
TC_FROM_LANE_ZERO(f32, float, sigmoid)
TC_OP float f32_pow(float a, float b) { return vf32_lane(vf32_pow(vf32_splat(a), vf32_splat(b)), 0); }

TC_FROM_LANE_ZERO(f64, double, exp)
TC_FROM_LANE_ZERO(f64, double, exp2)
TC_FROM_LANE_ZERO(f64, double, log)
TC_FROM_LANE_ZERO(f64, double, tanh)
TC_FROM_LANE_ZERO(f64, double, sigmoid)
TC_F64_FROM_LIBM(expm1)
TC_F64_FROM_LIBM(log2)
TC_F64_FROM_LIBM(log1p)
TC_F64_FROM_LIBM(sin)
TC_F64_FROM_LIBM(cos)
TC_F64_FROM_LIBM(erf)
TC_OP double f64_pow(double a, double b) { return pow(a, b); }
TC_LANEWISE_BINARY(vf64, double, pow, pow)
