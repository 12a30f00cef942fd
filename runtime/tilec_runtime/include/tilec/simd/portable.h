/* The scalar target: vectors of one lane, in plain C. It doubles as the list of primitives that a target supplies.
 * Vector targets add four for the maths functions (see math/vector.h), and three for columns (see columns.h). */
#pragma once

#include "scalar.h"

#define TC_LANES 1
#define TC_REGISTERS 16

typedef float vf32;
typedef double vf64;
typedef int32_t vi32;
typedef int64_t vi64;
typedef bool vbool;

/* Masks. Bit i of vbool_to_bits is lane i. */

TC_BINARY(vbool, and, a & b)
TC_BINARY(vbool, or, a | b)
TC_BINARY(vbool, xor, a ^ b)
TC_UNARY(vbool, not, !a)
TC_CONVERT(unsigned, vbool_to_bits, vbool, a)
TC_CONVERT(vbool, vbool_first, int64_t, a > 0)

/* Arithmetic. */

#define TC_PORTABLE_NUMBER(T)                   \
    TC_UNARY(v##T, splat, a)                    \
    TC_BINARY(v##T, add, T##_add(a, b))         \
    TC_BINARY(v##T, sub, T##_sub(a, b))         \
    TC_BINARY(v##T, mul, T##_mul(a, b))         \
    TC_UNARY(v##T, neg, T##_neg(a))             \
    TC_UNARY(v##T, abs, T##_abs(a))             \
    TC_BINARY(v##T, maximum, T##_maximum(a, b)) \
    TC_BINARY(v##T, minimum, T##_minimum(a, b)) \
    TC_COMPARE(v##T, eq, a == b)                \
    TC_COMPARE(v##T, ne, a != b)                \
    TC_COMPARE(v##T, lt, a < b)                 \
    TC_COMPARE(v##T, le, a <= b)                \
    TC_WHERE(v##T, m ? a : b)

#define TC_PORTABLE_FLOAT(T)                \
    TC_PORTABLE_NUMBER(T)                   \
    TC_BINARY(v##T, div, a / b)             \
    TC_TERNARY(v##T, fma, T##_fma(a, b, c)) \
    TC_UNARY(v##T, sqrt, T##_sqrt(a))       \
    TC_UNARY(v##T, floor, T##_floor(a))     \
    TC_UNARY(v##T, ceil, T##_ceil(a))       \
    TC_UNARY(v##T, trunc, T##_trunc(a))     \
    TC_UNARY(v##T, round, T##_round(a))

#define TC_PORTABLE_INTEGER(T)          \
    TC_PORTABLE_NUMBER(T)               \
    TC_BINARY(v##T, and, a & b)         \
    TC_BINARY(v##T, or, a | b)          \
    TC_BINARY(v##T, xor, a ^ b)         \
    TC_BINARY(v##T, shl, T##_shl(a, b)) \
    TC_BINARY(v##T, shr, T##_shr(a, b))

TC_PORTABLE_FLOAT(f32)
TC_PORTABLE_FLOAT(f64)
TC_PORTABLE_INTEGER(i32)
TC_PORTABLE_INTEGER(i64)

/* Conversions. */

TC_CONVERT(vi32, vf32_to_bits, vf32, f32_to_bits(a))
TC_CONVERT(vf32, vf32_from_bits, vi32, f32_from_bits(a))
TC_CONVERT(vi64, vf64_to_bits, vf64, f64_to_bits(a))
TC_CONVERT(vf64, vf64_from_bits, vi64, f64_from_bits(a))
TC_CONVERT(vf32, vf32_from_f64, vf64, f32_from_f64(a))
TC_CONVERT(vf32, vf32_from_i32, vi32, f32_from_i32(a))
TC_CONVERT(vf32, vf32_from_i64, vi64, f32_from_i64(a))
TC_CONVERT(vf64, vf64_from_f32, vf32, f64_from_f32(a))
TC_CONVERT(vf64, vf64_from_i32, vi32, f64_from_i32(a))
TC_CONVERT(vf64, vf64_from_i64, vi64, f64_from_i64(a))
TC_CONVERT(vi32, vi32_from_f32, vf32, i32_from_f32(a))
TC_CONVERT(vi32, vi32_from_f64, vf64, i32_from_f64(a))
TC_CONVERT(vi32, vi32_from_i64, vi64, i32_from_i64(a))
TC_CONVERT(vi64, vi64_from_f64, vf64, i64_from_f64(a))
TC_CONVERT(vi64, vi64_from_i32, vi32, i64_from_i32(a))

/* Moving lanes. Exchanging swaps lane i with lane i ^ distance, for a constant power of two below TC_LANES. */

TC_OP vi32 vi32_exchange(vi32 v, int distance) { return (void)distance, v; }
TC_OP vi64 vi64_exchange(vi64 v, int distance) { return (void)distance, v; }
TC_OP void vf32_transpose(vf32 rows[TC_LANES]) { (void)rows; }

/* Memory. A target that defines TC_HAS_GATHER also supplies vgather_f32, _f64, _i32 and _i64. */

#define TC_PORTABLE_MEMORY(S, Element, V)                      \
    TC_LOAD_STORE(S, Element, V, load_##S(p), store_##S(p, v)) \
    TC_EMULATED_N(S, Element, V)

TC_PORTABLE_MEMORY(f32, float, vf32)
TC_PORTABLE_MEMORY(f64, double, vf64)
TC_PORTABLE_MEMORY(f16, uint16_t, vf32)
TC_PORTABLE_MEMORY(i8, int8_t, vi32)
TC_PORTABLE_MEMORY(i16, int16_t, vi32)
TC_PORTABLE_MEMORY(i32, int32_t, vi32)
TC_PORTABLE_MEMORY(i64, int64_t, vi64)
TC_PORTABLE_MEMORY(u8, uint8_t, vi32)
TC_PORTABLE_MEMORY(u16, uint16_t, vi32)

/* Clamps a, keeping its NaNs, to a limit b that is not NaN. */
TC_BINARY(vf32, at_most, vf32_minimum(a, b))
TC_BINARY(vf32, at_least, vf32_maximum(a, b))
