/* A convolution in groups that are no wider than a vector. Each vector holds the channels of whole groups.
 *
 * A group has `size` inputs and as many outputs, which is a power of two. The filters are packed in strips, with a row
 * for each tap and input of a group. `input_step` and `tap_step` count those rows. */
#pragma once

#include "matmul.h"

/* Rearranges one strip, as tc_pack left it. */
TC_LINKAGE void tc_grouped_filters(int64_t size, int64_t taps, int64_t input_step, int64_t tap_step, int64_t outputs, void *strip)
    TC_ROUTINE(tc_grouped_filters);

/* The channels of a row's tap start at x[row_offsets[row] + tap_offsets[tap]]. With an epilogue, c is not touched. */
TC_LINKAGE void tc_grouped(int64_t rows, int64_t channels, int64_t size, int64_t taps, int64_t input_step, int64_t tap_step,
                           tc_matrix x, const int64_t *row_offsets, const int64_t *tap_offsets, tc_matrix filters,
                           tc_matrix c, void *scratch, const tc_epilogue *epilogue) TC_ROUTINE(tc_grouped);
