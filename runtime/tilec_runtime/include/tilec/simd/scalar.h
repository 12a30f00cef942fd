/* The scalar half of the SIMD API, maths functions apart. It is plain C, the same on every target. */
#pragma once

#include "define.h"

#ifdef __F16C__
#include "x86.h"
#endif

#define TC_SCALAR_COMMON(T, C)                                \
    TC_OP bool T##_eq(C a, C b) { return a == b; }            \
    TC_OP bool T##_ne(C a, C b) { return a != b; }            \
    TC_OP bool T##_lt(C a, C b) { return a < b; }             \
    TC_OP bool T##_le(C a, C b) { return a <= b; }            \
    TC_OP bool T##_gt(C a, C b) { return a > b; }             \
    TC_OP bool T##_ge(C a, C b) { return a >= b; }            \
    TC_OP C T##_where(bool m, C a, C b) { return m ? a : b; } \
    TC_OP C T##_from_bool(bool a) { return a; }               \
    TC_OP bool bool_from_##T(C a) { return a != 0; }

/* `f` is the suffix of libm's names. Division follows Python: the remainder is exact and has the divisor's sign, and
 * the quotient is the whole number nearest to (a - remainder) / b. */
#define TC_SCALAR_FLOAT(T, C, f)                                            \
    TC_SCALAR_COMMON(T, C)                                                  \
    TC_OP C T##_add(C a, C b) { return a + b; }                             \
    TC_OP C T##_sub(C a, C b) { return a - b; }                             \
    TC_OP C T##_mul(C a, C b) { return a * b; }                             \
    TC_OP C T##_div(C a, C b) { return a / b; }                             \
    TC_OP C T##_fma(C a, C b, C c) { return fma##f(a, b, c); }              \
    TC_OP C T##_neg(C a) { return -a; }                                     \
    TC_OP C T##_abs(C a) { return fabs##f(a); }                             \
    TC_OP C T##_sign(C a) { return a != a ? a : (C)((a > 0) - (a < 0)); }   \
    TC_OP C T##_greater(C a, C b) { return a > b ? a : b; }                 \
    TC_OP C T##_lesser(C a, C b) { return a < b ? a : b; }                  \
    TC_OP C T##_maximum(C a, C b) { return a != a ? a : T##_greater(a, b); } \
    TC_OP C T##_minimum(C a, C b) { return a != a ? a : T##_lesser(a, b); }  \
    TC_OP C T##_floor(C a) { return floor##f(a); }                          \
    TC_OP C T##_ceil(C a) { return ceil##f(a); }                            \
    TC_OP C T##_trunc(C a) { return trunc##f(a); }                          \
    TC_OP C T##_round(C a) { return rint##f(a); }                           \
    TC_OP C T##_reciprocal(C a) { return 1 / a; }                           \
    TC_OP C T##_sqrt(C a) { return sqrt##f(a); }                            \
    TC_OP C T##_rsqrt(C a) { return 1 / sqrt##f(a); }                       \
    TC_OP bool T##_isnan(C a) { return a != a; }                            \
    TC_OP bool T##_isfinite(C a) { return fabs##f(a) < (C)INFINITY; }       \
    TC_OP C T##_remainder(C a, C b) {                                       \
        C rest = fmod##f(a, b);                                             \
        if (rest == 0) return copysign##f(0, b);                            \
        return (rest < 0) != (b < 0) ? rest + b : rest;                     \
    }                                                                       \
    TC_OP C T##_floor_div(C a, C b) {                                       \
        if (b == 0) return a / b;                                           \
        C rest = fmod##f(a, b);                                             \
        C quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0)); \
        if (quotient == 0) return copysign##f(0, a / b);                    \
        C whole = floor##f(quotient);                                       \
        return quotient - whole > (C)0.5 ? whole + 1 : whole;               \
    }

/* Arithmetic wraps by way of the unsigned type U. Divisors 0 and -1 are set aside because they can trap. */
#define TC_SCALAR_INTEGER(T, C, U, width)                                     \
    TC_SCALAR_COMMON(T, C)                                                    \
    TC_OP C T##_add(C a, C b) { return (C)((U)a + (U)b); }                    \
    TC_OP C T##_sub(C a, C b) { return (C)((U)a - (U)b); }                    \
    TC_OP C T##_mul(C a, C b) { return (C)((U)a * (U)b); }                    \
    TC_OP C T##_neg(C a) { return (C)(0 - (U)a); }                            \
    TC_OP C T##_abs(C a) { return a < 0 ? T##_neg(a) : a; }                   \
    TC_OP C T##_sign(C a) { return (a > 0) - (a < 0); }                       \
    TC_OP C T##_maximum(C a, C b) { return a > b ? a : b; }                   \
    TC_OP C T##_minimum(C a, C b) { return a < b ? a : b; }                   \
    TC_OP C T##_and(C a, C b) { return a & b; }                               \
    TC_OP C T##_or(C a, C b) { return a | b; }                                \
    TC_OP C T##_xor(C a, C b) { return a ^ b; }                               \
    TC_OP C T##_not(C a) { return ~a; }                                       \
    TC_OP C T##_shl(C a, C b) { return (U)b < width ? (C)((U)a << b) : 0; }   \
    TC_OP C T##_shr(C a, C b) { return a >> ((U)b < width ? b : width - 1); } \
    TC_OP C T##_floor_div(C a, C b) {                                         \
        if (b == 0 || b == -1) return T##_mul(a, b);                          \
        return a / b - (a % b != 0 && (a < 0) != (b < 0));                    \
    }                                                                         \
    TC_OP C T##_remainder(C a, C b) {                                         \
        if (b == 0 || b == -1) return 0;                                      \
        C rest = a % b;                                                       \
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;          \
    }                                                                         \
    TC_OP C T##_pow(C base, C exponent) {                                     \
        C result = exponent >= 0;                                             \
        for (; exponent > 0; exponent >>= 1, base = T##_mul(base, base))      \
            if (exponent & 1) result = T##_mul(result, base);                 \
        return result;                                                        \
    }

TC_SCALAR_FLOAT(f32, float, f)
TC_SCALAR_FLOAT(f64, double, )
TC_SCALAR_INTEGER(i32, int32_t, uint32_t, 32)
TC_SCALAR_INTEGER(i64, int64_t, uint64_t, 64)

TC_OP bool bool_and(bool a, bool b) { return a & b; }
TC_OP bool bool_or(bool a, bool b) { return a | b; }
TC_OP bool bool_xor(bool a, bool b) { return a ^ b; }
TC_OP bool bool_not(bool a) { return !a; }
TC_OP bool bool_eq(bool a, bool b) { return a == b; }
TC_OP bool bool_ne(bool a, bool b) { return a != b; }
TC_OP bool bool_where(bool m, bool a, bool b) { return m ? a : b; }

/* Conversions. Float to integer truncates and saturates, and NaN gives 0. */

#define TC_BIT_CAST(To, From, x) ((union { From from; To to; }){x}.to)
TC_CONVERT(int32_t, f32_to_bits, float, TC_BIT_CAST(int32_t, float, a))
TC_CONVERT(float, f32_from_bits, int32_t, TC_BIT_CAST(float, int32_t, a))
TC_CONVERT(int64_t, f64_to_bits, double, TC_BIT_CAST(int64_t, double, a))
TC_CONVERT(double, f64_from_bits, int64_t, TC_BIT_CAST(double, int64_t, a))

TC_CONVERT(float, f32_from_f64, double, (float)a)
TC_CONVERT(float, f32_from_i32, int32_t, (float)a)
TC_CONVERT(double, f64_from_f32, float, a)
TC_CONVERT(double, f64_from_i32, int32_t, a)
TC_CONVERT(double, f64_from_i64, int64_t, (double)a)
TC_CONVERT(int32_t, i32_from_f64, double, fabs(a) < 0x1p31 ? (int32_t)a : a > 0 ? INT32_MAX : a < 0 ? INT32_MIN : 0)
TC_CONVERT(int32_t, i32_from_f32, float, i32_from_f64(a))
TC_CONVERT(int32_t, i32_from_i64, int64_t, (int32_t)a)
TC_CONVERT(int64_t, i64_from_f64, double, fabs(a) < 0x1p63 ? (int64_t)a : a > 0 ? INT64_MAX : a < 0 ? INT64_MIN : 0)
TC_CONVERT(int64_t, i64_from_f32, float, i64_from_f64(a))
TC_CONVERT(int64_t, i64_from_i32, int32_t, a)

/* Clang vectorises this conversion on AArch64 by way of f64, which would round twice. Folding the low 11 bits of a
 * large value into the next one up makes the first step exact without changing the result. */
TC_OP float f32_from_i64(int64_t a) {
#if defined(__aarch64__) && defined(__clang__)
    if (a > INT64_C(1) << 53 || a < -(INT64_C(1) << 53)) a = (a | ((a & 0x7ff) + 0x7ff)) & ~0x7ff;
#endif
    return (float)a;
}

/* `select` is a `where` that never jumps. Compilers turn `?:` into a jump that data mispredicts, unless it is hidden. */

TC_OP int64_t i64_select(bool m, int64_t a, int64_t b) {
#ifdef __x86_64__
    __asm__("test %1, %1\n\tcmovne %2, %0" : "+r"(b) : "q"(m), "r"(a) : "cc");
    return b;
#else
    return m ? a : b;
#endif
}
TC_OP int32_t i32_select(bool m, int32_t a, int32_t b) { return (int32_t)i64_select(m, a, b); }
TC_OP bool bool_select(bool m, bool a, bool b) { return (m & a) | (!m & b); }
TC_OP float f32_select(bool m, float a, float b) { return f32_from_bits(i32_select(m, f32_to_bits(a), f32_to_bits(b))); }
TC_OP double f64_select(bool m, double a, double b) {
    return f64_from_bits(i64_select(m, f64_to_bits(a), f64_to_bits(b)));
}

/* Whether a position is outside [0, size), by one comparison. It seldom is. */
TC_OP bool i64_is_outside(int64_t at, int64_t size) { return __builtin_expect((uint64_t)at >= (uint64_t)size, 0); }

/* Narrowing in place. */

TC_CONVERT(int32_t, i32_wrap_i8, int32_t, (int8_t)a)
TC_CONVERT(int32_t, i32_wrap_i16, int32_t, (int16_t)a)
TC_CONVERT(int32_t, i32_wrap_u8, int32_t, (uint8_t)a)
TC_CONVERT(int32_t, i32_wrap_u16, int32_t, (uint16_t)a)
TC_CONVERT(int64_t, i64_wrap_u32, int64_t, (uint32_t)a)

#ifdef __F16C__
TC_CONVERT(float, f32_from_f16_bits, uint16_t, _cvtsh_ss(a))
TC_CONVERT(uint16_t, f32_to_f16_bits, float, _cvtss_sh(a, _MM_FROUND_TO_NEAREST_INT))
#else
#define TC_F16_REBIAS ((127 - 15) << 23)

TC_OP float f32_from_f16_bits(uint16_t a) {
    int32_t magnitude = a & 0x7fff;
    int32_t bits = magnitude < 0x0400   ? f32_to_bits((float)magnitude * 0x1p-24f)
                   : magnitude < 0x7c00 ? (magnitude << 13) + TC_F16_REBIAS
                                        : (magnitude << 13) | 0x7f800000;
    return f32_from_bits(bits | i32_shl(a & 0x8000, 16));
}

TC_OP uint16_t f32_to_f16_bits(float a) {
    float magnitude = fabsf(a);
    int32_t bits = f32_to_bits(magnitude), sign = (f32_to_bits(a) >> 16) & 0x8000;
    if (!(magnitude < 65520.0f)) return (uint16_t)(sign | (a != a ? 0x7e00 : 0x7c00));
    /* Floats just above 0.5 are spaced like fp16 subnormals, so the addition does the rounding. */
    if (magnitude < 0x1p-14f) return (uint16_t)(sign | (f32_to_bits(magnitude + 0.5f) - f32_to_bits(0.5f)));
    return (uint16_t)(sign | (bits - TC_F16_REBIAS + 0xfff + ((bits >> 13) & 1)) >> 13);
}
#endif

TC_CONVERT(float, f32_round_f16, float, f32_from_f16_bits(f32_to_f16_bits(a)))

/* A NaN is made quiet instead of rounded, which could carry into its sign or leave an infinity. */
TC_OP float f32_round_bf16(float a) {
    int32_t bits = f32_to_bits(a);
    return f32_from_bits((a != a ? bits | 0x400000 : i32_add(bits, 0x7fff + ((bits >> 16) & 1))) & ~0xffff);
}

/* Rounds toward zero and sets the last bit if that was inexact, so a later rounding to 16 bits is the only one felt. */
TC_OP float f32_from_f64_odd(double a) {
    float nearest = (float)a;
    return f32_from_bits((f32_to_bits(nearest) - (fabs((double)nearest) > fabs(a))) | ((double)nearest != a));
}

/* Memory. `load` widens *p to its lane type C, and `stored` narrows x. */

/* A store may alias any type, as a vector's does: products pack narrow values, and read them back as words. */
#define TC_SCALAR_MEMORY(S, Element, C, load, stored)           \
    typedef Element __attribute__((may_alias)) tc_aliasing_##S; \
    TC_OP C load_##S(const Element *p) { return load; }         \
    TC_OP void store_##S(Element *p, C x) { *(tc_aliasing_##S *)p = (Element)(stored); }

TC_SCALAR_MEMORY(f32, float, float, *p, x)
TC_SCALAR_MEMORY(f64, double, double, *p, x)
TC_SCALAR_MEMORY(f16, uint16_t, float, f32_from_f16_bits(*p), f32_to_f16_bits(x))
TC_SCALAR_MEMORY(bf16, uint16_t, float, f32_from_bits(i32_shl(*p, 16)), f32_to_bits(f32_round_bf16(x)) >> 16)
TC_SCALAR_MEMORY(i8, int8_t, int32_t, *p, x)
TC_SCALAR_MEMORY(i16, int16_t, int32_t, *p, x)
TC_SCALAR_MEMORY(i32, int32_t, int32_t, *p, x)
TC_SCALAR_MEMORY(i64, int64_t, int64_t, *p, x)
TC_SCALAR_MEMORY(u8, uint8_t, int32_t, *p, x)
TC_SCALAR_MEMORY(u16, uint16_t, int32_t, *p, x)
TC_SCALAR_MEMORY(u32, uint32_t, int64_t, *p, x)
TC_SCALAR_MEMORY(bool, uint8_t, bool, *p != 0, x)

TC_OP void tc_prefetch(const void *p) { __builtin_prefetch(p, 0); }
TC_OP void tc_prefetch_write(const void *p) { __builtin_prefetch(p, 1); }
#define TC_FOR_EACH_LANE(hint, p, stride) \
    for (int64_t tc_lane = 0; tc_lane < TC_LANES; tc_lane++) hint((p) + tc_lane * (stride))
