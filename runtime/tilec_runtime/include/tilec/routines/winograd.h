/* A 3x3 convolution of stride 1 by Winograd's F(4, 3): 36 products for each tile of 4x4 results, in place of 144.
 *
 * The filters lie in strips of TC_STRIP outputs. A strip starts as a packed matrix does, with a row for each tap and
 * channel, padded to TC_WINOGRAD_ROW_MULTIPLE. Then come TC_WINOGRAD_PLANES matrices with a row for each channel, and
 * one row of scales. */
#pragma once

#include "matmul.h"

/* The compiler reads these too, through routines.py. */
enum { TC_WINOGRAD_PLANES = 38, TC_WINOGRAD_ROW_MULTIPLE = 32, TC_WINOGRAD_MOST_TILES = 48 };
/* The scratch holds so many floats for each channel, so many more, and then that of a product. */
enum { TC_WINOGRAD_FLOATS_PER_CHANNEL = 1856, TC_WINOGRAD_OTHER_FLOATS = 0x30000 };

/* The steps count rows of a strip: from one channel to the next, and from one tap to the next down and across. */
#define TC_FILTER_STEPS int64_t channel_step, int64_t down_step, int64_t across_step

/* Fills in the rest of one strip, from its first part. */
TC_LINKAGE void tc_winograd_filters(int64_t channels, int64_t outputs, TC_FILTER_STEPS, void *strip)
    TC_ROUTINE(tc_winograd_filters);

/* Each image of x has height + 2 rows of width + 2 pixels, whose channels are contiguous. c has a row for each pixel
 * of the results, and is not touched if there is an epilogue. */
TC_LINKAGE void tc_winograd(int64_t images, int64_t height, int64_t width, int64_t channels, int64_t outputs,
                            const float *x, int64_t image_stride, int64_t row_stride, int64_t pixel_stride,
                            tc_matrix filters, TC_FILTER_STEPS, tc_matrix c, void *scratch, const tc_epilogue *epilogue)
    TC_ROUTINE(tc_winograd);
