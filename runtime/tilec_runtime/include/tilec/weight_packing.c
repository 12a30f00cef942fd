/* Lays a matrix out as routines/packed/decode.h reads it. It is the same for every target. */
#include <stdint.h>
#include <string.h>

enum { STRIP = 16, CHUNK = 32 };

static inline __attribute__((always_inline)) void interleave(const char *from, int64_t rows, int64_t row_bytes, int size,
                                                             char *to) {
    /* A block of the strip stays in the cache until all its rows have been written. */
    for (int64_t start = 0; start < row_bytes; start += 256) {
        const int64_t end = start + 256 < row_bytes ? start + 256 : row_bytes;
        for (int64_t row = 0; row < rows; row++)
            _Pragma("GCC unroll 8") for (int64_t at = start; at < end; at += size)
                memcpy(to + at * STRIP + row * size, from + row * row_bytes + at, size);
    }
}

/* Each row's elements, of `size` bytes, go to its lane of its strip. */
void tc_interleave(const char *from, int64_t rows, int64_t row_bytes, int size, char *to, int64_t strip_bytes) {
    for (; rows > 0; rows -= STRIP, from += STRIP * row_bytes, to += strip_bytes) {
        const int64_t count = rows < STRIP ? rows : STRIP;
        if (size == 4) interleave(from, count, row_bytes, 4, to);
        else if (size == 2) interleave(from, count, row_bytes, 2, to);
        else interleave(from, count, row_bytes, 1, to);
    }
}

/* From a byte for each code to a word for each bit of a chunk's. `bias` is added to each code first. */
void tc_split_into_planes(const uint8_t *codes, int64_t chunks, int bits, int bias, uint32_t *planes) {
    const uint32_t each = 0x01010101;
    for (; chunks > 0; chunks--, codes += CHUNK, planes += bits) {
        uint32_t words[8], odd = 0;
        memcpy(words, codes, CHUNK);
        for (int w = 0; w < 8; w++) words[w] ^= bias * each; /* within the code's own bits, that adds half the range */
        if (bits == 8) {
            memcpy(planes, words, CHUNK);
            continue;
        }
        for (int w = 0; w < 4; w++) planes[w] = (words[w] & 15 * each) | (words[w + 4] & 15 * each) << 4;
        for (int half = 0; half < 2 && bits >= 6; half++) {
            planes[4 + half] = 0;
            for (int w = 0; w < 4; w++) planes[4 + half] |= (words[4 * half + w] >> 4 & 3 * each) << 2 * w;
        }
        for (int w = 0; w < 8 && bits % 2; w++) planes[bits - 1] = odd |= (words[w] >> (bits - 1) & each) << w;
    }
}

/* GGUF keeps a block's codes in bit fields, in runs of `width` bytes: first the lowest field of each, then the next.
 * This ORs `count` such fields of each block into the bytes of its codes, from bit `place` up. */
static inline __attribute__((always_inline)) void spread(const uint8_t *from, int64_t blocks, int64_t block_bytes, int count,
                                                         int bits, int width, int place, uint8_t *codes) {
    typedef uint8_t bytes __attribute__((vector_size(16), aligned(1)));
    for (; blocks > 0; blocks--, from += block_bytes)
        for (int run = 0; run < count * bits / 8; run += width)
            for (int shift = 0; shift < 8; shift += bits)
                for (int at = 0; at < width; at += 16, codes += 16)
                    *(bytes *)codes |= (*(const bytes *)(from + run + at) >> shift & (uint8_t)((1 << bits) - 1)) << place;
}

void tc_spread_fields(const uint8_t *from, int64_t blocks, int64_t block_bytes, int count, int bits, int width, int place,
                      uint8_t *codes) {
    if (width > 1) {
        if (bits == 4 && width == 16) spread(from, blocks, block_bytes, CHUNK, 4, 16, 0, codes);
        else spread(from, blocks, block_bytes, count, bits, width, place, codes);
        return;
    }
    for (; blocks > 0; blocks--, from += block_bytes)
        for (int at = 0; at < count / 8; at++, codes += 8) { /* single bits, in their order */
            uint64_t word, picked = from[at] * 0x0101010101010101u & 0x8040201008040201u;
            memcpy(&word, codes, 8);
            word |= ((picked + 0x7f7f7f7f7f7f7f7fu) >> 7 & 0x0101010101010101u) << place;
            memcpy(codes, &word, 8);
        }
}
