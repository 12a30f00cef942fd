/* The microkernels for one type of word, and the choice of shapes that covers a part of a block. */

TC_DEFINE_TILE_OF(NAME(tile), Word, LANE, NAME(multiply_words))
#ifdef NEEDS_CARE
TC_DEFINE_TILE_OF(NAME(careful_tile), Word, LANE, MULTIPLY_WITH_CARE)
#else
#define NEEDS_CARE(words, count) false
#endif

/* A tile that an epilogue is to finish goes no further than the stack. */
TC_OP void NAME(sweep)(int rows, int vectors, bool is_careful, tc_tiles *t) {
    enum { WIDTH = TC_MOST_TILE_VECTORS * TC_LANES, WORDS_TO_HIDE_A_MISS = 128 };
    _Alignas(TC_CACHE_LINE) Word finished[TC_MOST_TILE_ROWS * WIDTH];
    for (int64_t row = t->first_row; row < t->end_row; row += rows)
        for (int64_t column = t->first_column; column < t->end_column; column += vectors * TC_LANES) {
            const int64_t height = tc_min(rows, t->end_row - row), width = tc_min(vectors * TC_LANES, t->end_column - column);
            const int64_t lanes = width - (vectors - 1) * TC_LANES;
            if (!t->epilogue || t->accumulate) {
                /* A shallow tile is over before its own lines could come, so it prefetches those of the tile below. */
                const Word *wanted = (Word *)t->c + (row + rows * (t->depth <= WORDS_TO_HIDE_A_MISS)) * t->c_stride + column;
                for (int i = 0; i < rows; i++, wanted += t->c_stride)
                    TC_UNROLLED for (int at = 0; at < vectors * (int)sizeof(Vector); at += TC_CACHE_LINE)
                        tc_prefetch_write((const char *)wanted + at);
            }
            Vector sums[TC_MOST_TILE_ROWS][TC_MOST_TILE_VECTORS];
#ifdef MULTIPLY_WITH_CARE
            if (is_careful) NAME(careful_tile)(rows, vectors, t, row, column, lanes, sums);
#endif
            if (!is_careful) NAME(tile)(rows, vectors, t, row, column, lanes, sums);
            const tc_epilogue *epilogue = t->epilogue;
            const int64_t stride = epilogue ? WIDTH : t->c_stride;
            Word *to = epilogue ? finished : (Word *)t->c + row * stride + column;
            TC_UNROLLED for (int i = 0; i < rows; i++, to += stride)
                TC_UNROLLED for (int v = 0; v < vectors; v++)
                    if (i + 1 < rows || i < height) NAME(put)(to + v * TC_LANES, sums[i][v], v + 1 < vectors || epilogue ? TC_LANES : lanes);
            if (epilogue) epilogue->from_memory(epilogue->captured, finished, WIDTH, row, column, height, width);
        }
}

#define TALLEST(vectors) TC_TILE_ROWS((vectors) * (TC_LANES > 1 && sizeof(Word) == 8 ? 2 : 1))

/* A tile of an even height also serves for one row less. */
#define DEFINE_SWEEP(rows, vectors)                                                              \
    TC_OUTLINED void NAME(sweep##rows##x##vectors)(tc_tiles *t) {                                \
        if (vectors <= WIDEST && rows <= TALLEST(vectors)) NAME(sweep)(rows, vectors, false, t); \
    }
#define DEFINE_SWEEPS(vectors)                                                                                      \
    DEFINE_SWEEP(1, vectors) DEFINE_SWEEP(2, vectors) DEFINE_SWEEP(4, vectors) DEFINE_SWEEP(6, vectors) DEFINE_SWEEP(8, vectors)
#define SWEEPS(v) {NAME(sweep1x##v), NAME(sweep2x##v), NAME(sweep4x##v), NAME(sweep6x##v), NAME(sweep8x##v)}
DEFINE_SWEEPS(1)
DEFINE_SWEEPS(2)
DEFINE_SWEEPS(3)
DEFINE_SWEEPS(4)
TC_OUTLINED void NAME(careful_sweep)(tc_tiles *t) { NAME(sweep)(2, 1, true, t); }

/* All the rows of some columns, in tiles of one width. `fused` is a microkernel for the whole ones, or NULL. */
static void NAME(cover_rows)(tc_tiles *t, int vectors, void (*fused)(tc_tiles *)) {
    static void (*const sweeps[][5])(tc_tiles *) = {SWEEPS(1), SWEEPS(2), SWEEPS(3), SWEEPS(4)};
    const int64_t first = t->first_row, end = t->end_row, tallest = TALLEST(vectors);
    int64_t rest = (uint32_t)(end - first) % (uint32_t)tallest;
    /* One or two rows would wait for their multiply-adds, so they share with a whole tile, as 4 and 4. */
    const bool is_shared = tallest == 6 && rest && rest <= 2 && end - first > tallest;
    rest += is_shared * tallest;
    if ((t->end_row = end - rest) > first) (fused ? fused : sweeps[vectors - 1][tallest / 2])(t);
    t->first_row = end - rest, t->end_row = end;
    if (rest) sweeps[vectors - 1][is_shared ? 2 : rest == 1 ? 0 : (rest + 1) / 2](t);
    t->first_row = first;
}

TC_OP int NAME(usual_vectors)(const tc_epilogue *epilogue) { return epilogue && epilogue->microkernel ? epilogue->vectors : VECTORS; }

/* Covers the part with tiles of the usual width, and then one of whatever width is left. */
static void NAME(cover)(tc_tiles *t, int usual) {
    const int64_t first = t->first_column, end = t->end_column, vectors = (end - first + TC_LANES - 1) / TC_LANES;
    int rest = (uint32_t)vectors % (uint32_t)usual;
    if ((!rest && (end - first) % TC_LANES) || (rest == 1 && usual < WIDEST && vectors > usual)) rest += usual;
    const int64_t middle = tc_min(end, first + (vectors - rest) * TC_LANES);
    if ((t->end_column = middle) > first) NAME(cover_rows)(t, usual, t->epilogue ? t->epilogue->microkernel : NULL);
    t->first_column = middle, t->end_column = end;
    if (rest) NAME(cover_rows)(t, rest, NULL);
}

#undef TALLEST
#undef DEFINE_SWEEP
#undef DEFINE_SWEEPS
#undef SWEEPS
