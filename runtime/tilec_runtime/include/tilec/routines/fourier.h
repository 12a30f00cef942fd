/* Discrete Fourier transforms of any length, with no scaling, in O(n log n). */
#pragma once

#include "matmul.h"

/* The transform of `length` real numbers has length / 2 + 1 terms. */
typedef enum { TC_FORWARD, TC_INVERSE, TC_FROM_REAL, TC_TO_REAL } tc_fourier_form;

/* Rows of fewer complex points than this go into the lanes side by side, so they should come by whole vectors. The
 * compiler reads it too, through routines.py. */
enum { TC_FOURIER_SHORT = 256 };

/* Each matrix has a row for each line, and holds real or imaginary parts. Those of real numbers are given twice. Its
 * points are contiguous, or with `as_columns` its lines are. With `may_thread` it starts threads for a long line. If
 * the scratch has too few numbers, as for a long line of a prime length, it allocates its own. Returns the status. */
#define TC_FOURIER(S)                                                                                          \
    int tc_fourier_##S(tc_context *tc, tc_fourier_form form, bool as_columns, bool may_thread, int64_t length, \
                       int64_t lines, tc_matrix re, tc_matrix im, tc_matrix result_re, tc_matrix result_im,    \
                       void *scratch, int64_t scratch_size)

TC_LINKAGE TC_FOURIER(f32) TC_ROUTINE(tc_fourier_f32);
TC_LINKAGE TC_FOURIER(f64) TC_ROUTINE(tc_fourier_f64);
