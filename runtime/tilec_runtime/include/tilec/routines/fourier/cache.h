/* Keeps tables between calls, with no lock: so threads do not queue, and a fork cannot leave one held.
 *
 * Small tables stay for good, up to a budget, and finding one writes nothing. The others take turns in a few slots,
 * which count their users. */
#pragma once

#include <stdlib.h>

#include "../library.h"

enum { TC_SMALL_TABLE_BYTES = 1 << 20, TC_PERMANENT_BYTES = 16 << 20, TC_TABLE_BUCKETS = 61, TC_TABLE_SLOTS = 8 };
#define TC_BEING_REPLACED (INT64_MIN / 2)

/* The start of a block from malloc. */
typedef struct tc_cached {
    int64_t key, bytes;
    struct tc_cached *next;
    int64_t *users; /* NULL if it is permanent or private */
    bool is_private;
} tc_cached;

typedef struct {
    tc_cached *permanent[TC_TABLE_BUCKETS];
    int64_t permanent_bytes;
    unsigned turn;
    struct {
        int64_t key, users;
        tc_cached *table;
    } slots[TC_TABLE_SLOTS];
} tc_table_cache;

static tc_cached *tc_find_table(tc_table_cache *cache, int64_t key) {
    tc_cached *const first = __atomic_load_n(&cache->permanent[key % TC_TABLE_BUCKETS], __ATOMIC_ACQUIRE);
    for (tc_cached *each = first; each; each = each->next)
        if (each->key == key) return each;
    for (int k = 0; k < TC_TABLE_SLOTS; k++) {
        if (__atomic_load_n(&cache->slots[k].key, __ATOMIC_RELAXED) != key) continue;
        if (__atomic_fetch_add(&cache->slots[k].users, 1, __ATOMIC_ACQUIRE) >= 0 && cache->slots[k].table->key == key)
            return cache->slots[k].table;
        __atomic_fetch_sub(&cache->slots[k].users, 1, __ATOMIC_RELEASE);
    }
    return NULL;
}

static void tc_keep_table(tc_table_cache *cache, tc_cached *table) {
    if (table->bytes <= TC_SMALL_TABLE_BYTES &&
        __atomic_add_fetch(&cache->permanent_bytes, table->bytes, __ATOMIC_RELAXED) <= TC_PERMANENT_BYTES) {
        tc_cached **bucket = &cache->permanent[table->key % TC_TABLE_BUCKETS];
        while (!__atomic_compare_exchange_n(bucket, &table->next, table, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            continue;
        return;
    }
    for (int tries = 0; tries < TC_TABLE_SLOTS; tries++) {
        const int k = __atomic_fetch_add(&cache->turn, 1, __ATOMIC_RELAXED) % TC_TABLE_SLOTS;
        int64_t idle = 0;
        if (!__atomic_compare_exchange_n(&cache->slots[k].users, &idle, TC_BEING_REPLACED, false, __ATOMIC_ACQ_REL,
                                         __ATOMIC_RELAXED))
            continue;
        free(cache->slots[k].table);
        cache->slots[k].table = table, table->users = &cache->slots[k].users;
        __atomic_store_n(&cache->slots[k].key, table->key, __ATOMIC_RELAXED);
        __atomic_fetch_add(table->users, 1 - TC_BEING_REPLACED, __ATOMIC_RELEASE);
        return;
    }
    table->is_private = true;
}

/* Keys are positive. NULL if `make` finds no memory. */
static tc_cached *tc_acquire_table(tc_table_cache *cache, int64_t key, tc_cached *(*make)(int64_t key)) {
    tc_cached *found = tc_find_table(cache, key), *made = found ? NULL : make(key);
    if (!made) return found;
    if ((found = tc_find_table(cache, key))) return free(made), found; /* Another thread was quicker. */
    return tc_keep_table(cache, made), made;
}

static void tc_release_table(tc_cached *table) {
    if (table->is_private) free(table);
    else if (table->users) __atomic_fetch_sub(table->users, 1, __ATOMIC_RELEASE);
}

/* For when its library is unloaded. At exit, other threads may still be at work, so what they may hold stays. */
static void tc_free_idle_tables(tc_table_cache *cache) {
    for (int k = 0; k < TC_TABLE_SLOTS; k++) {
        int64_t idle = 0;
        if (__atomic_compare_exchange_n(&cache->slots[k].users, &idle, TC_BEING_REPLACED, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_RELAXED))
            free(cache->slots[k].table);
    }
}
