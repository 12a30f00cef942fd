#include "transpose.h"

void tc_transpose(int64_t rows, int64_t columns, const void *from, int64_t from_stride, void *to, int64_t to_stride) {
    for (int64_t j = 0; j < columns; j += TC_LANES)
        for (int64_t i = 0; i < rows; i += TC_LANES) {
            const int32_t *corner = (const int32_t *)from + j * from_stride + i;
            int64_t count = rows - i < TC_LANES ? rows - i : TC_LANES;
            vf32 square[TC_LANES];
            TC_UNROLLED for (int k = 0; k < TC_LANES; k++) {
                const int32_t *row = corner + (j + k < columns ? k : 0) * from_stride;
                square[k] = vf32_from_bits(count == TC_LANES ? vload_i32(row) : vload_i32_n(row, count));
                tc_prefetch(row + TC_LANES * from_stride);
            }
            vf32_transpose(square);
            TC_UNROLLED for (int k = 0; k < TC_LANES; k++)
                vstore_i32((int32_t *)to + (i + k) * to_stride + j, vf32_to_bits(square[k]));
        }
}
