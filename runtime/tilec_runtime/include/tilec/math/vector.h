/* The maths functions of the vector targets, written once over the SIMD API and four more primitives:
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
#include "gamma.h"

#define Floats vf32
#define F(op) vf32_##op
#define POLYNOMIAL(x, name) TC_POLYNOMIAL(vf32, x, tc_##name##_f32)
#define WIDE false
#include "either.h"

#define Floats vf64
#define F(op) vf64_##op
#define POLYNOMIAL(x, name) TC_POLYNOMIAL(vf64, x, tc_##name##_f64)
#define WIDE true
#include "either.h"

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
#define TC_FROM_LANES_ZERO(T, C, op) \
    TC_OP C T##_##op(C a, C b) { return v##T##_lane(v##T##_##op(v##T##_splat(a), v##T##_splat(b)), 0); }
#define TC_SCALAR_MATHS(T, C)        \
    TC_FROM_LANE_ZERO(T, C, exp)     \
    TC_FROM_LANE_ZERO(T, C, exp2)    \
    TC_FROM_LANE_ZERO(T, C, expm1)   \
    TC_FROM_LANE_ZERO(T, C, log)     \
    TC_FROM_LANE_ZERO(T, C, log2)    \
    TC_FROM_LANE_ZERO(T, C, log1p)   \
    TC_FROM_LANE_ZERO(T, C, sin)     \
    TC_FROM_LANE_ZERO(T, C, cos)     \
    TC_FROM_LANE_ZERO(T, C, tanh)    \
    TC_FROM_LANE_ZERO(T, C, erf)     \
    TC_FROM_LANE_ZERO(T, C, sigmoid) \
    TC_FROM_LANE_ZERO(T, C, tan)     \
    TC_FROM_LANE_ZERO(T, C, asin)    \
    TC_FROM_LANE_ZERO(T, C, acos)    \
    TC_FROM_LANE_ZERO(T, C, atan)    \
    TC_FROM_LANE_ZERO(T, C, sinh)    \
    TC_FROM_LANE_ZERO(T, C, cosh)    \
    TC_FROM_LANE_ZERO(T, C, erfc)    \
    TC_FROM_LANE_ZERO(T, C, lgamma)  \
    TC_FROM_LANES_ZERO(T, C, atan2)  \
    TC_FROM_LANES_ZERO(T, C, pow)

TC_SCALAR_MATHS(f32, float)
TC_SCALAR_MATHS(f64, double)
