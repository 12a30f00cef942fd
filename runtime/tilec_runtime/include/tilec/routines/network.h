/* Sorts integers with a bitonic network, which has no branch on the data to mispredict. */
#pragma once

#include "library.h"

/* Lane i changes places with lane i ^ bits. */
TC_OP vi32 swapped(vi32 v, int bits) {
#if TC_LANES > 1
    v = tc_permute(v, tc_elements(1) ^ bits, 1);
#endif
    return (void)bits, v;
}

/* Puts the lesser of each such pair in its lower lane. `highest` is the highest of the bits. */
TC_OP vi32 order_lanes(vi32 v, int bits, int highest) {
#if TC_LANES > 1
    vi32 partners = swapped(v, bits);
    v = tc_blend(vi32_minimum(v, partners), vi32_maximum(v, partners), (tc_elements(1) & highest) != 0, 1);
#endif
    return (void)bits, (void)highest, v;
}

/* Sorts each run of 2^log_run lanes, given that it rises and then falls, or the reverse. */
TC_OP vi32 merge_lanes(vi32 v, int log_run) {
    TC_UNROLLED for (int step = log_run - 1; step >= 0; step--) v = order_lanes(v, 1 << step, 1 << step);
    return v;
}

/* Orders two vectors lane by lane. With `bits`, the lanes of the second count from its end. */
TC_OP void order_vectors(vi32 *low, vi32 *high, int bits) {
    vi32 a = *low, b = swapped(*high, bits);
    *low = vi32_minimum(a, b), *high = swapped(vi32_maximum(a, b), bits);
}

/* Every comparison sends the greater value up, so one with a vector past the end can be left out. */
static void sort_vectors(vi32 *v, int64_t count) {
    enum { LOG_LANES = __builtin_ctz(TC_LANES) };
    for (int64_t i = 0; i < count; i++) {
        TC_UNROLLED for (int step = 0; step < LOG_LANES; step++)
            v[i] = merge_lanes(order_lanes(v[i], (2 << step) - 1, 1 << step), step);
    }
    for (int64_t run = 1; run < count; run *= 2) {
        /* Each loop visits the upper vector of each pair, whose number has a certain bit set. */
        for (int64_t i = run; i < count; i = (i + 1) | run) order_vectors(&v[i ^ (2 * run - 1)], &v[i], TC_LANES - 1);
        for (int64_t gap = run / 2; gap > 0; gap /= 2)
            for (int64_t i = gap; i < count; i = (i + 1) | gap) order_vectors(&v[i - gap], &v[i], 0);
        for (int64_t i = 0; i < count; i++) v[i] = merge_lanes(v[i], LOG_LANES);
    }
}
