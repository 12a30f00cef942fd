/* Packing for products of floats. */
#include "operands.h"

#define GROUP 1

TC_OP Vector NAME(multiply_add)(Vector a, Vector b, Vector sum) {
    /* Without the instruction, a fused multiply-add is a slow library call. */
    return TC_LANES == 1 ? V(add)(V(mul)(a, b), sum) : V(fma)(a, b, sum);
}

TC_OP Vector NAME(multiply_words)(Vector a, Vector b, Vector sum) { return NAME(multiply_add)(a, b, sum); }

/* Reads down the columns, where those are contiguous, and transposes squares in registers. */
TC_OP void NAME(pack_transposing)(tc_format format, int64_t depth, int64_t columns, tc_matrix b, Word *packed) {
    for (int64_t j = 0; j < columns; j += TC_LANES) {
        float *to = (float *)packed + j / TILE_COLUMNS * depth * TILE_COLUMNS + j % TILE_COLUMNS;
        for (int64_t k = 0; k < depth; k += TC_LANES) {
            vf32 square[TC_LANES];
            bool whole = j + TC_LANES <= columns && k + TC_LANES <= depth;
            if (whole) {
                TC_UNROLLED for (int i = 0; i < TC_LANES; i++) {
                    square[i] = read_f32(element_at(b, format, k, j + i), format, 1, TC_LANES);
                    tc_prefetch(element_at(b, format, k, j + i + TC_LANES));
                }
                vf32_transpose(square);
                TC_UNROLLED for (int i = 0; i < TC_LANES; i++) vstore_f32(to + (k + i) * TILE_COLUMNS, square[i]);
                continue;
            }
            for (int i = 0; i < TC_LANES; i++)
                square[i] = read_f32(element_at(b, format, k, j + i), format, 1, j + i < columns ? depth - k : 0);
            vf32_transpose(square);
            for (int i = 0; i < tc_min(TC_LANES, depth - k); i++) vstore_f32(to + (k + i) * TILE_COLUMNS, square[i]);
        }
    }
}

TC_OP void NAME(pack_right_from)(tc_format format, int64_t depth, int64_t columns, tc_matrix b, Word *packed) {
    if (b.column_stride != 1 && b.row_stride == 1 && format != TC_F64) {
        NAME(pack_transposing)(format, depth, columns, b, packed);
        return;
    }
    enum { ROWS_AHEAD = 8 };
    int64_t whole = b.column_stride == 1 ? columns / TILE_COLUMNS * TILE_COLUMNS : 0;
    for (int64_t k = 0; k < depth && whole; k++) {
        const char *row = element_at(b, format, k, 0), *ahead = element_at(b, format, k + ROWS_AHEAD, 0);
        for (int64_t j = 0; j < whole; j += TILE_COLUMNS)
            TC_UNROLLED for (int v = 0; v < TILE_COLUMNS; v += TC_LANES) {
                tc_prefetch(ahead + (j + v) * element_bytes(format));
                Vector part = NAME(read)(row + (j + v) * element_bytes(format), format, 1, TC_LANES);
                MEMORY(vstore)(packed + j * depth + k * TILE_COLUMNS + v, part);
            }
    }
    for (int64_t j = whole; j < columns; j += TC_LANES) {
        Word *to = packed + j / TILE_COLUMNS * depth * TILE_COLUMNS + j % TILE_COLUMNS;
        const char *from = element_at(b, format, 0, j);
        const int64_t step = b.row_stride * element_bytes(format), n = columns - j;
        if (b.column_stride == 1 && n >= TC_LANES)
            for (int64_t k = 0; k < depth; k++) MEMORY(vstore)(to + k * TILE_COLUMNS, NAME(read)(from + k * step, format, 1, TC_LANES));
        else
            for (int64_t k = 0; k < depth; k++)
                MEMORY(vstore)(to + k * TILE_COLUMNS, NAME(read)(from + k * step, format, b.column_stride, n));
    }
}

/* Strips of TILE_COLUMNS columns, each contiguous. Lanes past the last column are 0. */
static void NAME(pack_right)(int64_t depth, int64_t columns, tc_matrix b, Word *packed) {
    NAME(WITH_FORMAT)(b.format, NAME(pack_right_from), depth, columns, b, packed);
}

TC_OP void NAME(widen_from)(tc_format format, int64_t rows, int64_t depth, tc_matrix a, Word *to, int64_t stride) {
    int64_t whole = a.column_stride == 1 ? depth / TC_LANES * TC_LANES : 0;
    for (int64_t i = 0; i < rows; i++) {
        const char *row = element_at(a, format, i, 0);
        for (int64_t k = 0; k < whole; k += TC_LANES)
            MEMORY(vstore)(to + i * stride + k, NAME(read)(row + k * element_bytes(format), format, 1, TC_LANES));
        for (int64_t k = whole; k < depth; k += TC_LANES)
            MEMORY(vstore)(to + i * stride + k, NAME(read)(element_at(a, format, i, k), format, a.column_stride, depth - k));
    }
}

/* Contiguous rows of words, padded with 0 to whole vectors. */
static void NAME(widen)(int64_t rows, int64_t depth, tc_matrix a, Word *to, int64_t stride) {
    NAME(WITH_FORMAT)(a.format, NAME(widen_from), rows, depth, a, to, stride);
}

/* A transposed a stays so. Each store runs over into the next column, which is stored after it. */
TC_OP void NAME(copy_columns)(tc_format format, int64_t rows, int64_t depth, tc_matrix a, Word *to) {
    for (int64_t k = 0; k < depth; k++) {
        tc_prefetch(element_at(a, format, 2 * TILE_ROWS, k));
        for (int64_t i = 0; i < rows; i += TC_LANES)
            MEMORY(vstore)(to + k * SHORT_COLUMN + i, NAME(read)(element_at(a, format, i, k), format, 1, rows - i));
    }
}

/* Rows for the tile kernel: where they lie if it can read them there, and else in `room`. */
TC_OP tc_matrix NAME(pack_left)(int64_t rows, int64_t depth, tc_matrix a, Word *room, int64_t stride, Word *starts) {
    (void)starts;
    if (!COPIES_LEFT && element_bytes(a.format) == sizeof(Word) && a.column_stride == 1) return a;
    if (!COPIES_LEFT && a.row_stride == 1 && a.column_stride != 1) {
        NAME(WITH_FORMAT)(a.format, NAME(copy_columns), rows, depth, a, room);
        return tc_matrix_at(room, a.format, 1, SHORT_COLUMN);
    }
    NAME(widen)(rows, depth, a, room, stride);
    return tc_matrix_at(room, a.format, stride, 1);
}
