import numpy as np


def paged_attention_golden(q, k_cache, v_cache, block_table, lengths):
    out = np.zeros((*q.shape[:2], v_cache.shape[-1]))
    for b in np.flatnonzero(lengths):
        blocks = block_table[b, : -(-lengths[b] // k_cache.shape[1])]
        k, v = (np.concatenate(cache[blocks])[: lengths[b]].astype(np.float64) for cache in (k_cache, v_cache))
        k, v = (np.repeat(t, q.shape[1] // t.shape[1], axis=1) for t in (k, v))
        scores = np.einsum("hd,shd->hs", q[b].astype(np.float64), k) / np.sqrt(q.shape[-1])
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        out[b] = np.einsum("hs,shd->hd", weights / weights.sum(-1, keepdims=True), v)
    return out.astype(q.dtype)


def _case(lengths, heads, groups, dim, block_size, dtype=np.float32):
    """Whatever no sequence owns is NaN in the caches and -1 in the table."""

    def arguments():
        rng, pages = np.random.default_rng(0), -(-max(lengths) // block_size) + 1
        table = rng.permutation(len(lengths) * pages).reshape(len(lengths), pages).astype(np.int32)
        caches = np.full((2, table.size, block_size, groups, dim), np.nan, dtype)
        for b, length in enumerate(lengths):
            at = np.arange(length)
            caches[:, table[b, at // block_size], at % block_size] = rng.standard_normal((2, length, groups, dim))
            table[b, -(-length // block_size) :] = -1
        q = rng.standard_normal((len(lengths), heads, dim)).astype(dtype)
        return {"q": q, "k_cache": caches[0], "v_cache": caches[1], "block_table": table, "lengths": np.array(lengths)}

    return arguments


paged_attention_cases = {
    "eight sequences": _case([100, 256, 31, 64, 200, 17, 128, 250], 8, 2, 64, 16),
    "ragged": _case([0, 1, 6, 7, 8, 37], 3, 3, 19, 7),
    "many heads to a group": _case([5, 40], 14, 2, 24, 16),
    "fp16": _case([0, 37, 16], 4, 2, 24, 16, np.float16),
}
