/* Columns of memory in registers, on vector targets: the work behind transposed.h, done once for all dtypes.
 *
 * Rows lie `pitch` bytes apart, and have `count` elements of `size` bytes; count and size are constants. A register
 * holds a column of TC_LANES rows, or of half as many if size is 8. Elements of 1 and 2 bytes are loaded zero-extended,
 * and stored from the low bits. A target supplies:
 *
 *   vi32_shuffle(a, b, from)       lane i is lane from[i] of a followed by b.
 *   tc_load_quads(p, pitch)        each 16 bytes of a register from a row of its own, at any alignment.
 *   tc_store_quads(p, pitch, v)    the reverse.
 *
 * If it has better ways for some constant pitches, it defines TC_HAS_SHORT_ROWS, and tc_load_short_rows and
 * tc_store_short_rows say whether they did the work. */
#pragma once

#include "shuffle.h"

TC_OP int tc_width(int size) { return size == 8 ? 2 : 1; }

TC_OP vi32 tc_load_register(const char *p, int size) {
    return size == 1 ? vload_u8((const void *)p) : size == 2 ? vload_u16((const void *)p) : vload_i32((const void *)p);
}

TC_OP void tc_store_register(char *p, vi32 v, int size) {
    size == 1 ? vstore_u8((void *)p, v) : size == 2 ? vstore_u16((void *)p, v) : vstore_i32((void *)p, v);
}

/* One element at a time. */

typedef int64_t tc_doublewords __attribute__((vector_size(4 * TC_LANES)));

TC_OP vi32 tc_load_element(const char *p, int size) {
    int64_t element = 0;
    memcpy(&element, p, size);
    return size == 8 ? (vi32)vi64_splat(element).lo : vi32_splat((int32_t)element);
}

TC_OP vi32 tc_load_column(const char *p, int64_t pitch, int size) {
    if (size < 4) {
        char narrow[2 * TC_LANES];
        TC_UNROLLED for (int l = 0; l < TC_LANES; l++) memcpy(narrow + l * size, p + l * pitch, size);
        return tc_load_register(narrow, size);
    }
    int width = tc_width(size), count = TC_LANES / width;
    vi32 v = tc_load_element(p, size);
    TC_UNROLLED for (int l = 1; l < count; l++)
        v = tc_blend(v, tc_load_element(p + l * pitch, size), tc_elements(width) == l, width);
    return v;
}

TC_OP void tc_store_column(char *p, int64_t pitch, vi32 v, int size) {
    int count = TC_LANES / tc_width(size);
    TC_UNROLLED for (int l = 0; l < count; l++) {
        int64_t element = size == 8 ? ((tc_doublewords)v)[l] : ((tc_words)v)[l];
        memcpy(p + l * pitch, &element, size);
    }
}

/* Whole elements in lanes. Short rows that lie close together are deinterleaved from whole registers. Rows of 16
 * bytes or more are transposed in quads (16 bytes), of which the last may overlap the one before. Only AVX-512 does
 * better to unzip those. */

TC_OP bool tc_zips(int64_t pitch, int count, int size) {
    bool close = __builtin_constant_p(pitch) && pitch >= count * size && pitch <= 4 * size && pitch % size == 0;
    return close && pitch <= 4 * TC_LANES && (count * size < 16 || TC_LANES > 8);
}

TC_OP void tc_load_elements(vi32 *columns, const char *p, int64_t pitch, int count, int size) {
    int width = tc_width(size), rows = TC_LANES / width, side = 4 / width;
    vi32 v[4] = {0};
    if (tc_zips(pitch, count, size)) {
        /* The gap after the last row may not be there, so the last register is loaded from further back. */
        int stride = (int)pitch / size, gap = stride - count;
        TC_UNROLLED for (int r = 0; r < stride - 1; r++) v[r] = tc_load_register(p + r * rows * size, size);
        vi32 last = tc_load_register(p + ((stride - 1) * rows - gap) * size, size);
        v[stride - 1] = tc_permute(last, tc_elements(width) + gap, width);
        TC_UNROLLED for (int c = 0; c < count; c++) columns[c] = tc_unzip(v, stride, c, width);
    } else if (__builtin_constant_p(pitch) && pitch == -size && count == 1) {
        columns[0] = tc_permute(tc_load_register(p + (rows - 1) * pitch, size), ~tc_elements(width), width);
    } else if (size >= 4 && count >= side) {
        TC_UNROLLED for (int next = 0; next < count; next += side) {
            int first = next + side <= count ? next : count - side;
            TC_UNROLLED for (int r = 0; r < side; r++) v[r] = tc_load_quads(p + r * pitch + first * size, side * pitch);
            tc_transpose_quads(v, width);
            TC_UNROLLED for (int c = next; c < first + side; c++) columns[c] = v[c - first];
        }
    } else {
        TC_UNROLLED for (int c = 0; c < count; c++) columns[c] = tc_load_column(p + c * size, pitch, size);
    }
}

TC_OP void tc_store_elements(char *p, int64_t pitch, const vi32 *columns, int count, int size) {
    int width = tc_width(size), rows = TC_LANES / width, side = 4 / width;
    if (tc_zips(pitch, count, size) && pitch == count * size) {
        TC_UNROLLED for (int r = 0; r < count; r++)
            tc_store_register(p + r * rows * size, tc_zip(columns, count, r, width), size);
    } else if (size >= 4 && count >= side) {
        TC_UNROLLED for (int next = 0; next < count; next += side) {
            int first = next + side <= count ? next : count - side;
            vi32 v[4];
            TC_UNROLLED for (int c = 0; c < side; c++) v[c] = columns[first + c];
            tc_transpose_quads(v, width);
            TC_UNROLLED for (int r = 0; r < side; r++) tc_store_quads(p + r * pitch + first * size, side * pitch, v[r]);
        }
    } else {
        TC_UNROLLED for (int c = 0; c < count; c++) tc_store_column(p + c * size, pitch, columns[c], size);
    }
}

/* The same for only the first n rows, where they zip. In a short loop, the tail is much of the work. */

/* How many lanes of register r the first so many elements fill. */
TC_OP int64_t tc_filled(int64_t elements, int r, int size) {
    int64_t left = elements * tc_width(size) - r * TC_LANES;
    return left < TC_LANES ? left : TC_LANES;
}

TC_OP void tc_load_first_rows(vi32 *columns, const char *p, int64_t pitch, int count, int size, int64_t n) {
    int width = tc_width(size), stride = (int)pitch / size;
    vi32 v[4] = {0};
    TC_UNROLLED for (int r = 0; r < stride; r++) {
        int64_t lanes = tc_filled((n - 1) * stride + count, r, size);
        if (lanes <= 0) continue;
        const void *from = p + r * TC_LANES / width * size;
        v[r] = size == 1 ? vload_u8_n(from, lanes) : size == 2 ? vload_u16_n(from, lanes) : vload_i32_n(from, lanes);
    }
    TC_UNROLLED for (int c = 0; c < count; c++) columns[c] = tc_unzip(v, stride, c, width);
}

TC_OP void tc_store_first_rows(char *p, const vi32 *columns, int count, int size, int64_t n) {
    TC_UNROLLED for (int r = 0; r < count; r++) {
        int64_t lanes = tc_filled(n * count, r, size);
        if (lanes <= 0) continue;
        void *to = p + r * TC_LANES / tc_width(size) * size;
        vi32 v = tc_zip(columns, count, r, tc_width(size));
        size == 1 ? vstore_u8_n(to, v, lanes) : size == 2 ? vstore_u16_n(to, v, lanes) : vstore_i32_n(to, v, lanes);
    }
}

/* Narrow elements travel several to a word where they can, and are then separated by shifts. A row that does not end on a
 * whole word has one more, which overlaps the one before. */

typedef uint32_t tc_bits __attribute__((vector_size(4 * TC_LANES)));

TC_OP bool tc_packs(int64_t pitch, int count, int size) {
    return size < 4 && count > 1 && !(tc_zips(pitch, count, size) && count == 3);
}

TC_OP int tc_word_bytes(int count, int size) { return count * size >= 4 ? 4 : 2; }

TC_OP void tc_load_columns(vi32 *columns, const char *p, int64_t pitch, int count, int size) {
#ifdef TC_HAS_SHORT_ROWS
    if (__builtin_constant_p(pitch) && tc_load_short_rows(columns, p, pitch, count, size)) return;
#endif
    if (!tc_packs(pitch, count, size)) return tc_load_elements(columns, p, pitch, count, size);
    int bytes = count * size, unit = tc_word_bytes(count, size), whole = bytes / unit;
    vi32 words[TC_MOST_COLUMNS / 2];
    tc_load_elements(words, p, pitch, whole, unit);
    if (bytes % unit) words[whole] = tc_load_column(p + bytes - unit, pitch, unit);
    TC_UNROLLED for (int c = 0; c < count; c++) {
        int word = c * size / unit, start = word < whole ? unit * word : bytes - unit;
        columns[c] = (vi32)((tc_bits)words[word] >> 8 * (c * size - start) & ((1u << 8 * size) - 1));
    }
}

TC_OP vi32 tc_pack_word(const vi32 *columns, int unit, int size) {
    tc_bits word = {0};
    TC_UNROLLED for (int c = 0; c < unit / size; c++)
        word |= ((tc_bits)columns[c] & ((1u << 8 * size) - 1)) << 8 * size * c;
    return (vi32)word;
}

TC_OP void tc_store_columns(char *p, int64_t pitch, const vi32 *columns, int count, int size) {
#ifdef TC_HAS_SHORT_ROWS
    if (__builtin_constant_p(pitch) && tc_store_short_rows(p, pitch, columns, count, size)) return;
#endif
    if (!tc_packs(pitch, count, size)) return tc_store_elements(p, pitch, columns, count, size);
    int bytes = count * size, unit = tc_word_bytes(count, size), whole = bytes / unit;
    vi32 words[TC_MOST_COLUMNS / 2];
    TC_UNROLLED for (int w = 0; w < whole; w++) words[w] = tc_pack_word(columns + w * unit / size, unit, size);
    tc_store_elements(p, pitch, words, whole, unit);
    if (bytes % unit)
        tc_store_column(p + bytes - unit, pitch, tc_pack_word(columns + count - unit / size, unit, size), unit);
}
