/* Vector ops written once over a target's primitives. */
#pragma once

#include "scalar.h"

/* Masks. */

TC_CONVERT(vbool, vbool_splat, bool, vbool_first(a ? TC_LANES : 0))
TC_BINARY(vbool, ne, vbool_xor(a, b))
TC_BINARY(vbool, eq, vbool_not(vbool_xor(a, b)))
TC_WHERE(vbool, vbool_or(vbool_and(m, a), vbool_and(vbool_not(m), b)))
TC_OP bool vbool_lane(vbool m, int i) { return (vbool_to_bits(m) >> i) & 1; }
TC_OP bool vbool_any(vbool m) { return vbool_to_bits(m) != 0; }
TC_OP bool vbool_all(vbool m) { return vbool_to_bits(m) == (1u << TC_LANES) - 1; }
/* The first true lane, or TC_LANES if there is none. */
TC_OP int vbool_find(vbool m) { return __builtin_ctz(vbool_to_bits(m) | 1u << TC_LANES); }

/* All numbers. A reduction combines the upper half of the lanes with the lower until one is left. */

TC_OP vf32 vf32_exchange(vf32 v, int distance) { return vf32_from_bits(vi32_exchange(vf32_to_bits(v), distance)); }
TC_OP vf64 vf64_exchange(vf64 v, int distance) { return vf64_from_bits(vi64_exchange(vf64_to_bits(v), distance)); }

#define TC_DERIVE_REDUCTION(V, Lane, op)                       \
    TC_OP Lane V##_reduce_##op(V v) {                          \
        if (TC_LANES > 8) v = V##_##op(v, V##_exchange(v, 8)); \
        if (TC_LANES > 4) v = V##_##op(v, V##_exchange(v, 4)); \
        if (TC_LANES > 2) v = V##_##op(v, V##_exchange(v, 2)); \
        if (TC_LANES > 1) v = V##_##op(v, V##_exchange(v, 1)); \
        return V##_lane(v, 0);                                 \
    }

#define TC_DERIVE_NUMBER(T, V, Lane)                                               \
    TC_OP Lane V##_lane(V v, int i) { return (TC_LANES_OF(V, Lane)){v}.lanes[i]; } \
    TC_COMPARE(V, gt, V##_lt(b, a))                                                \
    TC_COMPARE(V, ge, V##_le(b, a))                                                \
    TC_CONVERT(V, V##_from_bool, vbool, V##_where(a, V##_splat(1), V##_splat(0)))  \
    TC_CONVERT(vbool, vbool_from_##T, V, V##_ne(a, V##_splat(0)))                  \
    TC_DERIVE_REDUCTION(V, Lane, add)                                              \
    TC_DERIVE_REDUCTION(V, Lane, mul)                                              \
    TC_DERIVE_REDUCTION(V, Lane, maximum)                                          \
    TC_DERIVE_REDUCTION(V, Lane, minimum)

TC_DERIVE_NUMBER(f32, vf32, float)
TC_DERIVE_NUMBER(f64, vf64, double)
TC_DERIVE_NUMBER(i32, vi32, int32_t)
TC_DERIVE_NUMBER(i64, vi64, int64_t)

/* Floats. V_with_sign_of(a, b) ORs the sign bit of b into a. */

#define TC_DERIVE_FLOAT(T, V, Lane, Bits)                                                                         \
    TC_UNARY(V, reciprocal, V##_div(V##_splat(1), a))                                                             \
    TC_UNARY(V, rsqrt, V##_reciprocal(V##_sqrt(a)))                                                               \
    TC_CONVERT(vbool, V##_isnan, V, V##_ne(a, a))                                                                 \
    TC_CONVERT(vbool, V##_isfinite, V, V##_lt(V##_abs(a), V##_splat(INFINITY)))                                   \
    TC_OP V V##_with_sign_of(V a, V b) {                                                                          \
        Bits sign = Bits##_and(V##_to_bits(b), V##_to_bits(V##_splat(-0.0f)));                                    \
        return V##_from_bits(Bits##_or(V##_to_bits(a), sign));                                                    \
    }                                                                                                             \
    TC_UNARY(V, sign, V##_where(V##_gt(V##_abs(a), V##_splat(0)), V##_with_sign_of(V##_splat(1), a), V##_abs(a))) \
    TC_LANEWISE_BINARY(V, Lane, floor_div, T##_floor_div)                                                         \
    TC_LANEWISE_BINARY(V, Lane, remainder, T##_remainder)

TC_DERIVE_FLOAT(f32, vf32, float, vi32)
TC_DERIVE_FLOAT(f64, vf64, double, vi64)

/* Integers. */

#define TC_DERIVE_INTEGER(T, V, Lane)                                                               \
    TC_OP V V##_iota(void) {                                                                        \
        static const Lane ramp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};        \
        return vload_##T(ramp);                                                                     \
    }                                                                                               \
    TC_UNARY(V, not, V##_xor(a, V##_splat(-1)))                                                     \
    TC_UNARY(V, sign, V##_maximum(V##_minimum(a, V##_splat(1)), V##_splat(-1)))                     \
    TC_OP V V##_pow(V base, V exponent) {                                                           \
        V zero = V##_splat(0), one = V##_splat(1), result = V##_from_bool(V##_ge(exponent, zero));  \
        for (; vbool_any(V##_gt(exponent, zero)); exponent = V##_shr(exponent, one)) {              \
            result = V##_where(V##_eq(V##_and(exponent, one), one), V##_mul(result, base), result); \
            base = V##_mul(base, base);                                                             \
        }                                                                                           \
        return result;                                                                              \
    }

TC_DERIVE_INTEGER(i32, vi32, int32_t)
TC_DERIVE_INTEGER(i64, vi64, int64_t)

/* A quotient of integers below 2^52 is either whole or too far from whole for rounding to f64 to make it so. */
TC_OP vi32 vi32_floor_div(vi32 a, vi32 b) {
    if (TC_LANES == 1) return vi32_splat(i32_floor_div(vi32_lane(a, 0), vi32_lane(b, 0)));
    vi32 quotient = vi32_from_f64(vf64_floor(vf64_div(vf64_from_i32(a), vf64_from_i32(b))));
    quotient = vi32_where(vi32_eq(b, vi32_splat(-1)), vi32_neg(a), quotient);
    return vi32_where(vi32_eq(b, vi32_splat(0)), b, quotient);
}

TC_BINARY(vi32, remainder, vi32_where(vi32_eq(b, vi32_splat(0)), b, vi32_sub(a, vi32_mul(vi32_floor_div(a, b), b))))

TC_LANEWISE_BINARY(vi64, int64_t, floor_div_by_lanes, i64_floor_div)

TC_OUTLINED vi64 vi64_floor_div(vi64 a, vi64 b) {
    vf64 x = vf64_from_i64(a), y = vf64_from_i64(b), quotient = vf64_floor(vf64_div(x, y));
    vf64 size = vf64_add(vf64_add(vf64_abs(x), vf64_abs(y)), vf64_abs(quotient));
    if (TC_LANES == 1 || !vbool_all(vf64_lt(size, vf64_splat(0x1p51)))) return vi64_floor_div_by_lanes(a, b);
    return vi64_sub(vf64_to_bits(vf64_add(quotient, vf64_splat(0x1.8p52))), vf64_to_bits(vf64_splat(0x1.8p52)));
}

TC_BINARY(vi64, remainder, vi64_where(vi64_eq(b, vi64_splat(0)), b, vi64_sub(a, vi64_mul(vi64_floor_div(a, b), b))))

/* Conversions and narrowing, by the same methods as in scalar.h. */

TC_CONVERT(vi64, vi64_from_f32, vf32, vi64_from_f64(vf64_from_f32(a)))
TC_UNARY(vi32, wrap_i8, vi32_shr(vi32_shl(a, vi32_splat(24)), vi32_splat(24)))
TC_UNARY(vi32, wrap_i16, vi32_shr(vi32_shl(a, vi32_splat(16)), vi32_splat(16)))
TC_UNARY(vi32, wrap_u8, vi32_and(a, vi32_splat(0xff)))
TC_UNARY(vi32, wrap_u16, vi32_and(a, vi32_splat(0xffff)))
TC_UNARY(vi64, wrap_u32, vi64_and(a, vi64_splat(0xffffffff)))

TC_OP vf32 vf32_round_f16(vf32 a) {
    uint16_t narrow[TC_LANES];
    vstore_f16(narrow, a);
    return vload_f16(narrow);
}

/* The nearest bf16 is left in the upper 16 bits of each lane; the lower 16 are unspecified. */
TC_OP vi32 vf32_round_upper_bits(vf32 a) {
    vi32 bits = vf32_to_bits(a);
    vi32 odd = vi32_and(vi32_shr(bits, vi32_splat(16)), vi32_splat(1));
    vi32 rounded = vi32_add(vi32_add(bits, vi32_splat(0x7fff)), odd);
    return vi32_where(vf32_isnan(a), vi32_or(bits, vi32_splat(0x400000)), rounded);
}

TC_UNARY(vf32, round_bf16, vf32_from_bits(vi32_and(vf32_round_upper_bits(a), vi32_splat(~0xffff))))

TC_OP vf32 vf32_from_f64_odd(vf64 a) {
    vf32 nearest = vf32_from_f64(a);
    vf64 widened = vf64_from_f32(nearest);
    vi32 toward_zero = vi32_sub(vf32_to_bits(nearest), vi32_from_bool(vf64_gt(vf64_abs(widened), vf64_abs(a))));
    return vf32_from_bits(vi32_or(toward_zero, vi32_from_bool(vf64_ne(widened, a))));
}
