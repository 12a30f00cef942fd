/* Sorting a row, for argsort and topk. */
#pragma once

#include "library.h"

/* Writes the positions of the first `count` of `length` keys in sorted order. Ties keep their order, and NaN is the
 * largest. `spare` has space for 4 * length integers. */
#define TC_DECLARE_ORDER(S, Key)                                                                                      \
    TC_LINKAGE void tc_order_##S(const Key *keys, int64_t length, int64_t count, bool descending, int64_t *positions, \
                      int64_t *spare) TC_ROUTINE(tc_order_##S);

TC_DECLARE_ORDER(f32, float)
TC_DECLARE_ORDER(f64, double)
TC_DECLARE_ORDER(i32, int32_t)
TC_DECLARE_ORDER(i64, int64_t)
