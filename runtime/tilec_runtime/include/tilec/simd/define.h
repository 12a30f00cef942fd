/* Macros that define an op in one line. An `expression` names its operands a, b and c, and a mask m. */
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Inlining is forced because compilers give up on it in large kernels, and a call spills every vector register. */
#define TC_OP static inline __attribute__((always_inline, unused))
#define TC_OUTLINED static __attribute__((noinline, unused))

/* Stands before a loop over small integers whose iterations are independent. */
#if (defined(_OPENMP) || defined(TC_OPENMP_SIMD)) && !defined(TC_SANITIZE)
#define TC_NARROW_LANES _Pragma("omp simd")
#else
#define TC_NARROW_LANES
#endif

enum { TC_MOST_COLUMNS = 64 }; /* of one transposed access, and so the longest loop to unroll */

#ifdef __has_feature
#define TC_HAS_FEATURE __has_feature
#else
#define TC_HAS_FEATURE(name) 0
#endif

/* For a loop whose count is a constant once inlined. Given a factor, Clang would unroll it before that. A sanitizer's
 * test for overflow looks to it like a count of 2^31. */
#if defined(TC_SANITIZE) || TC_HAS_FEATURE(undefined_behavior_sanitizer)
#define TC_UNROLLED
#elif defined(__clang__)
#define TC_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define TC_UNROLLED _Pragma("GCC unroll 64")
#endif

#define TC_PARTLY_UNROLLED _Pragma("GCC unroll 4")

#define TC_CONVERT(To, name, From, expression) TC_OP To name(From a) { return expression; }
#define TC_UNARY(V, op, expression) TC_OP V V##_##op(V a) { return expression; }
#define TC_BINARY(V, op, expression) TC_OP V V##_##op(V a, V b) { return expression; }
#define TC_TERNARY(V, op, expression) TC_OP V V##_##op(V a, V b, V c) { return expression; }
#define TC_COMPARE(V, op, expression) TC_OP vbool V##_##op(V a, V b) { return expression; }
#define TC_WHERE(V, expression) TC_OP V V##_where(vbool m, V a, V b) { return expression; }

/* The same for a pair of registers {lo, hi}, given the expression for one of them, a V_half. Masks are cut and joined
 * by the target's vbool_lo, vbool_hi and vbool_join. */
#define TC_PAIR_CONVERT(To, name, From, expression)             \
    TC_CONVERT(To##_half, name##_half, From##_half, expression) \
    TC_CONVERT(To, name, From, ((To){name##_half(a.lo), name##_half(a.hi)}))
#define TC_PAIR_UNARY(V, op, expression) \
    TC_UNARY(V##_half, op, expression)   \
    TC_UNARY(V, op, ((V){V##_half_##op(a.lo), V##_half_##op(a.hi)}))
#define TC_PAIR_BINARY(V, op, expression) \
    TC_BINARY(V##_half, op, expression)   \
    TC_BINARY(V, op, ((V){V##_half_##op(a.lo, b.lo), V##_half_##op(a.hi, b.hi)}))
#define TC_PAIR_TERNARY(V, op, expression) \
    TC_TERNARY(V##_half, op, expression)   \
    TC_TERNARY(V, op, ((V){V##_half_##op(a.lo, b.lo, c.lo), V##_half_##op(a.hi, b.hi, c.hi)}))
#define TC_PAIR_COMPARE(V, op, expression)                                        \
    TC_OP vbool_half V##_half_##op(V##_half a, V##_half b) { return expression; } \
    TC_COMPARE(V, op, vbool_join(V##_half_##op(a.lo, b.lo), V##_half_##op(a.hi, b.hi)))
#define TC_PAIR_WHERE(V, expression)                                                           \
    TC_OP V##_half V##_half_where(vbool_half m, V##_half a, V##_half b) { return expression; } \
    TC_WHERE(V, ((V){V##_half_where(vbool_lo(m), a.lo, b.lo), V##_half_where(vbool_hi(m), a.hi, b.hi)}))

/* Ops with no vector instruction apply a scalar function to each lane, out of line to keep kernels small. */
#define TC_LANES_OF(V, Lane) union { V vector; Lane lanes[TC_LANES]; }
#define TC_LANEWISE_CONVERT(To, ToLane, name, From, FromLane, function)            \
    TC_OUTLINED To name(From a) {                                                  \
        TC_LANES_OF(From, FromLane) x = {a};                                       \
        TC_LANES_OF(To, ToLane) result;                                            \
        for (int i = 0; i < TC_LANES; i++) result.lanes[i] = function(x.lanes[i]); \
        return result.vector;                                                      \
    }
#define TC_LANEWISE_UNARY(V, Lane, op, function) TC_LANEWISE_CONVERT(V, Lane, V##_##op, V, Lane, function)
#define TC_LANEWISE_BINARY(V, Lane, op, function)                                         \
    TC_OUTLINED V V##_##op(V a, V b) {                                                    \
        TC_LANES_OF(V, Lane) x = {a}, y = {b};                                            \
        for (int i = 0; i < TC_LANES; i++) x.lanes[i] = function(x.lanes[i], y.lanes[i]); \
        return x.vector;                                                                  \
    }

/* Whole-vector access to storage type S, whose elements are of C type Element. `store` writes v to p. */
#define TC_LOAD_STORE(S, Element, V, load, store)        \
    TC_OP V vload_##S(const Element *p) { return load; } \
    TC_OP void vstore_##S(Element *p, V v) { store; }
#define TC_LOAD_STORE_N(S, Element, V, load, store)                     \
    TC_OP V vload_##S##_n(const Element *p, int64_t n) { return load; } \
    TC_OP void vstore_##S##_n(Element *p, V v, int64_t n) { store; }

/* Where the hardware has no masked or gathering access, elements pass one at a time through a whole vector on the
 * stack. `position` is where lane i lives, relative to p. */
#define TC_LOAD_EACH(S, Element, position)                                 \
    Element lanes[TC_LANES];                                               \
    for (int i = 0; i < TC_LANES; i++) lanes[i] = i < n ? p[position] : 0; \
    return vload_##S(lanes)
#define TC_STORE_EACH(S, Element, position) \
    Element lanes[TC_LANES];                \
    vstore_##S(lanes, v);                   \
    for (int i = 0; i < TC_LANES; i++)      \
        if (i < n) p[position] = lanes[i]
#define TC_EMULATED_N(S, Element, V)                                                    \
    TC_OP V vload_##S##_n(const Element *p, int64_t n) { TC_LOAD_EACH(S, Element, i); } \
    TC_OP void vstore_##S##_n(Element *p, V v, int64_t n) { TC_STORE_EACH(S, Element, i); }
