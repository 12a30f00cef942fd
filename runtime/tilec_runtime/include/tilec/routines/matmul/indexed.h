/* The blocked product, for a left operand that is read through tables of offsets. It is never copied. */
DEFINE_TILES(indexed1, 1, INDEXED)
DEFINE_TILES(indexed2, 2, INDEXED)
DEFINE_TILES(indexed4, 4, INDEXED)
DEFINE_TILES(indexed6, 6, INDEXED)

void NAME(tc_matmul_indexed)(int64_t rows, int64_t columns, int64_t depth, const Word *a, const int64_t *row_offsets,
                             const int64_t *depth_offsets, tc_matrix b, tc_matrix c, bool accumulate,
                             int64_t depth_block, void *scratch) {
    if (depth == 0) {
        for (int64_t i = 0; i < rows && !accumulate; i++) memset(from_corner(c, i, 0).data, 0, columns * sizeof(Word));
        return;
    }
    const int64_t step = NAME(depth_step)(depth, depth_block);
    for (int64_t j = 0; j < columns; j += TC_PANEL)
        for (int64_t k = 0; k < depth; k += step) {
            int64_t length = tc_min(step, depth - k), width = tc_min(TC_PANEL, columns - j);
            NAME(Block) right = NAME(right_block)(b, k, j, length, width, scratch);
            for (int64_t i = 0, count; i < rows; i += count) {
                count = next_rows(rows - i);
                NAME(Job) job = {a, NULL, 0, right.strip_stride, c.row_stride, length, accumulate || k > 0,
                                 row_offsets + i, depth_offsets + k};
                (count == 6   ? NAME(indexed6)
                 : count == 4 ? NAME(indexed4)
                 : count == 2 ? NAME(indexed2)
                              : NAME(indexed1))(&job, right.data, from_corner(c, i, j).data, width);
            }
        }
}
