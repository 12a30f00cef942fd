/* Scans. V_running_add(v) is the inclusive prefix sum over the lanes, and V_splat_last(v) has the last in all. */
#pragma once

#include "derived.h"

#if TC_LANES == 1
#define TC_RUNNING(V, op, neutral) TC_UNARY(V, running_##op, a)
#define TC_PAIR_RUNNING TC_RUNNING
#define TC_LAST(V) TC_UNARY(V, splat_last, a)
#define TC_PAIR_LAST TC_LAST
#else
#include "shuffle.h"

#define TC_REGISTER_LAST(V, width) TC_UNARY(V, splat_last, (V)tc_permute((vi32)a, (tc_words){0} - 1, width))
#define TC_LAST(V) TC_REGISTER_LAST(V, 1)
#define TC_PAIR_LAST(V)           \
    TC_REGISTER_LAST(V##_half, 2) \
    TC_UNARY(V, splat_last, ((V){V##_half_splat_last(a.hi), V##_half_splat_last(a.hi)}))

/* Totals of `run` lanes become totals of twice as many, as the last of every other run is combined with all of the next.
 * The other lanes get `neutral`, which must change nothing, so for a sum of floats it is -0.0. */
#define TC_REGISTER_RUNNING(V, op, width, neutral)                                                              \
    TC_OP V V##_running_##op(V v) {                                                                             \
        tc_words i = tc_elements(width);                                                                        \
        v = V##_##op((V)tc_shuffle((vi32)neutral, (vi32)v, (i & -2) + (i & 1) * (TC_LANES / width), width), v); \
        TC_UNROLLED for (int step = 1; step < __builtin_ctz(TC_LANES / width); step++) {                        \
            int run = 1 << step;                                                                                \
            vi32 lasts = tc_permute((vi32)v, (i & -2 * run) + run - 1, width);                                  \
            v = V##_##op((V)tc_blend(lasts, (vi32)neutral, (i & run) == 0, width), v);                          \
        }                                                                                                       \
        return v;                                                                                               \
    }

#define TC_RUNNING(V, op, neutral) TC_REGISTER_RUNNING(V, op, 1, V##_splat(neutral))
#define TC_PAIR_RUNNING(V, op, neutral)                                                      \
    TC_REGISTER_RUNNING(V##_half, op, 2, V##_splat(neutral).lo)                              \
    TC_OP V V##_running_##op(V v) {                                                          \
        V##_half lo = V##_half_running_##op(v.lo);                                           \
        return (V){lo, V##_half_##op(V##_half_splat_last(lo), V##_half_running_##op(v.hi))}; \
    }
#endif

#define TC_SCANS(RUNNING, V, zero, least, most) \
    RUNNING(V, add, zero) RUNNING(V, maximum, least) RUNNING(V, minimum, most)

TC_LAST(vf32) TC_SCANS(TC_RUNNING, vf32, -0.0f, -INFINITY, INFINITY)
TC_LAST(vi32) TC_SCANS(TC_RUNNING, vi32, 0, INT32_MIN, INT32_MAX)
TC_PAIR_LAST(vf64) TC_SCANS(TC_PAIR_RUNNING, vf64, -0.0, -INFINITY, INFINITY)
TC_PAIR_LAST(vi64) TC_SCANS(TC_PAIR_RUNNING, vi64, 0, INT64_MIN, INT64_MAX)
