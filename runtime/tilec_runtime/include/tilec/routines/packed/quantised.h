/* Products of codes with activations that are quantised to int8, a chunk at a time. */
#pragma once

#include "dots.h"
#include "tiles.h"

/* A chunk of activations. Only TC_HALVES uses all of the steps, and the others' chunks lie closer for it. */
typedef struct {
    float scale;
    float totals[2];   /* of each part's quantised values, which offsets multiply */
    int32_t starts[2]; /* what each part's sums start from */
    int32_t steps[2 * TC_WORDS];
} tc_quantised;
_Static_assert(sizeof(tc_quantised) <= TC_QUANTISED_CHUNK_BYTES, "the compiler leaves that much workspace");

enum { TC_DOT_ROWS = TC_REGISTERS >= 32 ? 6 : 4 };

TC_OP int64_t tc_quantised_bytes(tc_encoding e) { return offsetof(tc_quantised, steps) + 4 * tc_steps_per_chunk(e); }

/* Magnitudes compare as their bits do, with NaN above all. */
TC_OP float tc_scale_of_chunk(const float *from) {
    vi32 largest = vi32_splat(0);
    TC_UNROLLED for (int k = 0; k < TC_CHUNK; k += TC_LANES) largest = vi32_maximum(largest, vf32_to_bits(vf32_abs(vload_f32(from + k))));
    return f32_from_bits(vi32_reduce_maximum(largest)) / 127;
}

TC_OP void tc_quantise_chunk(tc_encoding e, const float *from, tc_quantised *to) {
    const tc_strategy strategy = tc_strategy_for(e);
    const int parts = tc_parts_per_chunk(e), centre = tc_centres_codes(e) ? 0 : tc_centre(e);
    const float scale = to->scale;
    TC_UNROLLED for (int part = 0; part < parts; part++) {
        vi32 sums = vi32_splat(0); /* of each word's first two codes in the low half, and of the others in the high */
        TC_UNROLLED for (int n = 0; n < TC_CHUNK / parts; n += TC_LANES) {
            const int k = part * TC_CHUNK / parts + n;
            vi32 codes = vi32_from_f32(vf32_round(vf32_div(vload_f32(from + k), vf32_splat(scale))));
            codes = vi32_maximum(vi32_minimum(codes, vi32_splat(127)), vi32_splat(-127));
            const vi32 place = vi32_add(vi32_iota(), vi32_splat(k));
            sums = vi32_add(sums, vi32_shl(codes, vi32_mul(vi32_and(place, vi32_splat(2)), vi32_splat(8))));
            if (strategy == TC_HALVES) { /* the even ones first */
                const vbool is_inner = vbool_from_i32(vi32_and(vi32_add(place, vi32_splat(1)), vi32_splat(2)));
                vstore_i16((int16_t *)to->steps + k, vi32_where(is_inner, vi32_exchange(vi32_exchange(codes, 1), 2), codes));
            } else {
                vstore_i8((int8_t *)to->steps + k, codes);
            }
        }
        const int32_t both = vi32_reduce_add(sums), low = (int16_t)both, high = (both - low) >> 16;
        to->totals[part] = scale * (float)(low + high);
        to->starts[part] = strategy == TC_PAIRS ? (int32_t)((uint32_t)(-centre * high) << 16 | (uint16_t)(-centre * low))
                                              : -centre * (low + high);
    }
}

/* The scales come in a pass of their own, as one chain from a chunk to its sums is too long for a CPU to overlap. */
TC_OP void tc_quantise_row(tc_encoding e, const float *row, int64_t count, int8_t *to) {
    const int64_t whole = count / TC_CHUNK * TC_CHUNK;
    float padded[TC_CHUNK];
    for (int n = 0; n < TC_CHUNK && whole < count; n++) padded[n] = whole + n < count ? row[whole + n] : 0;
    int8_t *chunk = to;
    for (int64_t k = 0; k < count; k += TC_CHUNK, chunk += tc_quantised_bytes(e))
        ((tc_quantised *)chunk)->scale = tc_scale_of_chunk(k < whole ? row + k : padded);
    for (int64_t k = 0; k < count; k += TC_CHUNK, to += tc_quantised_bytes(e))
        tc_quantise_chunk(e, k < whole ? row + k : padded, (tc_quantised *)to);
}

/* Codes are summed as if they were signed, so unsigned ones get an offset for it. */
TC_OP bool tc_sums_offsets(tc_encoding e) { return e.has_offsets || !e.is_signed; }

TC_OP vf32 tc_centred_offset(tc_encoding e, tc_cursor rows, int64_t k) {
    const vf32 offset = tc_offset_at(e, rows, k);
    return e.is_signed ? offset : vf32_add(vf32_mul(tc_scale_at(e, rows, k), vf32_splat(tc_centre(e))), offset);
}

/* For each part of a chunk the workspace holds two vectors for each step, then the scales, then any offsets. */
TC_OP int tc_vectors_per_part(tc_encoding e) {
    return 2 * (tc_steps_per_chunk(e) / tc_parts_per_chunk(e) + 1 + tc_sums_offsets(e));
}

TC_OP void tc_fill_with_codes(tc_encoding e, const tc_tile_arguments *job, int32_t *workspace) {
    const int parts = tc_parts_per_chunk(e), steps = tc_steps_per_chunk(e) / parts;
    for (int64_t k = job->start; k < job->end; k += TC_CHUNK)
        TC_UNROLLED for (int part = 0; part < parts; part++, workspace += tc_vectors_per_part(e) * TC_LANES)
            TC_UNROLLED for (int v = 0; v < 2; v++) {
                const tc_cursor rows = job->weights[v];
                const uint8_t *chunk = rows.elements + k / TC_CHUNK * tc_chunk_bytes(e);
                TC_UNROLLED for (int step = 0; step < steps; step++)
                    vstore_i32(workspace + (2 * step + v) * TC_LANES, tc_codes_for_step(e, chunk, part * steps + step));
                float *scales = (float *)workspace + (2 * steps + v) * TC_LANES;
                vstore_f32(scales, tc_scale_at(e, rows, k + 16 * part));
                if (tc_sums_offsets(e)) vstore_f32(scales + TC_TILE_COLUMNS, tc_centred_offset(e, rows, k + 16 * part));
            }
}

TC_OP int tc_dot_tile(tc_encoding e, int rows, bool streams, const tc_tile_arguments *job) {
    const tc_strategy strategy = tc_strategy_for(e);
    const int parts = tc_parts_per_chunk(e), steps = tc_steps_per_chunk(e) / parts;
    const bool scales_last = !e.group && !tc_sums_offsets(e); /* A row's only scale need not multiply each chunk. */
    vf32 totals[TC_DOT_ROWS][2];
    const char *a[TC_DOT_ROWS];
    TC_UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = job->a + i * job->a_stride + job->start / TC_CHUNK * tc_quantised_bytes(e);
        totals[i][0] = totals[i][1] = vf32_splat(0);
        tc_prefetch_write(job->c + i * job->c_stride), tc_prefetch_write(job->c + i * job->c_stride + TC_TILE_COLUMNS - 1);
    }
    const int32_t *workspace = job->workspace;
    const uint8_t *chunks[2] = {job->weights[0].elements, job->weights[1].elements};
    for (int64_t k = job->start; k < job->end; k += TC_CHUNK) {
        if (streams) tc_fetch_ahead(e, job, chunks, k);
        TC_UNROLLED for (int part = 0; part < parts; part++, workspace += tc_vectors_per_part(e) * TC_LANES) {
            vi32 sums[TC_DOT_ROWS][2];
            TC_UNROLLED for (int i = 0; i < rows; i++) sums[i][0] = sums[i][1] = vi32_splat(((const tc_quantised *)a[i])->starts[part]);
            TC_UNROLLED for (int step = 0; step < steps; step++) {
                vi32 codes[2];
                TC_UNROLLED for (int v = 0; v < 2; v++)
                    codes[v] = streams ? tc_codes_for_step(e, chunks[v], part * steps + step) : vload_i32(workspace + (2 * step + v) * TC_LANES);
                TC_UNROLLED for (int i = 0; i < rows; i++) {
                    const vi32 left = vi32_splat(((const tc_quantised *)a[i])->steps[part * steps + step]);
                    TC_UNROLLED for (int v = 0; v < 2; v++) sums[i][v] = tc_add_dots(strategy, sums[i][v], codes[v], left);
                }
            }
            TC_UNROLLED for (int i = 0; i < rows; i++)
                TC_UNROLLED for (int v = 0; v < 2; v++) {
                    const tc_quantised *left = (const tc_quantised *)a[i];
                    const float *scales = (const float *)workspace + (2 * steps + v) * TC_LANES;
                    const vf32 scale = scales_last ? vf32_splat(1) : streams ? tc_scale_at(e, job->weights[v], k + 16 * part) : vload_f32(scales);
                    const vf32 whole = vf32_from_i32(tc_whole_sums(strategy, sums[i][v]));
                    totals[i][v] = vf32_multiply_add(whole, vf32_mul(scale, vf32_splat(left->scale)), totals[i][v]);
                    if (!tc_sums_offsets(e)) continue;
                    const vf32 offset = streams ? tc_centred_offset(e, job->weights[v], k + 16 * part) : vload_f32(scales + TC_TILE_COLUMNS);
                    totals[i][v] = vf32_multiply_add(offset, vf32_splat(left->totals[part]), totals[i][v]);
                }
        }
        TC_UNROLLED for (int i = 0; i < rows; i++) a[i] += tc_quantised_bytes(e);
        chunks[0] += tc_chunk_bytes(e), chunks[1] += tc_chunk_bytes(e);
    }
    TC_UNROLLED for (int v = 0; v < 2; v++) {
        const vf32 scale = scales_last ? tc_scale_at(e, job->weights[v], 0) : vf32_splat(1);
        TC_UNROLLED for (int i = 0; i < rows; i++) tc_put(job, i, v, vf32_mul(totals[i][v], scale));
    }
    return rows;
}

/* What takes about 20 KiB of the workspace. */
TC_OP int64_t tc_dot_depth(tc_encoding e) {
    return 20480 / (tc_parts_per_chunk(e) * tc_vectors_per_part(e) * tc_max(TC_LANES, 4) * 4) * TC_CHUNK;
}

#define TC_DEFINE_quantised(E, ...)                                                                                     \
    void tc_quantise_##E(const float *row, int64_t count, int8_t *to) {                                                  \
        tc_quantise_row((tc_encoding){__VA_ARGS__}, row, count, to);                                                     \
    }                                                                                                                 \
    TC_OUTLINED int quantised_streaming_##E(const tc_tile_arguments *job, int64_t rows) {                                          \
        const tc_encoding e = {__VA_ARGS__};                                                                          \
        return rows >= 2 ? tc_dot_tile(e, 2, true, job) : tc_dot_tile(e, 1, true, job);                               \
    }                                                                                                                 \
    TC_OUTLINED int quantised_from_workspace_##E(const tc_tile_arguments *job, int64_t rows) {                                     \
        const tc_encoding e = {__VA_ARGS__};                                                                          \
        if (rows >= TC_DOT_ROWS) return tc_dot_tile(e, TC_DOT_ROWS, false, job);                                      \
        return rows >= 2 ? tc_dot_tile(e, 2, false, job) : tc_dot_tile(e, 1, false, job);                             \
    }                                                                                                                 \
    TC_OUTLINED void quantised_fill_##E(const tc_tile_arguments *job, void *workspace) {                                           \
        tc_fill_with_codes((tc_encoding){__VA_ARGS__}, job, workspace);                                               \
    }                                                                                                                 \
    TC_PACKED_PRODUCT(quantised_##E) {                                                                                  \
        const tc_encoding e = {__VA_ARGS__};                                                                          \
        const tc_method method = {4, TC_DOT_ROWS, tc_dot_depth(e), quantised_streaming_##E, quantised_from_workspace_##E, \
                                  quantised_fill_##E};                                                                  \
        TC_MULTIPLY(e, method, 1);                                                                                    \
    }
