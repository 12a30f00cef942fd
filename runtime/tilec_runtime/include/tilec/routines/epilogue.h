/* The functions of a tc_epilogue, from a kernel's code for one vector of sums:
 *
 *     struct relu { float *y; int64_t y_stride; };
 *     TC_OP void relu_vector(const struct relu *given, int64_t row, int64_t column, vf32 sums) { ... }
 *     TC_OP void relu_tail(const struct relu *given, int64_t row, int64_t column, int64_t count, vf32 sums) { ... }
 *     TC_DEFINE_EPILOGUE(relu, float, f32)
 *     TC_DEFINE_MICROKERNEL(relu, 4) */
#pragma once

#include "matmul/microkernel.h"

#define TC_DEFINE_EPILOGUE(name, Word, S)                                                                     \
    static void name##_from_memory(const void *captured, const void *sums, int64_t stride, int64_t row,       \
                                   int64_t column, int64_t rows, int64_t columns) {                           \
        const struct name given = *(const struct name *)captured;                                             \
        for (int64_t i = 0; i < rows; i++) {                                                                  \
            const Word *from = (const Word *)sums + i * stride;                                               \
            int64_t j = 0;                                                                                    \
            for (; j + TC_LANES <= columns; j += TC_LANES) name##_vector(&given, row + i, column + j, vload_##S(from + j)); \
            if (j < columns) name##_tail(&given, row + i, column + j, columns - j, vload_##S##_n(from + j, columns - j)); \
        }                                                                                                     \
    }

/* For sums in fp32. */
#define TC_DEFINE_MICROKERNEL(name, vectors)                                                                        \
    static void name##_microkernel(tc_tiles *t) {                                                                   \
        for (int64_t row = t->first_row; row < t->end_row; row += TC_TILE_ROWS(vectors))                            \
            for (int64_t column = t->first_column; column < t->end_column; column += vectors * TC_LANES) {          \
                if (row + TC_TILE_ROWS(vectors) > t->end_row) __builtin_unreachable(); /* so no row is clamped */   \
                vf32 sums[TC_MOST_TILE_ROWS][TC_MOST_TILE_VECTORS];                                                 \
                tc_tile_f32(TC_TILE_ROWS(vectors), vectors, t, row, column, TC_LANES, sums);                        \
                const struct name given = *(const struct name *)t->epilogue->captured;                              \
                TC_UNROLLED for (int i = 0; i < TC_TILE_ROWS(vectors); i++)                                         \
                    TC_UNROLLED for (int v = 0; v < vectors; v++)                                                   \
                        name##_vector(&given, row + i, column + v * TC_LANES, sums[i][v]);                          \
            }                                                                                                       \
    }
