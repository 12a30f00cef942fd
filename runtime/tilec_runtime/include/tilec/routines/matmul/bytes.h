/* Packing for products of int8. A word holds GROUP neighbours along the depth, which one instruction multiplies and
 * sums exactly. vpdpbusd wants one side unsigned, so there b is offset by 128 and each row's sums start lower. */
#include "operands.h"

#if defined(TC_TARGET_AVX512) && defined(__AVX512VNNI__)
enum { BYTES_PER_WORD = 4, OFFSET = 128 };
TC_OP vi32 multiply_words_i8(vi32 a, vi32 b, vi32 sum) {
    /* GCC 12 copies the accumulator around the intrinsic, and runs out of registers. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(b), "v"(a));
    return sum;
}
#elif defined(TC_TARGET_AVX2) && defined(__AVXVNNI__)
enum { BYTES_PER_WORD = 4, OFFSET = 128 };
TC_OP vi32 multiply_words_i8(vi32 a, vi32 b, vi32 sum) { return _mm256_dpbusd_avx_epi32(sum, b, a); }
#elif defined(TC_TARGET_NEON) && defined(__ARM_FEATURE_DOTPROD)
enum { BYTES_PER_WORD = 4, OFFSET = 0 };
TC_OP vi32 multiply_words_i8(vi32 a, vi32 b, vi32 sum) {
    return vdotq_s32(sum, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
}
#elif defined(TC_TARGET_SCALAR)
/* What vpdpbusd does, so that machines without it still test the packing for it. */
enum { BYTES_PER_WORD = 4, OFFSET = 128 };
TC_OP vi32 multiply_words_i8(vi32 a, vi32 b, vi32 sum) {
    int32_t left = vi32_lane(a, 0), right = vi32_lane(b, 0), dot = 0;
    TC_UNROLLED for (int shift = 0; shift < 32; shift += 8) dot += (int8_t)(left >> shift) * (uint8_t)(right >> shift);
    return vi32_add(sum, vi32_splat(dot));
}
#else
enum { BYTES_PER_WORD = 2, OFFSET = 0 };
TC_OP vi32 multiply_words_i8(vi32 a, vi32 b, vi32 sum) {
#if defined(TC_TARGET_AVX512)
    vi32 product = _mm512_madd_epi16(a, b);
    __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(product)); /* in place, for the same reason */
    return sum;
#elif defined(TC_TARGET_AVX2)
    vi32 product = _mm256_madd_epi16(a, b);
    __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(product));
    return sum;
#else
    return vpadalq_s16(sum, vmulq_s16(vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b)));
#endif
}
#endif

#define GROUP BYTES_PER_WORD

TC_OP vi32 vi32_multiply_add(vi32 a, vi32 b, vi32 sum) { return vi32_add(vi32_mul(a, b), sum); }

/* Row k of a strip, from GROUP rows of sign-extended bytes. */
TC_OP void store_words(int32_t *to, const vi32 *rows) {
    enum { BITS = 32 / GROUP };
    vi32 words = vi32_splat(0);
    TC_UNROLLED for (int g = 0; g < GROUP; g++) {
        vi32 field = vi32_and(vi32_add(rows[g], vi32_splat(OFFSET)), vi32_splat((1 << BITS) - 1));
        words = vi32_or(words, vi32_shl(field, vi32_splat(g * BITS)));
    }
    vstore_i32(to, words);
}

/* From any address. */
TC_OP vi32 load_words(const void *bytes) {
    int32_t words[TC_LANES];
    memcpy(words, bytes, sizeof words);
    return vload_i32(words);
}

/* Four bytes of a column move as one word, so a transposed square covers 4 * TC_LANES of the depth. */
TC_OP void pack_square_i8(const char *corner, int64_t column_stride, int32_t *to) {
    vf32 square[TC_LANES];
    TC_UNROLLED for (int i = 0; i < TC_LANES; i++) square[i] = vf32_from_bits(load_words(corner + i * column_stride));
    vf32_transpose(square);
    for (int i = 0; i < TC_LANES; i++) {
        vi32 rows[4];
        TC_UNROLLED for (int g = 0; g < 4; g++)
            rows[g] = vi32_shr(vi32_shl(vf32_to_bits(square[i]), vi32_splat(24 - 8 * g)), vi32_splat(24));
        TC_UNROLLED for (int g = 0; g < 4; g += GROUP) store_words(to + (4 * i + g) / GROUP * TC_STRIP, rows + g);
    }
}

static void pack_right_i8(int64_t depth, int64_t columns, tc_matrix b, int32_t *packed, int64_t strip_stride) {
    enum { ROWS_AHEAD = 16 };
    const int64_t whole_columns = b.column_stride == 1 ? columns / TC_STRIP * TC_STRIP : 0;
    const int64_t whole_depth = depth / GROUP * GROUP;
    /* Contiguous rows are read along their length. */
    for (int64_t k = 0; k < whole_depth; k += GROUP)
        for (int64_t j = 0; j < whole_columns; j += TC_STRIP) {
            const int8_t *corner = (int8_t *)b.data + k * b.row_stride + j;
            for (int g = 0; g < GROUP && j % TC_CACHE_LINE == 0; g++) tc_prefetch(corner + (ROWS_AHEAD + g) * b.row_stride);
            TC_UNROLLED for (int v = 0; v < TC_STRIP; v += TC_LANES) {
                vi32 rows[GROUP];
                TC_UNROLLED for (int g = 0; g < GROUP; g++) rows[g] = vload_i8(corner + g * b.row_stride + v);
                store_words(packed + j / TC_STRIP * strip_stride + k / GROUP * TC_STRIP + v, rows);
            }
        }
    for (int64_t j = 0; j < columns; j += TC_LANES) {
        int32_t *to = packed + j / TC_STRIP * strip_stride + j % TC_STRIP;
        int64_t k = j < whole_columns ? whole_depth : 0;
        if (b.row_stride == 1 && j + TC_LANES <= columns)
            for (; k + 4 * TC_LANES <= depth; k += 4 * TC_LANES)
                pack_square_i8(element_at(b, TC_I8, k, j), b.column_stride, to + k / GROUP * TC_STRIP);
        for (; k < depth; k += GROUP) {
            vi32 rows[GROUP];
            TC_UNROLLED for (int g = 0; g < GROUP; g++)
                rows[g] = read_i8(element_at(b, TC_I8, k + g, j), TC_I8, b.column_stride, k + g < depth ? columns - j : 0);
            store_words(to + k / GROUP * TC_STRIP, rows);
        }
    }
}

static void widen_i8(int64_t rows, int64_t depth, tc_matrix a, int32_t *to, int64_t stride) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t k = 0; k < depth; k += TC_LANES)
            vstore_i32(to + i * stride + k, read_i8(element_at(a, TC_I8, i, k), TC_I8, a.column_stride, depth - k));
}

static void pack_left_i8(int64_t rows, int64_t depth, tc_matrix a, int32_t *workspace, int64_t stride, int32_t *initial) {
    for (int64_t i = 0; i < rows; i++) {
        int32_t *to = workspace + i * stride;
        vi32 sum = vi32_splat(0);
        int64_t k = 0;
        /* Contiguous bytes are words already. */
        for (; GROUP == 4 && a.column_stride == 1 && k + GROUP * TC_LANES <= depth; k += GROUP * TC_LANES) {
            vi32 words = load_words((int8_t *)a.data + i * a.row_stride + k);
            vstore_i32(to + k / GROUP, words);
            if (OFFSET) sum = multiply_words_i8(words, vi32_splat(0x01010101), sum);
        }
        for (; k < round_up(depth, GROUP); k += TC_LANES) {
            vi32 part = read_i8(element_at(a, TC_I8, i, k), TC_I8, a.column_stride, depth - k);
            if (GROUP == 4) vstore_i8((int8_t *)to + k, part);
            else vstore_i16((int16_t *)to + k, part);
            sum = vi32_add(sum, part);
        }
        initial[i] = -OFFSET * vi32_reduce_add(sum);
    }
}
