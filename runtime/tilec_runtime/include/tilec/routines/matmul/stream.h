/* Products with few rows use each element of b too seldom to repay packing, and read it in place. */

TC_OP void NAME(put)(Word *c, Vector sums, int64_t n) {
    if (n >= TC_LANES) MEMORY(vstore)(c, sums);
    else MEMORY(vstore, _n)(c, sums, n);
}

TC_OP Vector NAME(get)(const Word *c, int64_t n) { return n >= TC_LANES ? MEMORY(vload)(c) : MEMORY(vload, _n)(c, n); }

/* The columns of b are contiguous: dot products, with a few columns in flight to keep memory busy. */
TC_OP void NAME(add_dots)(tc_format format, int rows, int64_t columns, int64_t depth, const Word *a, int64_t a_stride,
                          tc_matrix b, tc_matrix c) {
    enum { MOST = 8, BYTES_AHEAD = 512, LONG_COLUMN = 2048 };
    const int at_once = rows == 1 ? MOST : MOST / 2;
    int64_t whole = depth / TC_LANES * TC_LANES, size = element_bytes(format);
    /* A short column is over before a fetch further along it would help, so the next ones are fetched instead. */
    int64_t ahead = depth * size > LONG_COLUMN ? BYTES_AHEAD : at_once * b.column_stride * size;
    for (int64_t j = 0; j < columns; j += at_once) {
        Vector sums[FEW_ROWS][MOST];
        const char *column[MOST];
        TC_UNROLLED for (int n = 0; n < at_once; n++) {
            column[n] = element_at(b, format, 0, tc_min(j + n, columns - 1));
            TC_UNROLLED for (int i = 0; i < rows; i++) sums[i][n] = V(splat)(0);
        }
        for (int64_t k = 0; k < whole; k += TC_LANES)
            TC_UNROLLED for (int n = 0; n < at_once; n++) {
                /* With half a line to a vector, the prefetches for one row cost more than they bring. */
                if (rows > 1 || TC_LANES != 8) tc_prefetch(column[n] + k * size + ahead);
                Vector part = NAME(read)(column[n] + k * size, format, 1, TC_LANES);
                TC_UNROLLED for (int i = 0; i < rows; i++)
                    sums[i][n] = NAME(multiply_add)(MEMORY(vload)(a + i * a_stride + k), part, sums[i][n]);
            }
        TC_UNROLLED for (int n = 0; n < at_once; n++) {
            Vector part = NAME(read)(column[n] + whole * size, format, 1, depth - whole);
            TC_UNROLLED for (int i = 0; i < rows; i++) {
                if (whole < depth) sums[i][n] = NAME(multiply_add)(MEMORY(vload)(a + i * a_stride + whole), part, sums[i][n]);
                if (j + n < columns) ((Word *)c.data)[i * c.row_stride + (j + n) * c.column_stride] += V(reduce_add)(sums[i][n]);
            }
        }
    }
}

/* The rows of b are contiguous: `count` of them, scaled, are added to each row of c. */
TC_OP void NAME(add_scaled)(tc_format format, int rows, int count, int64_t j, int64_t n, const Word *a,
                            int64_t a_stride, tc_matrix b, tc_matrix c) {
    Vector sums[FEW_ROWS];
    TC_UNROLLED for (int i = 0; i < rows; i++) sums[i] = NAME(get)((Word *)c.data + i * c.row_stride + j, n);
    TC_UNROLLED for (int k = 0; k < count; k++) {
        tc_prefetch(element_at(b, format, k + count, j));
        Vector part = NAME(read)(element_at(b, format, k, j), format, 1, n);
        TC_UNROLLED for (int i = 0; i < rows; i++) sums[i] = NAME(multiply_add)(V(splat)(a[i * a_stride + k]), part, sums[i]);
    }
    TC_UNROLLED for (int i = 0; i < rows; i++) NAME(put)((Word *)c.data + i * c.row_stride + j, sums[i], n);
}

TC_OP void NAME(stream_from)(tc_format format, int rows, int64_t columns, int64_t depth, const Word *a, int64_t a_stride,
                             tc_matrix b, tc_matrix c) {
    if (b.row_stride == 1) {
        NAME(add_dots)(format, rows, columns, depth, a, a_stride, b, c);
        return;
    }
    enum { AT_ONCE = 4 };
    b.format = format, b.column_stride = 1;
    int64_t whole_depth = depth / AT_ONCE * AT_ONCE, whole_columns = columns / TC_LANES * TC_LANES;
    for (int64_t k = 0; k < whole_depth; k += AT_ONCE)
        for (int64_t j = 0; j < whole_columns; j += TC_LANES)
            NAME(add_scaled)(format, rows, AT_ONCE, j, TC_LANES, a + k, a_stride, from_corner(b, k, 0), c);
    for (int64_t k = whole_columns < columns ? 0 : whole_depth; k < depth; k++)
        for (int64_t j = k < whole_depth ? whole_columns : 0; j < columns; j += TC_LANES)
            NAME(add_scaled)(format, rows, 1, j, columns - j, a + k, a_stride, from_corner(b, k, 0), c);
}

#define DEFINE_STREAM(rows)                                                                                           \
    TC_OUTLINED void NAME(stream##rows)(int64_t columns, int64_t depth, const Word *a, int64_t a_stride, tc_matrix b, \
                                        tc_matrix c) {                                                                \
        NAME(WITH_FORMAT)(b.format, NAME(stream_from), rows, columns, depth, a, a_stride, b, c);                      \
    }
DEFINE_STREAM(1)
DEFINE_STREAM(2)
DEFINE_STREAM(4)
#undef DEFINE_STREAM

/* c += a b. One of b's strides is 1. */
static void NAME(stream)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, tc_matrix b, tc_matrix c, Word *workspace) {
    enum { LONGEST = 4096 };
    for (int64_t k = 0; k < depth; k += LONGEST) {
        int64_t length = tc_min(LONGEST, depth - k), stride = round_up(length, TC_LANES);
        NAME(widen)(rows, length, from_corner(a, 0, k), workspace, stride);
        for (int64_t i = 0; i < rows;) {
            int count = rows - i >= 4 ? 4 : rows - i >= 2 ? 2 : 1;
            (count == 4 ? NAME(stream4) : count == 2 ? NAME(stream2) : NAME(stream1))(
                columns, length, workspace + i * stride, stride, from_corner(b, k, 0), from_corner(c, i, 0));
            i += count;
        }
    }
}
