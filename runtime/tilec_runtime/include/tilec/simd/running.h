/* Scans. V_running_add(v) is the inclusive prefix sum over the lanes, and V_splat_last(v) has the last in all. */
#pragma once

#include "derived.h"

#if TC_LANES == 1
#define TC_RUNNING(V, zero) TC_UNARY(V, running_add, a) TC_UNARY(V, splat_last, a)
#define TC_PAIR_RUNNING TC_RUNNING
#else
#include "shuffle.h"

/* Sums of `run` lanes become sums of twice as many, as the last of every other run is added to all of the next. The
 * other lanes add `zero`, which must change nothing, so for floats it is -0.0. */
#define TC_REGISTER_RUNNING(V, width, zero)                                                                 \
    TC_UNARY(V, splat_last, (V)tc_permute((vi32)a, (tc_words){0} - 1, width))                               \
    TC_OP V V##_running_add(V v) {                                                                          \
        tc_words i = tc_elements(width);                                                                    \
        v = V##_add(v, (V)tc_shuffle((vi32)zero, (vi32)v, (i & -2) + (i & 1) * (TC_LANES / width), width)); \
        TC_UNROLLED for (int step = 1; step < __builtin_ctz(TC_LANES / width); step++) {                    \
            int run = 1 << step;                                                                            \
            vi32 lasts = tc_permute((vi32)v, (i & -2 * run) + run - 1, width);                              \
            v = V##_add(v, (V)tc_blend(lasts, (vi32)zero, (i & run) == 0, width));                          \
        }                                                                                                   \
        return v;                                                                                           \
    }

#define TC_RUNNING(V, zero) TC_REGISTER_RUNNING(V, 1, V##_splat(zero))
#define TC_PAIR_RUNNING(V, zero)                                                            \
    TC_REGISTER_RUNNING(V##_half, 2, V##_splat(zero).lo)                                    \
    TC_UNARY(V, splat_last, ((V){V##_half_splat_last(a.hi), V##_half_splat_last(a.hi)}))    \
    TC_OP V V##_running_add(V v) {                                                          \
        V##_half lo = V##_half_running_add(v.lo);                                           \
        return (V){lo, V##_half_add(V##_half_running_add(v.hi), V##_half_splat_last(lo))};  \
    }
#endif

TC_RUNNING(vf32, -0.0f)
TC_RUNNING(vi32, 0)
TC_PAIR_RUNNING(vf64, -0.0)
TC_PAIR_RUNNING(vi64, 0)
