#include "transpose.h"

/* Rows past the last are read as the first again, and what they become is never used. */
#define DEFINE_TRANSPOSE(bytes, S, Element)                                                                     \
    void tc_transpose_##bytes(int64_t rows, int64_t columns, const void *from, int64_t from_stride, void *to,   \
                              int64_t to_stride) {                                                              \
        for (int64_t j = 0; j < columns; j += TC_LANES)                                                         \
            for (int64_t i = 0; i < rows; i += TC_LANES) {                                                      \
                const Element *corner = (const Element *)from + j * from_stride + i;                            \
                vf32 square[TC_LANES];                                                                          \
                for (int k = 0; k < TC_LANES; k++) {                                                            \
                    const Element *row = corner + (j + k < columns ? k : 0) * from_stride;                      \
                    square[k] = vf32_from_bits(rows - i >= TC_LANES ? vload_##S(row) : vload_##S##_n(row, rows - i)); \
                    tc_prefetch(row + TC_LANES * from_stride);                                                  \
                }                                                                                               \
                vf32_transpose(square);                                                                         \
                TC_UNROLLED for (int k = 0; k < TC_LANES; k++)                                                  \
                    vstore_##S((Element *)to + (i + k) * to_stride + j, vf32_to_bits(square[k]));               \
            }                                                                                                   \
    }

DEFINE_TRANSPOSE(1, u8, uint8_t)
DEFINE_TRANSPOSE(2, u16, uint16_t)
DEFINE_TRANSPOSE(4, i32, int32_t)
