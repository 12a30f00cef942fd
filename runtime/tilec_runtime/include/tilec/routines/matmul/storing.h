/* The epilogue of a routine that was given none. */
#pragma once

#include "microkernel.h"

/* It reads whole vectors of the sums. */
static void tc_store_results(const void *matrix, const void *sums, int64_t stride, int64_t row, int64_t column, int64_t rows, int64_t columns) {
    const tc_matrix *c = matrix;
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j += TC_LANES) {
            float *to = (float *)c->data + (row + i) * c->row_stride + column + j;
            const vf32 results = vload_f32((const float *)sums + i * stride + j);
            if (j + TC_LANES <= columns) vstore_f32(to, results);
            else vstore_f32_n(to, results, columns - j);
        }
}

TC_OP tc_epilogue tc_epilogue_or_storing(const tc_epilogue *epilogue, const tc_matrix *c) {
    return epilogue ? *epilogue : (tc_epilogue){.from_memory = tc_store_results, .captured = c};
}
