/* The maths functions of the scalar target. They come from libm, since the vector ones need a hardware FMA. */
#pragma once

#include "../simd/derived.h"

#define TC_LIBM_UNARY(T, op, expression)         \
    TC_CONVERT(v##T, T##_##op, v##T, expression) \
    TC_UNARY(v##T, op, T##_##op(a))

#define TC_LIBM_BINARY(T, op, expression)                      \
    TC_OP v##T T##_##op(v##T a, v##T b) { return expression; } \
    TC_BINARY(v##T, op, T##_##op(a, b))

/* `f` is the suffix of libm's names. The exponentials give 0 below the smallest normal, as on the vector targets. */
#define TC_LIBM(T, f, lowest_exp, lowest_exp2)                  \
    TC_LIBM_UNARY(T, exp, a < lowest_exp ? 0 : exp##f(a))       \
    TC_LIBM_UNARY(T, exp2, a < lowest_exp2 ? 0 : exp2##f(a))    \
    TC_LIBM_UNARY(T, expm1, expm1##f(a))                        \
    TC_LIBM_UNARY(T, log, log##f(a))                            \
    TC_LIBM_UNARY(T, log2, log2##f(a))                          \
    TC_LIBM_UNARY(T, log1p, log1p##f(a))                        \
    TC_LIBM_UNARY(T, sin, sin##f(a))                            \
    TC_LIBM_UNARY(T, cos, cos##f(a))                            \
    TC_LIBM_UNARY(T, tanh, tanh##f(a))                          \
    TC_LIBM_UNARY(T, erf, erf##f(a))                            \
    TC_LIBM_UNARY(T, tan, tan##f(a))                            \
    TC_LIBM_UNARY(T, asin, asin##f(a))                          \
    TC_LIBM_UNARY(T, acos, acos##f(a))                          \
    TC_LIBM_UNARY(T, atan, atan##f(a))                          \
    TC_LIBM_UNARY(T, sinh, sinh##f(a))                          \
    TC_LIBM_UNARY(T, cosh, cosh##f(a))                          \
    TC_LIBM_UNARY(T, erfc, erfc##f(a))                          \
    TC_LIBM_UNARY(T, lgamma, lgamma##f(a))                      \
    TC_OP v##T T##_sigmoid(v##T a) {                            \
        v##T small = T##_exp(-T##_abs(a));                      \
        return (a < 0 ? small : 1) / (1 + small);               \
    }                                                           \
    TC_UNARY(v##T, sigmoid, T##_sigmoid(a))                     \
    TC_LIBM_BINARY(T, atan2, atan2##f(a, b))                    \
    TC_LIBM_BINARY(T, pow, pow##f(a, b))

TC_LIBM(f32, f, -87.33654f, -126)
TC_LIBM(f64, , -708.3964185322641, -1022)
