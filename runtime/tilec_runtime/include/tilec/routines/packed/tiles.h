/* The loops of products that decode a packed matrix in their own microkernels.
 *
 * A tile is a few rows of the result by two vectors of its columns, summed in registers. With as few rows as that, a
 * product streams the matrix once, and decodes it in registers. With more, it decodes a tile's part into a workspace that
 * stays in the first-level cache, and multiplies all the rows by that. */
#pragma once

#include "../matmul/microkernel.h"
#include "decode.h"

enum { TC_TILE_COLUMNS = 2 * TC_LANES, TC_TILE_STRIPS = TC_LANES / TC_STRIP + 1, TC_BYTES_AHEAD = 1536 };

typedef struct {
    const char *a;
    int64_t a_stride; /* in bytes */
    tc_cursor weights[2];
    const void *workspace;
    int64_t start, end; /* of the depth */
    int64_t strip_bytes;
    float *c;
    int64_t c_stride, columns;
    bool accumulate;
} tc_tile_arguments;

/* Each returns how many of the rows it took. */
typedef int tc_tile(const tc_tile_arguments *job, int64_t rows);
typedef void tc_filler(const tc_tile_arguments *job, void *workspace);

TC_OP void tc_put(const tc_tile_arguments *job, int row, int vector, vf32 sums) {
    float *to = job->c + row * job->c_stride + vector * TC_LANES;
    const int64_t n = job->columns - vector * TC_LANES;
    if (n >= TC_LANES) vstore_f32(to, job->accumulate ? vf32_add(vload_f32(to), sums) : sums);
    else if (n > 0) vstore_f32_n(to, job->accumulate ? vf32_add(vload_f32_n(to, n), sums) : sums, n);
}

/* For a tile that streams: later elements, and the scales of the next strips, which lie elsewhere. */
TC_OP void tc_fetch_ahead(tc_encoding e, const tc_tile_arguments *job, const uint8_t *const chunks[2], int64_t k) {
    TC_UNROLLED for (int v = 0; v < TC_TILE_STRIPS; v++) {
        /* Two strips are read at once, so each is followed by the next but one. */
        const int64_t ahead = TC_TILE_STRIPS == 1 ? TC_BYTES_AHEAD : tc_min(2 * job->strip_bytes, TC_BYTES_AHEAD * 32);
        TC_UNROLLED for (int line = 0; line < tc_element_bits(e); line++) tc_prefetch(chunks[v] + ahead + line * TC_LINE);
        if (!e.bits || !e.group) continue;
        const int64_t size = e.scale_type == TC_SCALE_F32 ? 4 : e.scale_type == TC_SCALE_F16 ? 2 : 1;
        const uint8_t *next = job->weights[v].strip + TC_TILE_STRIPS * job->strip_bytes + (uint64_t)k / e.group * TC_STRIP * size;
        tc_prefetch(next);
        if (e.has_offsets) tc_prefetch(next + job->weights[v].offsets_at);
    }
}

TC_OP void tc_clear(int64_t rows, int64_t columns, tc_matrix c) {
    for (int64_t i = 0; i < rows; i++) memset((float *)c.data + i * c.row_stride, 0, columns * sizeof(float));
}

/* Multiplies all the rows by the workspace, and meanwhile prefetches `bytes` of each of the next tile's strips. */
TC_OP void tc_sweep(tc_tile_arguments job, int64_t rows, tc_tile *tile, int tile_rows, const uint8_t *next, int64_t bytes) {
    const int64_t portion = bytes * tile_rows / rows + TC_CACHE_LINE;
    for (int64_t i = 0, fetched = 0, taken; i < rows; i += taken) {
        for (const int64_t stop = tc_min(bytes, fetched + portion); fetched < stop; fetched += TC_CACHE_LINE) {
            tc_prefetch(next + fetched);
            if (TC_TILE_STRIPS > 1) tc_prefetch(next + job.strip_bytes + fetched);
        }
        taken = tile(&job, rows - i);
        job.a += taken * job.a_stride, job.c += taken * job.c_stride;
    }
}

typedef struct {
    int streamed_rows, tile_rows;
    int64_t workspace_depth;
    tc_tile *streaming, *from_workspace;
    tc_filler *fill;
} tc_method;

TC_OP void tc_multiply(tc_encoding e, tc_method method, int64_t rows, int64_t columns, int64_t depth, tc_tile_arguments job,
                       tc_packed w, int64_t first, tc_matrix c, void *workspace) {
    if (depth == 0 && !job.accumulate) tc_clear(rows, columns, c);
    const bool streams = rows <= method.streamed_rows;
    const int64_t chunks = (depth + TC_CHUNK - 1) / TC_CHUNK, blocks = (depth + method.workspace_depth - 1) / method.workspace_depth;
    const int64_t step = streams || !depth ? depth : (chunks + blocks - 1) / blocks * TC_CHUNK;
    job.workspace = workspace, job.strip_bytes = w.strip_bytes, job.c_stride = c.row_stride;
    for (job.start = 0; job.start < depth; job.start += step, job.accumulate = true)
        for (int64_t j = 0; j < columns; j += TC_TILE_COLUMNS) {
            job.end = tc_min(depth, job.start + step), job.c = (float *)c.data + j, job.columns = columns - j;
            TC_UNROLLED for (int v = 0; v < 2; v++) job.weights[v] = tc_cursor_at(e, w, first + j + v * TC_LANES);
            if (streams) {
                tc_sweep(job, rows, method.streaming, 1, NULL, 0);
                continue;
            }
            method.fill(&job, workspace);
            const bool is_last = j + TC_TILE_COLUMNS >= columns;
            const uint8_t *next = tc_cursor_at(e, w, first + (is_last ? 0 : j + TC_TILE_COLUMNS)).elements;
            next += (is_last ? job.end : job.start) / TC_CHUNK * tc_chunk_bytes(e);
            tc_sweep(job, rows, method.from_workspace, method.tile_rows, next, step / TC_CHUNK * tc_chunk_bytes(e));
        }
}

/* The body of a TC_PACKED_PRODUCT. */
#define TC_MULTIPLY(e, method, a_bytes)                                                                           \
    tc_multiply(e, method, rows, columns, depth,                                                                  \
                (tc_tile_arguments){.a = a.data, .a_stride = a.row_stride * (a_bytes), .accumulate = accumulate}, \
                TC_PACKED_MATRIX, first, c, scratch);                                                             \
    if (epilogue) epilogue->from_memory(epilogue->captured, c.data, c.row_stride, 0, 0, rows, columns)
