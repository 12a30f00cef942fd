/* Products in fp32 with a packed matrix that must be decoded. For one or two rows that happens in registers. For more,
 * each piece is decoded into the strips that tc_matmul_f32 multiplies. */
#pragma once

#include "tiles.h"

enum { TC_ROWS_DECODED_IN_REGISTERS = 2, TC_DECODED_DEPTH = TC_LANES == 16 ? 128 : 256 };

TC_OP void tc_add_products(int rows, vf32 sums[][2], const float *const a[], int64_t k, vf32 first, vf32 second) {
    TC_UNROLLED for (int i = 0; i < rows; i++) {
        const vf32 left = vf32_splat(a[i][k]);
        sums[i][0] = vf32_multiply_add(left, first, sums[i][0]), sums[i][1] = vf32_multiply_add(left, second, sums[i][1]);
    }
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

typedef struct {
    tc_decoder decoder;
    tc_packed w;
    int64_t first, columns;
} tc_packed_decoder;

TC_OP tc_lookahead tc_decode_strips(tc_encoding e, const tc_packed_decoder *from, int64_t k, int64_t depth, int64_t j,
                                    int64_t columns, float *strips, int64_t strip_stride) {
    for (uint64_t n = 0; n < (uint64_t)columns; n += TC_LANES) {
        const tc_cursor cursor = tc_cursor_at(e, from->w, from->first + j + n);
        float *to = strips + n / TC_STRIP * strip_stride + n % TC_STRIP;
        for (int64_t at = 0; at < depth; at += TC_CHUNK) tc_decode_chunk(e, cursor, k + at, to + at * TC_STRIP, TC_STRIP);
    }
    const bool is_last = j + columns >= from->columns;
    const uint8_t *next = tc_cursor_at(e, from->w, from->first + (is_last ? 0 : j + columns)).elements;
    next += (is_last ? k + depth : k) / TC_CHUNK * tc_chunk_bytes(e);
    return (tc_lookahead){(const char *)next, (columns + TC_STRIP - 1) / TC_STRIP, from->w.strip_bytes, depth / TC_CHUNK * tc_chunk_bytes(e), 1};
}

/* The sums run over the rows of w, which are its lanes. So each chunk is transposed on its way. */
TC_OP tc_lookahead tc_decode_transposing(tc_encoding e, const tc_packed_decoder *from, int64_t k, int64_t depth, int64_t j,
                                         int64_t columns, float *strips, int64_t strip_stride) {
    for (int64_t n = 0; n < depth; n += TC_LANES) {
        const tc_cursor source = tc_cursor_at(e, from->w, k + n);
        for (int64_t start = j / TC_CHUNK * TC_CHUNK; start < j + columns; start += TC_CHUNK) {
            const uint8_t *next = source.elements + ((from->first + start) / TC_CHUNK + 1) * tc_chunk_bytes(e);
            for (int line = 0; line < tc_element_bits(e) && !source.lane; line++) tc_prefetch(next + line * TC_LINE);
            float chunk[TC_CHUNK][TC_LANES];
            tc_decode_chunk(e, source, from->first + start, *chunk, TC_LANES);
            for (uint64_t at = tc_max(start - j, 0); at < (uint64_t)tc_min(columns, start + TC_CHUNK - j); at += TC_LANES)
                tc_transpose_square(strips + at / TC_STRIP * strip_stride + n * TC_STRIP + at % TC_STRIP, TC_STRIP * sizeof(float),
                                    chunk[j + at - start], sizeof *chunk, 4);
        }
    }
    return (tc_lookahead){0};
}

#define TC_DEFINE_DECODER(name, decode, ...)                                                                      \
    static tc_lookahead name##_pack(const tc_decoder *self, int64_t k, int64_t depth, int64_t j, int64_t columns, \
                                    float *strips, int64_t strip_stride) {                                        \
        return decode((tc_encoding){__VA_ARGS__}, (const tc_packed_decoder *)self, k, depth, j, columns, strips, strip_stride); \
    }

#define TC_MULTIPLY_DECODING(name, depth_block)                                                                    \
    const tc_packed_decoder decoder = {{name##_pack}, TC_PACKED_MATRIX, first, columns};                           \
    tc_matmul_f32(rows, columns, depth, a, row_offsets, depth_offsets, tc_matrix_at(&decoder, TC_ENCODED, 0, 0), c, \
                  accumulate, depth_block, scratch, epilogue)

#define TC_DEFINE_floats(E, ...)                                                                    \
    TC_DEFINE_DECODER(floats_##E, tc_decode_strips, __VA_ARGS__)                                    \
    TC_OUTLINED int floats_##E##_streaming(const tc_tile_arguments *job, int64_t rows) {            \
        const tc_encoding e = {__VA_ARGS__};                                                        \
        return rows >= 2 ? tc_streaming_float_tile(e, 2, job) : tc_streaming_float_tile(e, 1, job); \
    }                                                                                               \
    TC_PACKED_PRODUCT(floats_##E) {                                                                 \
        if (rows > TC_ROWS_DECODED_IN_REGISTERS || row_offsets) {                                   \
            TC_MULTIPLY_DECODING(floats_##E, TC_DECODED_DEPTH);                                     \
        } else {                                                                                    \
            const tc_method method = {.streamed_rows = INT32_MAX, .workspace_depth = 1, .streaming = floats_##E##_streaming}; \
            TC_MULTIPLY(((tc_encoding){__VA_ARGS__}), method, sizeof(float));                       \
        }                                                                                           \
    }

/* With few rows there is little to keep in the cache, and few strips at a time stream best. */
#define TC_DEFINE_transposing(E, ...)                                        \
    TC_DEFINE_DECODER(transposing_##E, tc_decode_transposing, __VA_ARGS__)   \
    TC_PACKED_PRODUCT(transposing_##E) { TC_MULTIPLY_DECODING(transposing_##E, rows <= 2 ? 2 * TC_STRIP : TC_DECODED_DEPTH); }
