/* A radix sort. Keys become entries, whose unsigned ranks order as the keys do.
 * Entries are sorted by the leading bits of their ranks, those that still tie by the next bits, and so on.
 * Each step is stable. */
#include "order.h"

#include "network.h"

typedef struct {
    uint64_t rank;
    int64_t position;
} entry;

enum { MOST_COMPARED = 16, MOST_IN_NETWORK = 4096, MOST_DIGIT_BITS = 11, LOG_BUCKET = 6 };
enum { SHORT_ROW = 4 * TC_LANES };

typedef union {
    vi32 vectors[MOST_IN_NETWORK / TC_LANES];
    int32_t lanes[MOST_IN_NETWORK];
} network;

/* Sorting entries. The digit of one is (rank - least) >> shift. */

TC_OP int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

/* An entry's place is the number of those that go before it. */
TC_OP void place_by_comparing(const entry *entries, int64_t length, int64_t count, int64_t *positions) {
    int64_t places[MOST_COMPARED], sorted[MOST_COMPARED];
    for (int64_t i = 0; i < length; i++) {
        int64_t place = i;
        for (int64_t j = 0; j < i; j++) {
            bool overtakes = entries[i].rank < entries[j].rank;
            place -= overtakes, places[j] += overtakes;
        }
        places[i] = place;
    }
    for (int64_t i = 0; i < length; i++) sorted[places[i]] = entries[i].position;
    for (int64_t i = 0; i < count; i++) positions[i] = sorted[i];
}

/* Each digit shares a word with its entry's index, which takes the low bits. */
TC_OUTLINED void order_by_network(const entry *from, entry *to, int64_t length, uint64_t least, int shift) {
    int index_bits = bit_length(length - 1);
    network words;
    int64_t vectors = (length + TC_LANES - 1) / TC_LANES;
    words.vectors[vectors - 1] = vi32_splat(INT32_MAX);
    for (int64_t i = 0; i < length; i++) words.lanes[i] = (int32_t)((from[i].rank - least) >> shift << index_bits | i);
    sort_vectors(words.vectors, vectors);
    for (int64_t i = 0; i < length; i++) to[i] = from[words.lanes[i] & ((1 << index_bits) - 1)];
}

TC_OUTLINED void order_by_counting(const entry *from, entry *to, int64_t length, uint64_t least, int shift) {
    int64_t starts[(1 << MOST_DIGIT_BITS) + 1] = {0};
    for (int64_t i = 0; i < length; i++) starts[((from[i].rank - least) >> shift) + 1]++;
    for (int digit = 1; digit < 1 << MOST_DIGIT_BITS; digit++) starts[digit] += starts[digit - 1];
    for (int64_t i = 0; i < length; i++) to[starts[(from[i].rank - least) >> shift]++] = from[i];
}

/* Writes the positions of the first `count` entries in sorted order. It overwrites the entries and `other`. */
static void sort_entries(entry *entries, entry *other, int64_t length, int64_t count, int64_t *positions) {
    if (length <= MOST_COMPARED) return place_by_comparing(entries, length, count, positions);
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < length; i++) {
        least = entries[i].rank < least ? entries[i].rank : least;
        most = entries[i].rank > most ? entries[i].rank : most;
    }
    if (least == most) {
        for (int64_t i = 0; i < count; i++) positions[i] = entries[i].position;
        return;
    }
    int index_bits = bit_length(length - 1);
    int64_t digit_bits = length <= MOST_IN_NETWORK ? 31 - index_bits : tc_min(index_bits - LOG_BUCKET, MOST_DIGIT_BITS);
    int shift = (int)tc_max(bit_length(most - least) - digit_bits, 0);
    if (length <= MOST_IN_NETWORK) order_by_network(entries, other, length, least, shift);
    else order_by_counting(entries, other, length, least, shift);

    for (int64_t start = 0, end; start < count; start = end) {
        uint64_t digit = (other[start].rank - least) >> shift;
        for (end = start + 1; end < length && (other[end].rank - least) >> shift == digit;) end++;
        if (end == start + 1) positions[start] = other[start].position;
        else sort_entries(other + start, entries + start, end - start, tc_min(end, count) - start, positions + start);
    }
}

/* Ranks. Adding 0 turns -0.0 into 0.0. */

TC_OP uint64_t rank_i32(int32_t key) { return (uint32_t)key ^ 0x80000000u; }
TC_OP uint64_t rank_i64(int64_t key) { return (uint64_t)key ^ UINT64_C(1) << 63; }

TC_OP uint64_t rank_f32(float key) {
    int32_t bits = f32_to_bits(key + 0.0f);
    return rank_i32(key != key ? INT32_MAX : bits ^ (bits >> 31 & INT32_MAX));
}

TC_OP uint64_t rank_f64(double key) {
    int64_t bits = f64_to_bits(key + 0.0);
    return rank_i64(key != key ? INT64_MAX : bits ^ (bits >> 63 & INT64_MAX));
}

/* A 32-bit rank is signed. Unequal keys of 64 bits may have the same one. */

TC_OP vi32 ranks32_f32(vf32 keys) {
    vi32 bits = vf32_to_bits(vf32_add(keys, vf32_splat(0))), highest = vi32_splat(INT32_MAX);
    return vi32_where(vf32_isnan(keys), highest, vi32_xor(bits, vi32_and(vi32_shr(bits, vi32_splat(31)), highest)));
}
TC_CONVERT(vi32, ranks32_i32, vi32, a)
TC_CONVERT(vi32, ranks32_f64, vf64, ranks32_f32(vf32_from_f64(a)))
TC_CONVERT(vi32, ranks32_i64, vi64, ranks32_f64(vf64_from_i64(a)))

/* place_by_comparing for a short row whose 32-bit ranks are exact, a vector of places at a time. */
static void place_by_ranks32(const int32_t *ranks32, int64_t length, int64_t count, int64_t *positions) {
    int32_t places[SHORT_ROW], sorted[SHORT_ROW];
    for (int32_t i = 0; i < length; i += TC_LANES) {
        vi32 own = vload_i32(ranks32 + i), index = vi32_add(vi32_iota(), vi32_splat(i)), place = vi32_splat(0);
        for (int32_t j = 0; j < length; j++) {
            vi32 other = vi32_splat(ranks32[j]);
            vbool earlier_tie = vbool_and(vi32_eq(other, own), vi32_lt(vi32_splat(j), index));
            place = vi32_add(place, vi32_from_bool(vbool_or(vi32_lt(other, own), earlier_tie)));
        }
        vstore_i32(places + i, place);
    }
    for (int32_t i = 0; i < length; i++) sorted[places[i]] = i;
    for (int64_t i = 0; i < count; i++) positions[i] = sorted[i];
}

/* To choose few keys of many, they are dealt into twice as many groups as are wanted. The best rank of the median
 * group is a threshold that enough keys pass, and seldom many more. Once enough have, it is `late`, and a tie no
 * longer passes. */
#define DEFINE_ORDER(S, Key)                                                                                 \
    TC_OUTLINED int32_t bar_##S(const Key *keys, int64_t length, int64_t count, int32_t flip) {              \
        network best;                                                                                        \
        int64_t vectors = (2 * count + TC_LANES - 1) / TC_LANES;                                             \
        for (int64_t v = 0; v < vectors; v++) best.vectors[v] = vi32_splat(INT32_MAX);                       \
        for (int64_t i = 0; i + vectors * TC_LANES <= length;)                                               \
            for (int64_t v = 0; v < vectors; v++, i += TC_LANES) {                                           \
                vi32 ranks32 = vi32_xor(ranks32_##S(vload_##S(keys + i)), vi32_splat(flip));                 \
                best.vectors[v] = vi32_minimum(best.vectors[v], ranks32);                                    \
            }                                                                                                \
        sort_vectors(best.vectors, vectors);                                                                 \
        return best.lanes[count - 1];                                                                        \
    }                                                                                                        \
    TC_OP int64_t admit_##S(const Key *keys, int64_t i, int32_t flip, vi32 bar, bool late, entry *entries) { \
        vi32 ranks32 = vi32_xor(ranks32_##S(vload_##S(keys + i)), vi32_splat(flip));                         \
        unsigned left = vbool_to_bits(late ? vi32_lt(ranks32, bar) : vi32_le(ranks32, bar));                 \
        int64_t kept = 0;                                                                                    \
        for (; TC_UNLIKELY(left); left &= left - 1) {                                                        \
            int64_t at = i + __builtin_ctz(left);                                                            \
            entries[kept++] = (entry){rank_##S(keys[at]) ^ (uint64_t)flip, at};                              \
        }                                                                                                    \
        return kept;                                                                                         \
    }                                                                                                        \
    void tc_order_##S(const Key *keys, int64_t length, int64_t count, bool descending, int64_t *positions,   \
                      int64_t *spare) {                                                                      \
        int32_t flip = -descending;                                                                          \
        if (sizeof(Key) == 4 && length <= SHORT_ROW) {                                                       \
            int32_t ranks32[SHORT_ROW];                                                                      \
            for (int64_t i = 0; i < length; i += TC_LANES) {                                                 \
                vi32 some = ranks32_##S(vload_##S##_n(keys + i, tc_min(length - i, TC_LANES)));              \
                vstore_i32(ranks32 + i, vi32_xor(some, vi32_splat(flip)));                                   \
            }                                                                                                \
            return place_by_ranks32(ranks32, length, count, positions);                                      \
        }                                                                                                    \
        entry *entries = (entry *)spare;                                                                     \
        int64_t kept = 0, i = 0;                                                                             \
        if (count > 0 && 2 * count <= MOST_IN_NETWORK && 3 * count + MOST_COMPARED <= length) {              \
            vi32 bar = vi32_splat(bar_##S(keys, length, count, flip));                                       \
            for (; i + TC_LANES <= length; i += TC_LANES)                                                    \
                kept += admit_##S(keys, i, flip, bar, sizeof(Key) == 4 && kept >= count, entries + kept);    \
        }                                                                                                    \
        for (; i < length; i++) entries[kept++] = (entry){rank_##S(keys[i]) ^ (uint64_t)flip, i};            \
        sort_entries(entries, entries + kept, kept, count, positions);                                       \
    }

DEFINE_ORDER(f32, float)
DEFINE_ORDER(f64, double)
DEFINE_ORDER(i32, int32_t)
DEFINE_ORDER(i64, int64_t)
