#include "order.h"

typedef struct {
    uint64_t rank;
    int64_t position;
} entry;

enum { FEW = 32 };

/* A rank orders as its key does. Adding 0 turns -0.0 into 0.0. */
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

/* Puts an entry into the sorted best[0..last], in place of the last. */
TC_OP void insert(entry *best, int64_t last, entry candidate) {
    for (; last > 0 && candidate.rank < best[last - 1].rank; last--) best[last] = best[last - 1];
    best[last] = candidate;
}

/* A stable sort, a byte at a time. Returns whichever of the two arrays ends up sorted. */
static entry *radix_sort(entry *entries, entry *other, int64_t length) {
    uint64_t differing = 0;
    for (int64_t i = 0; i < length; i++) differing |= entries[i].rank ^ entries[0].rank;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(differing >> shift & 255)) continue;
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < length; i++) starts[(entries[i].rank >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) starts[digit] += starts[digit - 1];
        for (int64_t i = 0; i < length; i++) other[starts[entries[i].rank >> shift & 255]++] = entries[i];
        entry *sorted = other;
        other = entries, entries = sorted;
    }
    return entries;
}

#define DEFINE_ORDER(S, Key)                                                                               \
    void tc_order_##S(const Key *keys, int64_t length, int64_t count, bool descending, int64_t *positions, \
                      int64_t *spare) {                                                                    \
        uint64_t flip = descending ? UINT64_MAX : 0;                                                       \
        entry *entries = (entry *)spare;                                                                   \
        if (count > FEW) {                                                                                 \
            /* Whenever the candidates pile up, the best are kept and set the bar for the rest. */         \
            entry *other = entries + length;                                                               \
            uint64_t bar = 0;                                                                              \
            for (int64_t i = 0, kept = 0; i < length;) {                                                   \
                for (; i < length && kept < 8 * count; i++) {                                              \
                    uint64_t rank = rank_##S(keys[i]) ^ flip;                                              \
                    if (i < 8 * count || rank < bar) entries[kept++] = (entry){rank, i};                   \
                }                                                                                          \
                if (radix_sort(entries, other, kept) == other) memcpy(entries, other, count * sizeof(entry)); \
                kept = count, bar = entries[count - 1].rank;                                               \
            }                                                                                              \
        } else if (count > 0) {                                                                            \
            for (int64_t i = 0; i < length; i++) {                                                         \
                entry candidate = {rank_##S(keys[i]) ^ flip, i};                                           \
                if (i < count) insert(entries, i, candidate);                                              \
                else if (candidate.rank < entries[count - 1].rank) insert(entries, count - 1, candidate);  \
            }                                                                                              \
        }                                                                                                  \
        for (int64_t i = 0; i < count; i++) positions[i] = entries[i].position;                            \
    }

DEFINE_ORDER(f32, float)
DEFINE_ORDER(f64, double)
DEFINE_ORDER(i32, int32_t)
DEFINE_ORDER(i64, int64_t)
