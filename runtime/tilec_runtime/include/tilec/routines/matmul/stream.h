/* Products with few rows use each element of b too seldom to repay packing. They read it once, where it lies. */

TC_OP void NAME(put)(Word *c, Vector sums, int64_t n) {
    if (n >= TC_LANES) MEMORY(vstore)(c, sums);
    else MEMORY_N(vstore)(c, sums, n);
}

TC_OP Vector NAME(get)(const Word *c, int64_t n) { return n >= TC_LANES ? MEMORY(vload)(c) : MEMORY_N(vload)(c, n); }

/* Sums the lanes of each of `count` vectors, which is at most MOST_DOTS. Pairs share their shuffles. */
TC_OP void NAME(add_lanes)(int count, Vector *vectors, Word *totals) {
    if (TC_LANES < MOST_DOTS) {
        TC_UNROLLED for (int n = 0; n < count; n++) totals[n] = V(reduce_add)(vectors[n]);
        return;
    }
    TC_UNROLLED for (int level = 0; level < __builtin_ctz(TC_LANES); level++) {
        const int distance = 1 << level;
        const vbool is_upper = vbool_from_i32(vi32_and(vi32_iota(), vi32_splat(distance)));
        TC_UNROLLED for (int pair = 0; pair < MOST_DOTS / 2; pair++) {
            const int n = 2 * distance * pair;
            if (n >= count) continue;
            const Vector a = vectors[n], b = vectors[n + distance < count ? n + distance : n];
            vectors[n] = V(add)(V(where)(is_upper, b, a), V(exchange)(V(where)(is_upper, a, b), distance));
        }
    }
    MEMORY(vstore)(totals, vectors[0]);
}

/* The columns of b are contiguous: dot products, `height` rows by a few columns at a time. The columns stay in the
 * first-level cache while all the rows meet them, and meanwhile the next ones are prefetched. */
TC_OP void NAME(add_dots)(tc_format format, int height, int64_t rows, int64_t columns, int64_t depth, const Word *a,
                          int64_t a_stride, tc_matrix b, tc_matrix c) {
    enum { BYTES_AHEAD = 1024, LONG_COLUMN = 2048 };
    const int width = height == 1 ? MOST_DOTS : height == 2 ? 4 : VECTORS > 1 ? VECTORS * 3 / 2 : 2;
    const int64_t whole = depth / TC_LANES * TC_LANES, size = element_bytes(format), passes = (rows + height - 1) / height;
    const int64_t pace = (TC_LANES * size + passes - 1) / passes;
    /* In a single pass along a long column, a fetch further along it is sooner of use. */
    const int64_t ahead = passes == 1 && depth * size > LONG_COLUMN ? BYTES_AHEAD
                        : is_small_slice(columns, depth * size, b.column_stride * size) ? depth * size
                                                                                        : width * b.column_stride * size;
    for (int64_t j = 0; j < columns; j += width) {
        const char *column[MOST_DOTS];
        TC_UNROLLED for (int n = 0; n < width; n++) column[n] = element_at(b, format, 0, tc_min(j + n, columns - 1));
        for (int64_t first = 0, fetched = ahead; first < rows; first += height) {
            const Word *left = a + first * a_stride;
            Vector sums[FEW_ROWS][MOST_DOTS], parts[MOST_DOTS];
            TC_UNROLLED for (int n = 0; n < width * height; n++) sums[n / width][n % width] = V(splat)(0);
            for (int64_t k = 0; k < whole; k += TC_LANES, fetched += pace) {
                TC_UNROLLED for (int n = 0; n < width; n++) {
                    /* With half a line to a vector, the prefetches for one row cost more than they bring. */
                    if (height > 1 || TC_LANES != 8) tc_prefetch(column[n] + fetched);
                    parts[n] = NAME(read)(column[n] + k * size, format, 1, TC_LANES);
                }
                TC_UNROLLED for (int i = 0; i < height; i++) {
                    const Vector row = MEMORY(vload)(left + i * a_stride + k);
                    TC_UNROLLED for (int n = 0; n < width; n++) sums[i][n] = V(multiply_add)(row, parts[n], sums[i][n]);
                }
            }
            if (whole < depth)
                TC_UNROLLED for (int n = 0; n < width; n++) {
                    const Vector part = NAME(read)(column[n] + whole * size, format, 1, depth - whole);
                    TC_UNROLLED for (int i = 0; i < height; i++)
                        sums[i][n] = V(multiply_add)(MEMORY(vload)(left + i * a_stride + whole), part, sums[i][n]);
                }
            Word totals[FEW_ROWS][TC_LANES + MOST_DOTS];
            TC_UNROLLED for (int i = 0; i < height; i++) NAME(add_lanes)(width, sums[i], totals[i]);
            for (int64_t i = 0; i < tc_min(height, rows - first); i++) {
                Word *to = (Word *)c.data + (first + i) * c.row_stride + j * c.column_stride;
                if (TC_LANES == 16 && c.column_stride == 1) {
                    const int64_t n = tc_min(width, columns - j);
                    MEMORY_N(vstore)(to, V(add)(MEMORY_N(vload)(to, n), MEMORY(vload)(totals[i])), n);
                } else {
                    for (int64_t n = 0; n < tc_min(width, columns - j); n++) to[n * c.column_stride] += totals[i][n];
                }
            }
        }
    }
}

/* The rows of b are contiguous: a piece of `count` of them stays in registers, and is added, scaled, to each row of c. */
TC_OP void NAME(add_scaled)(tc_format format, int count, int vectors, int64_t lanes, int64_t rows, const Word *a,
                            int64_t a_stride, const char *b, int64_t b_pitch, int64_t ahead, Word *c, int64_t c_stride) {
    const int64_t bytes = TC_LANES * element_bytes(format);
    Vector parts[SCALED_ROWS][SCALED_VECTORS];
    TC_UNROLLED for (int k = 0; k < count; k++)
        TC_UNROLLED for (int v = 0; v < vectors; v++) {
            if (v * bytes % TC_CACHE_LINE == 0) tc_prefetch(b + k * b_pitch + v * bytes + ahead);
            parts[k][v] = NAME(read)(b + k * b_pitch + v * bytes, format, 1, lanes);
        }
    for (int64_t i = 0; i < rows; i++, a += a_stride, c += c_stride) {
        Vector sums[SCALED_VECTORS];
        TC_UNROLLED for (int v = 0; v < vectors; v++) sums[v] = MEMORY(vload)(c + v * TC_LANES);
        TC_UNROLLED for (int k = 0; k < count; k++)
            TC_UNROLLED for (int v = 0; v < vectors; v++) sums[v] = V(multiply_add)(V(splat)(a[k]), parts[k][v], sums[v]);
        TC_UNROLLED for (int v = 0; v < vectors; v++) MEMORY(vstore)(c + v * TC_LANES, sums[v]);
    }
}

/* The sums are kept in `sums`, whose rows lie so that they stay in the first-level cache together. */
TC_OP void NAME(add_rows)(tc_format format, int64_t rows, int64_t columns, int64_t depth, const Word *a, int64_t a_stride,
                          tc_matrix b, tc_matrix c, Word *sums) {
    enum { COUNT = VECTORS == 4 ? SCALED_ROWS : VECTORS == 2 ? 6 : 2, WIDTH = SCALED_VECTORS * TC_LANES };
    const int64_t size = element_bytes(format), pitch = b.row_stride * size;
    /* A row or two are through a piece so soon that a fetch further along it is of more use than one of the next. */
    const int64_t ahead = is_small_slice(depth, columns * size, pitch) ? columns * size : rows > 2 ? COUNT * pitch : 512;
    const int64_t widest = tc_max(1, tc_min(tc_cache_bytes(1) * 2 / 3, 1 << 16) / (rows * WIDTH * (int64_t)sizeof(Word))) * WIDTH;
    const int64_t pieces = (columns + widest - 1) / widest, step = round_up((columns + pieces - 1) / pieces, WIDTH);
    for (int64_t first = 0; first < columns; first += step) {
        const int64_t width = tc_min(step, columns - first), whole = width / WIDTH * WIDTH, stride = step + TC_STRIP;
        memset(sums, 0, rows * stride * sizeof(Word));
        int64_t k = 0;
        for (; k + COUNT <= depth; k += COUNT)
            for (int64_t j = 0; j < whole; j += WIDTH)
                NAME(add_scaled)(format, COUNT, SCALED_VECTORS, TC_LANES, rows, a + k, a_stride,
                                 (char *)b.data + k * pitch + (first + j) * size, pitch, ahead, sums + j, stride);
        for (int64_t row = whole < width ? 0 : k; row < depth; row++)
            for (int64_t j = row < k ? whole : 0; j < width; j += TC_LANES)
                NAME(add_scaled)(format, 1, 1, width - j, rows, a + row, a_stride,
                                 (char *)b.data + row * pitch + (first + j) * size, pitch, ahead, sums + j, stride);
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < width; j += TC_LANES) {
                Word *to = (Word *)c.data + i * c.row_stride + first + j;
                NAME(put)(to, V(add)(NAME(get)(to, width - j), MEMORY(vload)(sums + i * stride + j)), width - j);
            }
    }
}

#define DEFINE_DOTS(height)                                                                                       \
    TC_OUTLINED void NAME(dots##height)(int64_t rows, int64_t columns, int64_t depth, const Word *a, int64_t a_stride, \
                                        tc_matrix b, tc_matrix c) {                                               \
        NAME(WITH_FORMAT)(b.format, NAME(add_dots), height, rows, columns, depth, a, a_stride, b, c);             \
    }
DEFINE_DOTS(1)
DEFINE_DOTS(2)
DEFINE_DOTS(4)
#undef DEFINE_DOTS

/* c += a b. One of b's strides is 1. */
TC_OUTLINED void NAME(stream)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, tc_matrix b, tc_matrix c, Word *workspace) {
    const int64_t longest = rows <= FEW_ROWS ? 4096 : TC_LANES == 16 ? 512 : 768, pieces = (depth + longest - 1) / longest;
    const int64_t step = round_up((depth + pieces - 1) / pieces, TC_STRIP), stride = step + TC_STRIP, padded = round_up(rows, FEW_ROWS);
    if (rows > 2) memset(workspace + rows * stride, 0, (padded - rows) * stride * sizeof(Word));
    for (int64_t k = 0; k < depth; k += step) {
        const int64_t length = tc_min(step, depth - k);
        const tc_matrix right = from_corner(b, k, 0);
        NAME(widen)(rows, length, from_corner(a, 0, k), workspace, stride);
        if (b.row_stride != 1) NAME(WITH_FORMAT)(b.format, NAME(add_rows), rows, columns, length, workspace, stride, right, c, workspace + padded * stride);
        else (rows > 2 ? NAME(dots4) : rows == 2 ? NAME(dots2) : NAME(dots1))(rows, columns, length, workspace, stride, right, c);
    }
}

/* Carries out the product, and returns true, if it has few rows, few columns or no depth. */
TC_OP bool NAME(streams)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, const int64_t *row_offsets,
                         tc_matrix b, tc_matrix c, bool accumulate, Word *workspace) {
    const bool is_plain = !row_offsets && b.format != TC_PACKED && b.format != TC_ENCODED;
    const bool is_deep = GROUP == 1 && VECTORS > 1 && depth >= STREAMED_DEPTH;
    const int64_t most = !is_deep ? FEW_ROWS : b.row_stride == 1 ? MOST_DOTTED_ROWS : MOST_SCALED_ROWS;
    const bool has_few_rows = is_plain && rows <= most && (b.row_stride == 1 || b.column_stride == 1);
    const bool has_few_columns = is_plain && columns <= FEW_ROWS && a.column_stride == 1;
    if (depth && !has_few_rows && !has_few_columns) return false;
    for (int64_t i = 0; i < rows && !accumulate; i++) memset(from_corner(c, i, 0).data, 0, columns * sizeof(Word));
    if (depth && has_few_rows && (rows <= FEW_ROWS || !has_few_columns)) NAME(stream)(rows, columns, depth, a, b, c, workspace);
    else if (depth) NAME(stream)(columns, rows, depth, transposed(b), transposed(a), transposed(c), workspace);
    return true;
}
