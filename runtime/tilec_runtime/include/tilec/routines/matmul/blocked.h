/* The blocked matrix product (GEMM).
 *
 * A block of b is packed to stay in the second-level cache. TILE_ROWS rows of a stay in the first, and meet each strip
 * of the block in the microkernel, whose tile of sums stays in registers. */
#include "stream.h"

#define BLOCK_WORDS (BLOCK_DEPTH_BYTES / (int64_t)sizeof(Word))
#define LEFT_STRIDE (BLOCK_WORDS + TC_LANES)
_Static_assert((BLOCK_COLUMNS * BLOCK_WORDS + TRANSPOSED_ROWS * LEFT_STRIDE) * sizeof(Word) <= TC_MATMUL_SCRATCH_BYTES,
               "both operands' blocks must fit");

/* Where `multiply_words` does not suit every value, the packing's header gives a test of words and a slower way. */
#ifndef NEEDS_CARE
#define NEEDS_CARE(words, count) false
#define MULTIPLY_WITH_CARE NAME(multiply_words)
#endif

/* Some rows of a and a panel of b. Strides count words. An indexed a has the two tables instead of a stride. */
typedef struct {
    const Word *a, *starts;
    int64_t a_stride, strip_stride, c_stride, words;
    bool accumulate;
    const int64_t *row_offsets, *depth_offsets;
} NAME(Job);

TC_OP void NAME(tile)(int rows, int vectors, Strategy strategy, const NAME(Job) *job, const Word *b, Word *c, int64_t columns) {
    enum { WORDS_TO_HIDE_A_MISS = 128 };
    const Word *a = job->a, *row_starts[TILE_ROWS];
    const int64_t *depth_offsets = job->depth_offsets;
    TC_UNROLLED for (int i = 0; i < rows && strategy == INDEXED; i++) {
        const Word *start = a + job->row_offsets[i];
        row_starts[i] = IN_REGISTER(start);
    }
    const int64_t a_stride = COPIES_LEFT ? LEFT_STRIDE : job->a_stride, c_stride = job->c_stride, words = job->words;
    /* A shallow tile is over before its own lines could come, so it prefetches those of the tile below. */
    const Word *wanted = words > WORDS_TO_HIDE_A_MISS ? c : c + TILE_ROWS * c_stride;
    for (int i = 0; i < rows; i++)
        TC_UNROLLED for (int v = 0; v < vectors; v++) tc_prefetch_write(wanted + i * c_stride + v * TC_LANES);
    Vector sums[TILE_ROWS][VECTORS];
    TC_UNROLLED for (int i = 0; i < rows; i++)
        TC_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = V(splat)(GROUP > 1 ? job->starts[i] : 0);
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < words; k++, a++, b += TILE_COLUMNS) {
        Vector right[VECTORS];
        TC_UNROLLED for (int v = 0; v < vectors; v++) right[v] = MEMORY(vload)(b + v * TC_LANES);
        /* Prefetching every line would take more of the load ports than it saves. */
        TC_UNROLLED for (int at = 0; at < vectors * (int)sizeof(Vector); at += 2 * TC_CACHE_LINE)
            tc_prefetch((const char *)(b + STEPS_AHEAD * TILE_COLUMNS) + at);
        TC_UNROLLED for (int i = 0; i < rows; i++) {
            Vector left = V(splat)(strategy == INDEXED ? row_starts[i][depth_offsets[k]] : a[i * a_stride]);
            TC_UNROLLED for (int v = 0; v < vectors; v++)
                sums[i][v] = strategy == CAREFUL ? MULTIPLY_WITH_CARE(left, right[v], sums[i][v])
                                               : NAME(multiply_words)(left, right[v], sums[i][v]);
        }
    }
    const bool accumulate = job->accumulate;
    c = IN_REGISTER(c);
    TC_UNROLLED for (int i = 0; i < rows; i++, c += c_stride)
        TC_UNROLLED for (int v = 0; v < vectors; v++) {
            Word *to = c + v * TC_LANES;
            int64_t n = v + 1 < vectors ? TC_LANES : columns - v * TC_LANES;
            NAME(put)(to, accumulate ? V(add)(NAME(get)(to, n), sums[i][v]) : sums[i][v], n);
        }
}

TC_OP void NAME(tiles)(int rows, Strategy strategy, const NAME(Job) *job, const Word *b, Word *c, int64_t columns) {
    for (; columns > TILE_COLUMNS - TC_LANES; columns -= TILE_COLUMNS, b += job->strip_stride, c += TILE_COLUMNS)
        NAME(tile)(rows, VECTORS, strategy, job, b, c, columns);
    if (VECTORS > 2 && columns > TC_LANES) {
        NAME(tile)(rows, 2, strategy, job, b, c, columns);
        columns -= 2 * TC_LANES, b += 2 * TC_LANES, c += 2 * TC_LANES;
    }
    if (VECTORS > 1 && columns > 0) NAME(tile)(rows, 1, strategy, job, b, c, columns);
}

#define DEFINE_TILES(name, rows, strategy)                                                       \
    TC_OUTLINED void NAME(name)(const NAME(Job) *job, const Word *b, Word *c, int64_t columns) { \
        NAME(tiles)(rows, strategy, job, b, c, columns);                                         \
    }
DEFINE_TILES(tiles1, 1, PLAIN)
DEFINE_TILES(tiles2, 2, PLAIN)
DEFINE_TILES(tiles4, 4, PLAIN)
DEFINE_TILES(tiles6, 6, PLAIN)
DEFINE_TILES(careful1, 1, CAREFUL)
DEFINE_TILES(careful2, 2, CAREFUL)

/* A block of b as the tiles read it: the steps to the next strip and to the next panel. */
typedef struct {
    const Word *data;
    int64_t strip_stride, panel_stride;
} NAME(Block);

TC_OP const Word *NAME(strip_of)(NAME(Block) b, int64_t j) {
    return b.data + j / TC_PANEL * b.panel_stride + j % TC_PANEL / TILE_COLUMNS * b.strip_stride;
}

static void NAME(multiply_block)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, NAME(Block) b, tc_matrix c,
                                 bool accumulate, Word *workspace) {
    const int64_t words = round_up(depth, GROUP) / GROUP;
    bool right_needs_care = false;
    for (int64_t j = 0; j < columns; j += TILE_COLUMNS)
        right_needs_care |= NEEDS_CARE(NAME(strip_of)(b, j), words * TILE_COLUMNS);
    Word starts[TRANSPOSED_ROWS];
    for (int64_t first = 0, band; first < rows; first += band) {
        band = is_column_major(a) ? tc_min(TRANSPOSED_ROWS, rows - first) : next_rows(rows - first);
        tc_matrix left = NAME(pack_left)(band, depth, from_corner(a, first, 0), workspace, LEFT_STRIDE, starts);
        bool careful = right_needs_care;
        for (int64_t i = 0; i < band; i++) careful |= NEEDS_CARE((Word *)left.data + i * left.row_stride, words);
        for (int64_t i = 0, count; i < band; i += count) {
            count = careful ? tc_min(2, band - i) : next_rows(band - i);
            NAME(Job) job = {(Word *)left.data + i * left.row_stride, starts + i, left.row_stride, b.strip_stride,
                             c.row_stride, words, accumulate, NULL, NULL};
            Word *to = from_corner(c, first + i, 0).data;
            for (int64_t j = 0; j < columns; j += TC_PANEL) {
                if (COPIES_LEFT && a.column_stride == 1)
                    ask_for_part(from_corner(a, first + band, 0), tc_min(TILE_ROWS, rows - first - band), depth, j, columns);
                (careful      ? (count == 2 ? NAME(careful2) : NAME(careful1))
                 : count == 6 ? NAME(tiles6)
                 : count == 4 ? NAME(tiles4)
                 : count == 2 ? NAME(tiles2)
                              : NAME(tiles1))(&job, NAME(strip_of)(b, j), to + j, tc_min(TC_PANEL, columns - j));
            }
        }
    }
}

static NAME(Block) NAME(right_block)(tc_matrix b, int64_t k, int64_t j, int64_t depth, int64_t columns, Word *workspace) {
    if (b.format == TC_PACKED) {
        int64_t panel_stride = b.row_stride / (int64_t)sizeof(Word), words = round_up(b.column_stride, GROUP) / GROUP;
        const Word *corner = (Word *)b.data + j / TC_PANEL * panel_stride + k / GROUP * TILE_COLUMNS;
        return (NAME(Block)){corner, words * TILE_COLUMNS, panel_stride};
    }
    b = from_corner(b, k, j);
    /* Rows of one strip that follow each other are as good as packed. */
    bool readable = GROUP == 1 && holds_words(b, sizeof(Word)) && columns == TILE_COLUMNS;
    if (readable && b.row_stride == TILE_COLUMNS && (uintptr_t)b.data % sizeof(Vector) == 0) return (NAME(Block)){b.data, 0, 0};
    int64_t words = round_up(depth, GROUP) / GROUP;
    NAME(pack_right)(depth, columns, b, workspace);
    return (NAME(Block)){workspace, words * TILE_COLUMNS, words * TC_PANEL};
}

TC_OP int64_t NAME(depth_step)(int64_t depth, int64_t depth_block) {
    int64_t longest = tc_min(depth_block ? round_up(depth_block, GROUP) : INT64_MAX, BLOCK_WORDS * GROUP);
    int64_t blocks = round_up(depth, longest) / longest;
    return tc_min(longest, round_up(round_up(depth, blocks) / blocks, 16 * GROUP));
}

void NAME(tc_pack)(int64_t depth, int64_t columns, tc_matrix b, void *panel) { NAME(pack_right)(depth, columns, b, panel); }

void NAME(tc_matmul)(int64_t rows, int64_t columns, int64_t depth, tc_matrix a, tc_matrix b, tc_matrix c,
                     bool accumulate, int64_t depth_block, void *scratch) {
    bool few_rows = rows <= FEW_ROWS && b.format != TC_PACKED && (b.row_stride == 1 || b.column_stride == 1);
    bool few_columns = columns <= FEW_ROWS && b.format != TC_PACKED && a.column_stride == 1;
    if (depth == 0 || few_rows || few_columns) {
        for (int64_t i = 0; i < rows && !accumulate; i++) memset(from_corner(c, i, 0).data, 0, columns * sizeof(Word));
        if (few_rows || depth == 0) NAME(stream)(rows, columns, depth, a, b, c, scratch);
        else NAME(stream)(columns, rows, depth, transposed(b), transposed(a), transposed(c), scratch);
        return;
    }
    const int64_t step = NAME(depth_step)(depth, depth_block);
    Word *right_workspace = scratch, *left_workspace = right_workspace + BLOCK_WORDS * BLOCK_COLUMNS;
    /* A short a that needs no copy stays in the cache, so each panel can be used as soon as it is packed. */
    const bool in_place = GROUP == 1 && is_read_in_place(a, sizeof(Word));
    const int64_t widest = rows <= SHORT_BLOCK && in_place ? TC_PANEL : BLOCK_COLUMNS;
    for (int64_t j = 0; j < columns; j += widest)
        for (int64_t k = 0; k < depth; k += step) {
            int64_t length = tc_min(step, depth - k), width = tc_min(widest, columns - j);
            NAME(Block) right = NAME(right_block)(b, k, j, length, width, right_workspace);
            NAME(multiply_block)(rows, width, length, from_corner(a, 0, k), right, from_corner(c, 0, j), accumulate || k > 0, left_workspace);
        }
}

#ifdef WITH_INDEXED
#include "indexed.h"
#endif

#undef WITH_INDEXED
#undef BLOCK_WORDS
#undef LEFT_STRIDE
#undef DEFINE_TILES
#undef NEEDS_CARE
#undef MULTIPLY_WITH_CARE
#undef NAME
#undef Word
#undef Vector
#undef V
#undef MEMORY
#undef VECTORS
#undef GROUP
