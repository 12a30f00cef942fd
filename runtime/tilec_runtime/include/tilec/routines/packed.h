/* Routines on a packed matrix w. Each is built for one encoding, by the TC_DEFINE_ macros of packed/.
 *
 * The rows of w lie in strips of TC_STRIP, and are the lanes of each vector in a strip. A strip holds its scales, its
 * offsets and then its elements; ir/packing.py works out where each starts. */
#pragma once

#include "matmul.h"

enum { TC_CHUNK = 32, TC_BLOCK = 256 };
/* The bytes for TC_CHUNK quantised activations. The compiler reads this too. */
enum { TC_QUANTISED_CHUNK_BYTES = 88 };

#define TC_PACKED_PARAMETERS \
    const uint8_t *data, int64_t strip_bytes, int64_t offsets_at, int64_t block_scales_at, int64_t elements_at

/* As tc_matmul, for the columns of b from `first` on, which is a multiple of 32. Rows of a are contiguous.
 *   floats:      b is w transposed. A matrix of fp32 needs no such routine, as its strips are those of tc_matmul.
 *   transposing: b is w, which is transposed on the way.
 *   quantised:   b is w transposed, and the rows of a come from tc_quantise. They are not indirect. */
#define TC_PACKED_PRODUCT(name)                                                                                   \
    void tc_##name(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, const int64_t *row_offsets,         \
                   const int64_t *depth_offsets, TC_PACKED_PARAMETERS, int64_t first, tc_matrix c, bool accumulate, \
                   void *scratch, const tc_epilogue *epilogue)
#define TC_DECLARE_floats(E) TC_LINKAGE TC_PACKED_PRODUCT(floats_##E) TC_ROUTINE(tc_floats_##E);
#define TC_DECLARE_transposing(E) TC_LINKAGE TC_PACKED_PRODUCT(transposing_##E) TC_ROUTINE(tc_transposing_##E);
#define TC_DECLARE_quantised(E)                                                   \
    TC_LINKAGE TC_PACKED_PRODUCT(quantised_##E) TC_ROUTINE(tc_quantised_##E);       \
    TC_LINKAGE void tc_quantise_##E(const float *row, int64_t count, int8_t *to) TC_ROUTINE(tc_quantise_##E);

/* The first `count` elements of a row. */
#define TC_DECLARE_row(E) \
    TC_LINKAGE void tc_row_##E(TC_PACKED_PARAMETERS, int64_t row, int64_t count, float *to) TC_ROUTINE(tc_row_##E);
