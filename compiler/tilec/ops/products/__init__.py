"""Matrix products: `matmul`, `einsum`, and the ops on packed matrices."""
