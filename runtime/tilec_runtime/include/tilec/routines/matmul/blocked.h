/* The blocked matrix product (GEMM).
 *
 * The depth is cut into equal passes, whose length is fixed so that sums round alike on any machine. In each pass, a
 * group of b's columns is packed to stay in a cache, unless it is packed already, and meets all the rows of a. */
#include "stream.h"
#include "tiles.h"

#define BLOCK_WORDS (BLOCK_DEPTH_BYTES / (int64_t)sizeof(Word))
#define LEFT_STRIDE (BLOCK_WORDS + TC_LANES)
_Static_assert(((BLOCK_COLUMNS + TC_STRIP) * BLOCK_WORDS + COPIED_ROWS * LEFT_STRIDE) * sizeof(Word) <= TC_MATMUL_SCRATCH_BYTES,
               "both operands' blocks must fit");

/* For an a that the microkernel cannot read where it lies. A band of its rows at a time is copied. */
static void NAME(cover_copying)(tc_tiles *t, int usual, int64_t depth, tc_matrix a, Word *workspace) {
    const int64_t rows = t->end_row, first_column = t->first_column;
    bool right_needs_care = false;
    for (int64_t j = 0; j < t->end_column - first_column; j += TC_STRIP)
        right_needs_care |= NEEDS_CARE((Word *)t->b + j / TC_STRIP * t->strip_stride, t->depth * TC_STRIP);
    Word initial[COPIED_ROWS];
    t->a = workspace, t->a_stride = LEFT_STRIDE, t->initial = initial;
    for (int64_t first = 0; first < rows; first += COPIED_ROWS) {
        const int64_t band = tc_min(COPIED_ROWS, rows - first);
        NAME(pack_left)(band, depth, from_corner(a, first, 0), workspace, LEFT_STRIDE, initial);
        bool is_careful = right_needs_care;
        for (int64_t i = 0; i < band; i++) is_careful |= NEEDS_CARE(workspace + i * LEFT_STRIDE, t->depth);
        t->a_row = t->first_row = first, t->end_row = first + band, t->first_column = first_column;
        if (is_careful) NAME(careful_sweep)(t);
        else NAME(cover)(t, usual);
    }
    t->initial = NULL;
}

/* Points the tiles at their part of b, which is packed here if need be. Returns what the next part will read. */
TC_OP tc_lookahead NAME(take_right)(tc_tiles *t, tc_matrix b, int64_t k, int64_t depth, int64_t columns, Word *workspace) {
    const int64_t j = t->b_column = t->first_column, width = t->end_column - j, strips = (width + TC_STRIP - 1) / TC_STRIP;
    const bool is_last = t->end_column == columns;
    if (b.format == TC_PACKED) {
        t->strip_stride = b.row_stride / (int64_t)sizeof(Word);
        const Word *pass = (Word *)b.data + k / GROUP * TC_STRIP;
        t->b = pass + j / TC_STRIP * t->strip_stride;
        /* After the last group comes the next pass, or else most likely the next block of columns. */
        const Word *next = is_last && k + depth < b.column_stride ? pass + t->depth * TC_STRIP
                         : is_last ? (Word *)b.data + (j / TC_STRIP + strips) * t->strip_stride
                                   : (Word *)t->b + strips * t->strip_stride;
        return (tc_lookahead){(const char *)next, strips, b.row_stride, t->depth * TC_STRIP * sizeof(Word), 1};
    }
    t->b = workspace, t->strip_stride = (round_up(t->depth, PASS_MULTIPLE) + 1) * TC_STRIP; /* odd, to spread over the cache's sets */
    if (b.format == TC_ENCODED) return ((tc_decoder *)b.data)->pack(b.data, k, depth, j, width, (float *)workspace, t->strip_stride);
    NAME(pack_right)(depth, width, from_corner(b, k, j), workspace, t->strip_stride);
    const tc_matrix next = from_corner(b, is_last ? k + depth : k, is_last ? 0 : t->end_column);
    const int64_t size = element_bytes(b.format);
    if (b.column_stride == 1) return (tc_lookahead){next.data, (width * size + TC_CACHE_LINE - 1) / TC_CACHE_LINE, TC_CACHE_LINE, depth, b.row_stride * size};
    return (tc_lookahead){next.data, width * (b.row_stride == 1), b.column_stride * size, depth, size};
}

TC_OP int64_t NAME(pass_depth)(int64_t depth, int64_t depth_block) {
    const int64_t longest = tc_min(depth_block ? round_up(depth_block, GROUP) : INT64_MAX, BLOCK_WORDS * GROUP);
    const int64_t passes = (depth + longest - 1) / longest;
    return passes == 1 ? depth : tc_min(longest, round_up((depth + passes - 1) / passes, PASS_MULTIPLE * GROUP));
}

/* With few rows a group is used too briefly to come from further than the first-level cache. With more it stays in the
 * second, so that a is read seldom, and c is written in long runs. */
TC_OP int64_t NAME(group_columns)(int64_t rows, int64_t words, int64_t tile_columns, bool copies_left) {
    const int64_t bytes = words * sizeof(Word), unit = tile_columns % TC_STRIP ? TC_STRIP : tile_columns;
    const bool is_brief = !copies_left && rows <= SHORT_BLOCK;
    const int64_t most = tc_min(tc_cache_bytes(is_brief ? 1 : 2) / 2 / bytes, BLOCK_COLUMNS);
    return tc_max(most / unit, 1) * unit;
}

void NAME(tc_pack)(int64_t depth, int64_t columns, tc_matrix b, tc_matrix strips) {
    NAME(pack_right)(depth, columns, b, strips.data, strips.row_stride / (int64_t)sizeof(Word));
}

TC_MATMUL_OF(SUFFIX) {
    if (NAME(streams)(rows, columns, depth, a, row_offsets, b, c, accumulate, scratch)) {
        if (epilogue) epilogue->from_memory(epilogue->captured, c.data, c.row_stride, 0, 0, rows, columns);
        return;
    }
    const bool copies_left = !row_offsets && !(GROUP == 1 && holds_words(a, sizeof(Word)));
    const int64_t step = NAME(pass_depth)(depth, depth_block), words = round_up(step, GROUP) / GROUP;
    const int usual = NAME(usual_vectors)(epilogue);
    const int64_t group = NAME(group_columns)(rows, words, usual * TC_LANES, copies_left);
    /* If a is one run of memory, it is the operand to prefetch, unless b is large and the larger. */
    const bool is_one_run = !row_offsets && !copies_left && a.row_stride == depth && step == depth;
    const bool streams_left = is_one_run && b.format == TC_PACKED && (rows >= columns || depth <= SHORT_BLOCK);
    const int64_t left_ahead = 2 * TC_MOST_TILE_ROWS * depth * sizeof(Word) + 4096; /* two tiles, and a page for short ones */
    Word *right_workspace = scratch, *left_workspace = right_workspace + BLOCK_WORDS * (BLOCK_COLUMNS + TC_STRIP);
    int64_t consecutive[BLOCK_WORDS + TC_LANES];
    for (int64_t k = 0; k < words && !row_offsets; k += TC_LANES) vstore_i64(consecutive + k, vi64_add(vi64_iota(), vi64_splat(k)));
    tc_tiles t = {.a = a.data, .a_stride = a.row_stride, .row_offsets = row_offsets, .c = c.data, .c_stride = c.row_stride};
    for (int64_t k = 0; k < depth; k += step) {
        const int64_t length = tc_min(step, depth - k);
        t.depth = round_up(length, GROUP) / GROUP, t.depth_offsets = row_offsets ? depth_offsets + k : consecutive;
        t.accumulate = accumulate || k > 0, t.epilogue = k + length == depth ? epilogue : NULL;
        if (!row_offsets) t.a = from_corner(a, 0, k).data;
        for (int64_t j = 0; j < columns; j = t.end_column) {
            /* A last vector joins the group before it, where a wider tile can take it. */
            const bool is_last = j + group + TC_LANES * (usual < WIDEST) >= columns && columns - j <= BLOCK_COLUMNS;
            t.first_row = 0, t.end_row = rows, t.first_column = j, t.end_column = is_last ? columns : j + group;
            const int64_t tiles = (rows + 5) / 6 * tc_max(1, (t.end_column - j) / (usual * TC_LANES));
            tc_lookahead ahead = NAME(take_right)(&t, b, k, length, columns, right_workspace);
            if (streams_left && j == 0) ahead = (tc_lookahead){(char *)a.data + left_ahead, 1, 0, rows * depth, sizeof(Word)};
            t.prefetcher = tc_prefetcher_for(ahead, tiles, t.depth);
            if (copies_left) NAME(cover_copying)(&t, usual, length, from_corner(a, 0, k), left_workspace);
            else NAME(cover)(&t, usual);
        }
    }
}

#undef BLOCK_WORDS
#undef LEFT_STRIDE
#undef NEEDS_CARE
#undef MULTIPLY_WITH_CARE
#undef SUFFIX
#undef Word
#undef LANE
#undef VECTORS
#undef WIDEST
#undef GROUP
