/* Products in fp32 with the dequantised matrix. */
#pragma once

#include "tiles.h"

enum { TC_FLOAT_ROWS = TC_REGISTERS >= 32 ? 8 : 6, TC_FLOAT_DEPTH = 256 };
_Static_assert(TC_FLOAT_DEPTH * TC_CHUNK * sizeof(float) <= TC_PACKED_SCRATCH_BYTES, "the workspace must fit");

TC_OP void tc_add_products(int rows, vf32 sums[][2], const float *const a[], int64_t k, vf32 first, vf32 second) {
    TC_UNROLLED for (int i = 0; i < rows; i++) {
        const vf32 left = vf32_splat(a[i][k]);
        sums[i][0] = tc_multiply_add(left, first, sums[i][0]), sums[i][1] = tc_multiply_add(left, second, sums[i][1]);
    }
}

/* From floats, whose elements lie `stride` apart. */
TC_OP int tc_float_tile(int rows, bool is_indexed, const tc_tile_arguments *job, const float *first, const float *second, int64_t stride) {
    vf32 sums[TC_FLOAT_ROWS][2];
    const float *a[TC_FLOAT_ROWS];
    TC_UNROLLED for (int i = 0; i < rows; i++) {
        const float *start = (const float *)(job->a + i * job->a_stride) + (is_indexed ? job->row_offsets[i] : job->start);
        __asm__("" : "+r"(start)); /* or GCC would add the offsets anew in each step */
        a[i] = start;
        sums[i][0] = sums[i][1] = vf32_splat(0);
        tc_prefetch_write(job->c + i * job->c_stride), tc_prefetch_write(job->c + i * job->c_stride + TC_TILE_COLUMNS - 1);
    }
    const int64_t depth = job->end - job->start, *offsets = is_indexed ? job->depth_offsets + job->start : NULL;
    _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++, first += stride, second += stride)
        tc_add_products(rows, sums, a, is_indexed ? offsets[k] : k, vload_f32(first), vload_f32(second));
    TC_UNROLLED for (int i = 0; i < rows; i++) tc_put(job, i, 0, sums[i][0]), tc_put(job, i, 1, sums[i][1]);
    return rows;
}

TC_OP int tc_float_tiles(const tc_tile_arguments *job, int64_t rows, bool is_indexed, const float *first, const float *second, int64_t stride) {
    if (rows >= TC_FLOAT_ROWS && rows != TC_FLOAT_ROWS + 2) return tc_float_tile(TC_FLOAT_ROWS, is_indexed, job, first, second, stride);
    return rows >= 4 ? tc_float_tile(4, is_indexed, job, first, second, stride)
         : rows >= 2 ? tc_float_tile(2, is_indexed, job, first, second, stride)
                     : tc_float_tile(1, is_indexed, job, first, second, stride);
}

/* A single row keeps two sums for each vector, or each step would wait for the last. */
TC_OP int tc_streaming_float_tile(tc_encoding e, int rows, const tc_tile_arguments *job) {
    vf32 sums[2][2][2];
    const float *a[2];
    TC_UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = (const float *)(job->a + i * job->a_stride);
        TC_UNROLLED for (int n = 0; n < 4; n++) sums[n / 2][i][n % 2] = vf32_splat(0);
    }
    const uint8_t *chunks[2] = {job->weights[0].elements, job->weights[1].elements};
    int64_t k = 0;
    for (; k + TC_CHUNK <= job->end; k += TC_CHUNK, chunks[0] += tc_chunk_bytes(e), chunks[1] += tc_chunk_bytes(e)) {
        tc_fetch_ahead(e, job, chunks, k);
        TC_UNROLLED for (int at = 0; at < TC_CHUNK; at++) {
            vf32 right[2];
            TC_UNROLLED for (int v = 0; v < 2; v++) {
                const int64_t half = k + at / 16 * 16;
                right[v] = !e.bits ? tc_float_at(e, chunks[v], at)
                                   : tc_dequantised(e, tc_word(e, chunks[v], at / 4), at % 4,
                                                    tc_scale_at(e, job->weights[v], half), tc_offset_at(e, job->weights[v], half));
            }
            tc_add_products(rows, sums[rows == 1 && at % 2], a, k + at, right[0], right[1]);
        }
    }
    if (k < job->end) {
        float rest[TC_CHUNK][TC_TILE_COLUMNS];
        for (int v = 0; v < 2; v++) tc_decode_chunk(e, job->weights[v], k, *rest + v * TC_LANES, TC_TILE_COLUMNS);
        for (int at = 0; at < job->end - k; at++)
            tc_add_products(rows, sums[0], a, k + at, vload_f32(rest[at]), vload_f32(rest[at] + TC_LANES));
    }
    TC_UNROLLED for (int n = 0; n < 2 * rows; n++) tc_put(job, n / 2, n % 2, vf32_add(sums[0][n / 2][n % 2], sums[1][n / 2][n % 2]));
    return rows;
}

/* fp32 needs no decoding, and is read where it lies. */
TC_OP bool tc_is_plain(tc_encoding e) { return !e.bits && e.format == TC_F32; }

TC_OP int tc_float_tiles_for(tc_encoding e, const tc_tile_arguments *job, int64_t rows, bool is_indexed) {
    const float *workspace = job->workspace, *first = (const float *)job->weights[0].elements + job->start * TC_STRIP;
    if (!tc_is_plain(e)) return tc_float_tiles(job, rows, is_indexed, workspace, workspace + TC_LANES, TC_TILE_COLUMNS);
    const float *second = TC_TILE_STRIPS == 1 ? first + TC_LANES : (const float *)job->weights[1].elements + job->start * TC_STRIP;
    return tc_float_tiles(job, rows, is_indexed, first, second, TC_STRIP);
}

TC_OP void tc_fill_with_floats(tc_encoding e, const tc_tile_arguments *job, float *workspace) {
    for (int64_t k = job->start; k < job->end && !tc_is_plain(e); k += TC_CHUNK, workspace += TC_CHUNK * TC_TILE_COLUMNS)
        for (int v = 0; v < 2; v++) tc_decode_chunk(e, job->weights[v], k, workspace + v * TC_LANES, TC_TILE_COLUMNS);
}

#define TC_DEFINE_FLOAT_METHOD(name, is_indexed, streamed_rows, streaming, ...)              \
    TC_OUTLINED int name##_from_workspace(const tc_tile_arguments *job, int64_t rows) {                 \
        return tc_float_tiles_for((tc_encoding){__VA_ARGS__}, job, rows, is_indexed);        \
    }                                                                                        \
    TC_OUTLINED void name##_fill(const tc_tile_arguments *job, void *workspace) {                       \
        tc_fill_with_floats((tc_encoding){__VA_ARGS__}, job, workspace);                     \
    }                                                                                        \
    static const tc_method name##_method = {streamed_rows, TC_FLOAT_ROWS,    TC_FLOAT_DEPTH, \
                                            streaming,     name##_from_workspace, name##_fill};

#define TC_DEFINE_floats(E, ...)                                                                     \
    TC_OUTLINED int floats_##E##_streaming(const tc_tile_arguments *job, int64_t rows) {                        \
        const tc_encoding e = {__VA_ARGS__};                                                         \
        return rows >= 2 ? tc_streaming_float_tile(e, 2, job) : tc_streaming_float_tile(e, 1, job);  \
    }                                                                                                \
    TC_DEFINE_FLOAT_METHOD(floats_##E, false, 2, floats_##E##_streaming, __VA_ARGS__)                \
    TC_PACKED_PRODUCT(floats_##E) { TC_MULTIPLY(((tc_encoding){__VA_ARGS__}), floats_##E##_method, sizeof(float)); }

#define TC_DEFINE_indexed(E, ...)                                                                                         \
    TC_DEFINE_FLOAT_METHOD(indexed_##E, true, 0, NULL, __VA_ARGS__)                                                       \
    TC_INDEXED_PRODUCT(E) {                                                                                               \
        const tc_tile_arguments job = {.a = (const char *)a, .row_offsets = row_offsets, .depth_offsets = depth_offsets,             \
                            .accumulate = accumulate};                                                                    \
        tc_multiply((tc_encoding){__VA_ARGS__}, indexed_##E##_method, rows, columns, depth, job, TC_PACKED_MATRIX, first, \
                    c, scratch);                                                                                          \
    }

/* The sums run over the rows of w, which are its lanes. So each chunk is transposed on its way to the workspace. */
TC_OP void tc_multiply_transposing(tc_encoding e, tc_tile *tile, int64_t rows, int64_t columns, int64_t depth, tc_matrix a,
                              tc_packed w, int64_t first, tc_matrix c, bool accumulate, float *workspace) {
    if (depth == 0 && !accumulate) tc_clear(rows, columns, c);
    tc_tile_arguments job = {.a = a.data, .a_stride = a.row_stride * sizeof(float), .c_stride = c.row_stride, .accumulate = accumulate};
    /* With few rows there is little to keep in the cache, and few strips at a time stream best. */
    const int64_t step = rows <= 2 ? 2 * TC_STRIP : TC_FLOAT_DEPTH;
    for (job.start = 0; job.start < depth; job.start += step, job.accumulate = true)
        for (int64_t j = 0; j < columns; j += TC_CHUNK) {
            job.end = tc_min(depth, job.start + step);
            for (int64_t n = job.start; n < job.end; n += TC_LANES) {
                const tc_cursor source = tc_cursor_at(e, w, n);
                const uint8_t *next = source.elements + ((first + j) / TC_CHUNK + 1) * tc_chunk_bytes(e);
                for (int line = 0; line < tc_element_bits(e) && !source.lane; line++) tc_prefetch(next + line * TC_LINE);
                float chunk[TC_CHUNK][TC_LANES];
                tc_decode_chunk(e, source, first + j, *chunk, TC_LANES);
                for (int at = 0; at < TC_CHUNK; at += TC_LANES)
                    tc_transpose_square(workspace + (n - job.start) * TC_CHUNK + at, TC_CHUNK * sizeof(float), chunk[at], sizeof *chunk, 4);
            }
            for (int64_t at = 0; at < tc_min(TC_CHUNK, columns - j); at += TC_TILE_COLUMNS) {
                job.workspace = workspace + at, job.c = (float *)c.data + j + at, job.columns = columns - j - at;
                tc_sweep(job, rows, tile, 1, NULL, 0);
            }
        }
}

#define TC_DEFINE_transposing(E, ...)                                                                                                  \
    TC_OUTLINED int transposing_from_workspace_##E(const tc_tile_arguments *job, int64_t rows) {                                                  \
        return tc_float_tiles(job, rows, false, job->workspace, (const float *)job->workspace + TC_LANES, TC_CHUNK);                   \
    }                                                                                                                                  \
    TC_PACKED_PRODUCT(transposing_##E) {                                                                                               \
        tc_multiply_transposing((tc_encoding){__VA_ARGS__}, transposing_from_workspace_##E, rows, columns, depth, a, TC_PACKED_MATRIX, \
                           first, c, accumulate, scratch);                                                                             \
    }
