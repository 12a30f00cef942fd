/* The blocked product.
 *
 * A block of b is packed to stay in the second-level cache. TILE_ROWS rows of a stay in the first, and meet each strip
 * of the block in a tile of sums that never leaves the registers. */
#include "stream.h"

#define BLOCK_COLUMNS 256
#define BLOCK_WORDS ((TC_LANES == 16 ? 2048 : 1024) / (int)sizeof(Word))

typedef struct {
    const Word *a, *starts;
    int64_t a_stride, words;
    bool accumulate;
    int64_t c_stride;
    const char *ahead; /* a row of the next tiles, fetched a little with each step */
} NAME(strip);

TC_OP void NAME(tile)(int rows, int vectors, const NAME(strip) *strip, const Word *b, Word *c, int64_t columns) {
    const Word *a = strip->a;
    const int64_t a_stride = strip->a_stride, c_stride = strip->c_stride, words = strip->words;
    const char *ahead = strip->ahead;
    Vector sums[TILE_ROWS][VECTORS];
    TC_UNROLLED for (int i = 0; i < rows; i++)
        TC_UNROLLED for (int v = 0; v < vectors; v++) {
            sums[i][v] = V(splat)(GROUP > 1 ? strip->starts[i] : 0);
            tc_prefetch_write(c + i * c_stride + v * TC_LANES);
        }
    _Pragma("GCC unroll 2") for (int64_t k = 0; k < words; k++) {
        Vector right[VECTORS];
        TC_UNROLLED for (int v = 0; v < vectors; v++) right[v] = MEMORY(vload)(b + k * TILE_COLUMNS + v * TC_LANES);
        TC_UNROLLED for (int i = 0; i < rows; i++) {
            Vector left = V(splat)(a[i * a_stride + k]);
            TC_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = NAME(multiply_words)(left, right[v], sums[i][v]);
        }
    }
    (void)ahead;
    const bool accumulate = strip->accumulate;
    TC_UNROLLED for (int i = 0; i < rows; i++)
        TC_UNROLLED for (int v = 0; v < vectors; v++) {
            Word *to = c + i * c_stride + v * TC_LANES;
            int64_t n = v + 1 < vectors ? TC_LANES : columns - v * TC_LANES;
            NAME(put)(to, accumulate ? V(add)(NAME(get)(to, n), sums[i][v]) : sums[i][v], n);
        }
}

/* All the tiles of some rows. `b` is one panel's strips, which lie `strip_words` apart. */
TC_OP void NAME(tiles)(int rows, const NAME(strip) *strip, const Word *b, int64_t strip_words, Word *c, int64_t columns) {
    for (; columns > TILE_COLUMNS - TC_LANES; columns -= TILE_COLUMNS, b += strip_words, c += TILE_COLUMNS)
        NAME(tile)(rows, VECTORS, strip, b, c, columns);
    if (VECTORS > 2 && columns > TC_LANES) {
        NAME(tile)(rows, 2, strip, b, c, columns);
        columns -= 2 * TC_LANES, b += 2 * TC_LANES, c += 2 * TC_LANES;
    }
    if (VECTORS > 1 && columns > 0) NAME(tile)(rows, 1, strip, b, c, columns);
}

#define DEFINE_TILES(rows)                                                                                           \
    TC_OUTLINED void NAME(tiles##rows)(const NAME(strip) *strip, const Word *b, int64_t strip_words, Word *c,        \
                                       int64_t columns) {                                                            \
        NAME(tiles)(rows, strip, b, strip_words, c, columns);                                                        \
    }
DEFINE_TILES(1)
DEFINE_TILES(2)
DEFINE_TILES(4)
DEFINE_TILES(6)
#undef DEFINE_TILES

/* The last rows are split so that no tile is much smaller than it need be. */
TC_OP int NAME(next_rows)(int64_t left) { return left == 8 || left == 4 || left == 5 ? 4 : left >= 6 ? 6 : left >= 2 ? 2 : 1; }

static void NAME(block)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, const Word *b, int64_t strip_words,
                        int64_t panel_words, tc_matrix c, bool accumulate, Word *room) {
    Word starts[TILE_ROWS];
    for (int64_t i = 0, count; i < rows; i += count) {
        count = NAME(next_rows)(rows - i);
        tc_matrix left = NAME(pack_left)(count, depth, from_corner(a, i, 0), room, BLOCK_WORDS + TC_LANES, starts);
        NAME(strip) strip = {left.data, starts, left.row_stride, round_up(depth, GROUP) / GROUP, accumulate, c.row_stride, 0};
        for (int64_t j = 0; j < columns; j += TC_PANEL)
            (count == 6 ? NAME(tiles6) : count == 4 ? NAME(tiles4) : count == 2 ? NAME(tiles2) : NAME(tiles1))(
                &strip, b + j / TC_PANEL * panel_words, strip_words, (Word *)c.data + i * c.row_stride + j,
                tc_min(TC_PANEL, columns - j));
    }
}

void NAME(tc_pack)(int64_t depth, int64_t columns, tc_matrix b, void *panel) { NAME(pack_right)(depth, columns, b, panel); }

void NAME(tc_matmul)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, tc_matrix b, tc_matrix c,
                     bool accumulate, int64_t depth_block, void *scratch) {
    Word *packed = scratch, *room = packed + BLOCK_WORDS * BLOCK_COLUMNS;
    if (depth == 0 || (rows <= FEW_ROWS && b.format != TC_PACKED && (b.row_stride == 1 || b.column_stride == 1))) {
        for (int64_t i = 0; i < rows && !accumulate; i++) memset(from_corner(c, i, 0).data, 0, columns * sizeof(Word));
        NAME(stream)(rows, columns, depth, a, b, c, scratch);
        return;
    }
    int64_t longest = tc_min(depth_block ? round_up(depth_block, GROUP) : INT64_MAX, BLOCK_WORDS * GROUP);
    int64_t blocks = round_up(depth, longest) / longest;
    int64_t step = tc_min(longest, round_up(round_up(depth, blocks) / blocks, 16 * GROUP));
    for (int64_t j = 0; j < columns; j += BLOCK_COLUMNS)
        for (int64_t k = 0; k < depth; k += step) {
            int64_t length = tc_min(step, depth - k), width = tc_min(BLOCK_COLUMNS, columns - j);
            int64_t words = round_up(b.format == TC_PACKED ? depth : length, GROUP) / GROUP;
            int64_t panel_words = b.format == TC_PACKED ? b.row_stride / (int64_t)sizeof(Word) : words * TC_PANEL;
            const Word *right = packed;
            if (b.format == TC_PACKED) right = (Word *)b.data + j / TC_PANEL * panel_words + k / GROUP * TILE_COLUMNS;
            else NAME(pack_right)(length, width, from_corner(b, k, j), packed);
            NAME(block)(rows, width, length, from_corner(a, 0, k), right, words * TILE_COLUMNS, panel_words,
                        from_corner(c, 0, j), accumulate || k > 0, room);
        }
}
