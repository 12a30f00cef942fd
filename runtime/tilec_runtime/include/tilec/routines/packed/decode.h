/* Reads a packed matrix, TC_LANES rows at a time. The encoding is a constant wherever these are inlined. */
#pragma once

#include "../../kernel/scratch.h"
#include "../packed.h"

/* A scale or an offset in STEPS is an int8, times an fp16 factor that TC_BLOCK elements share. */
typedef enum { TC_SCALE_NONE, TC_SCALE_F16, TC_SCALE_F32, TC_SCALE_STEPS } tc_scale_type;

/* Floats have no `bits`. A `group` of 0 is a whole row. Signed codes are stored plus half their range. */
typedef struct {
    tc_format format;
    int bits;
    bool is_signed;
    int group;
    tc_scale_type scale_type;
    bool has_offsets;
} tc_encoding;

typedef struct {
    const uint8_t *data;
    int64_t strip_bytes, offsets_at, block_scales_at, elements_at;
} tc_packed;
#define TC_PACKED_MATRIX ((tc_packed){data, strip_bytes, offsets_at, block_scales_at, elements_at})

typedef struct {
    const uint8_t *strip, *elements;
    int64_t lane, offsets_at, block_scales_at;
} tc_cursor;

enum { TC_WORDS = TC_CHUNK / 4, TC_LINE = 4 * TC_STRIP };

TC_OP int tc_element_bits(tc_encoding e) { return e.bits ? e.bits : e.format == TC_F32 ? 32 : 16; }
TC_OP int64_t tc_chunk_bytes(tc_encoding e) { return tc_element_bits(e) * TC_LINE; }
TC_OP int tc_centre(tc_encoding e) { return e.bits ? 1 << (e.bits - 1) : 0; }

TC_OP tc_cursor tc_cursor_at(tc_encoding e, tc_packed w, int64_t row) {
    const uint8_t *strip = w.data + (uint64_t)row / TC_STRIP * w.strip_bytes;
    const int64_t lane = (uint64_t)row % TC_STRIP, width = tc_element_bits(e) == 16 ? 2 : 4;
    return (tc_cursor){strip, strip + w.elements_at + lane * width, lane, w.offsets_at, w.block_scales_at};
}

TC_OP vf32 tc_scale_or_offset_at(tc_encoding e, tc_cursor rows, const uint8_t *start, uint64_t k) {
    const int64_t at = (e.group ? k / e.group : 0) * TC_STRIP + rows.lane;
    if (e.scale_type == TC_SCALE_F32) return vload_f32((const float *)start + at);
    if (e.scale_type == TC_SCALE_F16) return vload_f16((const uint16_t *)start + at);
    const vf32 factor = vload_f16((const uint16_t *)(start + rows.block_scales_at) + k / TC_BLOCK * TC_STRIP + rows.lane);
    return vf32_mul(factor, vf32_from_i32(vload_i8((const int8_t *)start + at)));
}

TC_OP vf32 tc_scale_at(tc_encoding e, tc_cursor rows, int64_t k) { return tc_scale_or_offset_at(e, rows, rows.strip, k); }

TC_OP vf32 tc_offset_at(tc_encoding e, tc_cursor rows, int64_t k) {
    return e.has_offsets ? tc_scale_or_offset_at(e, rows, rows.strip + rows.offsets_at, k) : vf32_splat(0);
}

/* The bits of `mask` in each byte of a line, once it is shifted to the left, or to the right if `by` is negative. */
TC_OP vi32 tc_field(const uint8_t *chunk, int line, int by, int mask) {
    const vi32 words = vload_i32((const int32_t *)(chunk + line * TC_LINE));
    const vi32 moved = by < 0 ? vi32_shr(words, vi32_splat(-by)) : vi32_shl(words, vi32_splat(by));
    return vi32_and(moved, vi32_splat((int32_t)(mask * 0x01010101u)));
}

/* Four neighbouring codes, a byte each. A chunk has a line for each bit: four hold the low halves of its bytes, two the
 * next two bits if there are as many, and one an odd bit. */
TC_OP vi32 tc_word(tc_encoding e, const uint8_t *chunk, int word) {
    if (e.bits == 8) return vload_i32((const int32_t *)(chunk + word * TC_LINE));
    vi32 codes = tc_field(chunk, word % 4, -(word & 4), 0x0f);
    if (e.bits >= 6) codes = vi32_or(codes, tc_field(chunk, 4 + word / 4, 4 - word % 4 * 2, 0x30));
    if (e.bits % 2) codes = vi32_or(codes, tc_field(chunk, e.bits - 1, e.bits - 1 - word, tc_centre(e)));
    return codes;
}

TC_OP vf32 tc_float_at(tc_encoding e, const uint8_t *elements, int64_t k) {
    if (e.format == TC_F32) return vload_f32((const float *)elements + k * TC_STRIP);
    const uint16_t *at = (const uint16_t *)elements + k * TC_STRIP;
    return e.format == TC_F16 ? vload_f16(at) : vload_bf16(at);
}

TC_OP vf32 tc_dequantised(tc_encoding e, vi32 word, int byte, vf32 scale, vf32 offset) {
    const vi32 code = vi32_and(vi32_shr(word, vi32_splat(8 * byte)), vi32_splat(0xff));
    const vf32 number = vf32_from_i32(vi32_sub(code, vi32_splat(e.is_signed ? tc_centre(e) : 0)));
    return e.has_offsets ? vf32_fma(number, scale, offset) : vf32_mul(number, scale);
}

/* The chunk from element k on, as a vector for each element. They are stored `stride` floats apart. */
TC_OP void tc_decode_chunk(tc_encoding e, tc_cursor rows, int64_t k, float *to, int64_t stride) {
    const uint8_t *chunk = rows.elements + k / TC_CHUNK * tc_chunk_bytes(e);
    if (!e.bits) {
        _Pragma("GCC unroll 8") for (int i = 0; i < TC_CHUNK; i++) vstore_f32(to + i * stride, tc_float_at(e, chunk, i));
        return;
    }
    TC_UNROLLED for (int word = 0; word < TC_WORDS; word++) {
        const int64_t half = k + word / 4 * 16;
        const vf32 scale = tc_scale_at(e, rows, half), offset = tc_offset_at(e, rows, half);
        const vi32 codes = tc_word(e, chunk, word);
        TC_UNROLLED for (int byte = 0; byte < 4; byte++)
            vstore_f32(to + (4 * word + byte) * stride, tc_dequantised(e, codes, byte, scale, offset));
    }
}

#define TC_DEFINE_row(E, ...)                                                                           \
    void tc_row_##E(TC_PACKED_PARAMETERS, int64_t row, int64_t count, float *to) {                      \
        const tc_encoding e = {__VA_ARGS__};                                                            \
        const tc_cursor rows = tc_cursor_at(e, TC_PACKED_MATRIX, row - row % TC_LANES);                   \
        float chunk[TC_CHUNK][TC_LANES];                                                                \
        for (int64_t k = 0; k < count; k += TC_CHUNK) {                                                 \
            tc_decode_chunk(e, rows, k, *chunk, TC_LANES);                                              \
            for (int i = 0; i < tc_min(TC_CHUNK, count - k); i++) to[k + i] = chunk[i][row % TC_LANES]; \
        }                                                                                               \
    }
