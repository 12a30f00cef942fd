/* Copies floats of any format and strides into words. */
#include "operands.h"

/* Where a copy goes: in strips of TC_STRIP columns. */
typedef struct {
    Word *data;
    int64_t row_stride, strip_stride;
} NAME(Strips);

TC_OP Word *NAME(column_of)(NAME(Strips) to, int64_t j) {
    return to.data + j / TC_STRIP * to.strip_stride + j % TC_STRIP;
}

/* Reads down the columns, where those are contiguous, and transposes squares. */
TC_OP void NAME(copy_transposing)(tc_format format, int64_t rows, int64_t columns, tc_matrix m, NAME(Strips) strips) {
    const int64_t column_bytes = m.column_stride * element_bytes(format), pitch = strips.row_stride * sizeof(Word);
    for (int64_t j = 0; j < columns; j += TC_LANES)
        for (int64_t i = 0; i < rows; i += TC_LANES) {
            const char *from = element_at(m, format, i, j);
            Word *to = NAME(column_of)(strips, j) + i * strips.row_stride;
            Vector widened[TC_LANES], square[TC_LANES];
            if (j + TC_LANES > columns || i + TC_LANES > rows) {
                for (int n = 0; n < TC_LANES; n++)
                    widened[n] = NAME(read)(from + n * column_bytes, format, 1, j + n < columns ? rows - i : 0);
                tc_transpose_square(square, sizeof(Vector), widened, sizeof(Vector), sizeof(Word));
                for (int n = 0; n < tc_min(TC_LANES, rows - i); n++) MEMORY(vstore)(to + n * strips.row_stride, square[n]);
            } else if (element_bytes(format) == sizeof(Word)) {
                tc_transpose_square(to, pitch, from, column_bytes, sizeof(Word));
            } else {
                for (int n = 0; n < TC_LANES; n++) widened[n] = NAME(read)(from + n * column_bytes, format, 1, TC_LANES);
                tc_transpose_square(to, pitch, widened, sizeof(Vector), sizeof(Word));
            }
        }
}

TC_OP void NAME(copy_from)(tc_format format, int64_t rows, int64_t columns, tc_matrix m, NAME(Strips) strips) {
    if (is_column_major(m) && rows > FEW_ROWS) {
        NAME(copy_transposing)(format, rows, columns, m, strips);
        return;
    }
    enum { ROWS_AHEAD = 8 };
    int64_t whole = m.column_stride == 1 ? columns / TC_STRIP * TC_STRIP : 0;
    for (int64_t i = 0; i < rows && whole; i++) {
        const char *row = element_at(m, format, i, 0), *ahead = element_at(m, format, i + ROWS_AHEAD, 0);
        Word *to = strips.data + i * strips.row_stride;
        for (int64_t j = 0; j < whole; j += TC_STRIP, to += strips.strip_stride)
            TC_UNROLLED for (int v = 0; v < TC_STRIP; v += TC_LANES) {
                if (rows > ROWS_AHEAD && !v) tc_prefetch(ahead + (j + v) * element_bytes(format));
                MEMORY(vstore)(to + v, NAME(read)(row + (j + v) * element_bytes(format), format, 1, TC_LANES));
            }
    }
    for (int64_t j = whole; j < columns; j += TC_LANES) {
        Word *to = NAME(column_of)(strips, j);
        const char *from = element_at(m, format, 0, j);
        const int64_t step = m.row_stride * element_bytes(format), n = columns - j;
        if (m.column_stride == 1 && n >= TC_LANES)
            for (int64_t i = 0; i < rows; i++)
                MEMORY(vstore)(to + i * strips.row_stride, NAME(read)(from + i * step, format, 1, TC_LANES));
        else
            for (int64_t i = 0; i < rows; i++)
                MEMORY(vstore)(to + i * strips.row_stride, NAME(read)(from + i * step, format, m.column_stride, n));
    }
}

/* Widens to words. Lanes past the last column are 0. */
TC_OUTLINED void NAME(copy)(int64_t rows, int64_t columns, tc_matrix m, NAME(Strips) strips) {
    NAME(WITH_FORMAT)(m.format, NAME(copy_from), rows, columns, m, strips);
}

/* Each row is contiguous. */
static void NAME(widen)(int64_t rows, int64_t depth, tc_matrix a, Word *to, int64_t stride) {
    NAME(copy)(rows, depth, a, (NAME(Strips)){to, stride, TC_STRIP});
}
