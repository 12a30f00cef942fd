/* The one family of microkernels. A tile of the result, a few rows by a few vectors, is summed in registers.
 *
 * The left operand is read where it lies, from a pointer for each row and a table of offsets along the depth. So a
 * strided matrix and the windows of an image are alike here. The right operand is packed in strips. */
#pragma once

#include "../matmul.h"

enum { TC_MOST_TILE_ROWS = 8, TC_MOST_TILE_VECTORS = 4 };

/* Prefetches one stream in each tile, at one address for each step of the depth. */
typedef struct {
    const char *next;
    int64_t step, gap, rewind, run, runs, tiles_left;
} tc_prefetcher;

/* The tiles that cover the rows [first_row, end_row) and the columns [first_column, end_column) of a block.
 * Offsets and strides count words. `a` and the rows' `initial` sums begin at `a_row`, `b` at `b_column`, and `c` at
 * the block's corner. */
typedef struct tc_tiles {
    int64_t first_row, end_row, first_column, end_column, depth;
    const void *a, *initial;
    int64_t a_row, a_stride;
    const int64_t *row_offsets, *depth_offsets;
    const void *b;
    int64_t b_column, strip_stride;
    void *c;
    int64_t c_stride;
    bool accumulate;
    const tc_epilogue *epilogue;
    tc_prefetcher prefetcher;
} tc_tiles;

/* As many rows as the registers hold, up to 6, whose pointers fit the scalar registers. A row of one register needs 8
 * to keep two multiply-adds of 4 cycles busy. */
#define TC_TILE_ROWS(registers) ((registers) == 1 ? 8 : TC_REGISTERS < 32 && (registers) > 2 ? 4 : 6)

/* The pointer, with its origin hidden. GCC would otherwise work out dozens of addresses ahead, and spill them. */
#define TC_IN_REGISTER(pointer) ({ __asm__("" : "+r"(pointer)); pointer; })

/* Without the instruction, a fused multiply-add is a slow library call. */
TC_OP vf32 vf32_multiply_add(vf32 a, vf32 b, vf32 c) { return TC_LANES == 1 ? vf32_add(vf32_mul(a, b), c) : vf32_fma(a, b, c); }
TC_OP vf64 vf64_multiply_add(vf64 a, vf64 b, vf64 c) { return TC_LANES == 1 ? vf64_add(vf64_mul(a, b), c) : vf64_fma(a, b, c); }

/* Spreads the prefetches evenly over so many tiles. Those that the tiles have no steps for are left to the hardware. */
TC_OP tc_prefetcher tc_prefetcher_for(tc_lookahead ahead, int64_t tiles, int64_t depth) {
    if (!ahead.runs) return (tc_prefetcher){0};
    const bool is_contiguous = ahead.step <= TC_CACHE_LINE;
    const int64_t parts = is_contiguous ? tc_max(1, tiles / ahead.runs) : 1, steps = parts * depth;
    const int64_t step = is_contiguous ? tc_min(TC_CACHE_LINE, (ahead.count * ahead.step + steps - 1) / steps) : ahead.step;
    return (tc_prefetcher){ahead.start, step, ahead.gap, depth * step - ahead.runs * ahead.gap, 0, ahead.runs, parts * ahead.runs};
}

/* Where this tile's stream starts, and its step. Once all is fetched, the stream stays on `idle`. */
TC_OP const char *tc_next_stream(tc_prefetcher *p, const void *idle, int64_t *step) {
    *step = 0;
    if (!p->tiles_left) return idle;
    const char *start = p->next;
    *step = p->step, p->tiles_left--, p->next += p->gap;
    if (++p->run == p->runs) p->run = 0, p->next += p->rewind;
    return start;
}

/* Defines `name(rows, vectors, tiles, row, column, lanes, sums)`, which sums the tile at (row, column) and adds any
 * earlier sums in c. The last vector has so many `lanes`. A row past the end repeats the last. */
#define TC_DEFINE_TILE(name, Word, S, multiply)                                                                        \
    TC_OP void name##_step(int rows, int vectors, const Word *const a[], int64_t offset, const Word *b,                \
                           int64_t strip_stride, v##S sums[][TC_MOST_TILE_VECTORS]) {                                  \
        v##S right[TC_MOST_TILE_VECTORS];                                                                              \
        TC_UNROLLED for (int v = 0; v < vectors; v++)                                                                  \
            right[v] = vload_##S(b + v * TC_LANES / TC_STRIP * strip_stride + v * TC_LANES % TC_STRIP);                \
        TC_UNROLLED for (int i = 0; i < rows; i++) {                                                                   \
            const v##S left = v##S##_splat(a[i][offset]);                                                              \
            TC_UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = multiply(left, right[v], sums[i][v]);           \
        }                                                                                                              \
    }                                                                                                                  \
    TC_OP void name(int rows, int vectors, tc_tiles *t, int64_t row, int64_t column, int64_t lanes,                    \
                    v##S sums[][TC_MOST_TILE_VECTORS]) {                                                               \
        const uint64_t j = column - t->b_column;                                                                       \
        const int64_t strip_stride = t->strip_stride, *offset = t->depth_offsets, *const end = offset + t->depth;      \
        const Word *b = (const Word *)t->b + j / TC_STRIP * strip_stride + j % TC_STRIP, *a[TC_MOST_TILE_ROWS];        \
        int64_t stream_step;                                                                                           \
        const char *stream = tc_next_stream(&t->prefetcher, b, &stream_step);                                          \
        TC_UNROLLED for (int i = 0; i < rows; i++) {                                                                   \
            const int64_t at = tc_min(row + i, t->end_row - 1) - t->a_row;                                             \
            const Word *start = (const Word *)t->a + (t->row_offsets ? t->row_offsets[at] : at * t->a_stride);         \
            a[i] = TC_IN_REGISTER(start);                                                                              \
            TC_UNROLLED for (int v = 0; v < vectors; v++)                                                              \
                sums[i][v] = v##S##_splat((Word)0.5 ? 0 : ((const Word *)t->initial)[at]); /* only integers have any */ \
        }                                                                                                              \
        for (; offset + 1 < end; offset += 2, b += 2 * TC_STRIP, stream += 2 * stream_step) {                          \
            __builtin_prefetch(stream, 0, 2), __builtin_prefetch(stream + stream_step, 0, 2);                          \
            name##_step(rows, vectors, a, offset[0], b, strip_stride, sums);                                           \
            name##_step(rows, vectors, a, offset[1], b + TC_STRIP, strip_stride, sums);                                \
        }                                                                                                              \
        if (offset < end) name##_step(rows, vectors, a, *offset, b, strip_stride, sums);                               \
        if (!t->accumulate) return;                                                                                    \
        TC_UNROLLED for (int i = 0; i < rows; i++) {                                                                   \
            const Word *c = (const Word *)t->c + tc_min(row + i, t->end_row - 1) * t->c_stride + column;               \
            TC_UNROLLED for (int v = 0; v < vectors; v++) {                                                            \
                const bool is_whole = v + 1 < vectors || lanes >= TC_LANES;                                            \
                sums[i][v] = v##S##_add(is_whole ? vload_##S(c + v * TC_LANES) : vload_##S##_n(c + v * TC_LANES, lanes), sums[i][v]); \
            }                                                                                                          \
        }                                                                                                              \
    }

TC_DEFINE_TILE(tc_tile_f32, float, f32, vf32_multiply_add)
