/* No input is broadcast, as that would fill only a group's few lanes. Instead sum number r keeps, in lane l, what input l
 * gives to output l ^ r. So the inner loop multiplies whole vectors as they are loaded, and only the finished sums change
 * lanes. Groups never mix, and no weight is a padding zero. */
#include "grouped.h"
#include "matmul/storing.h"

/* A vector's filters stay in the first-level cache for a batch of rows. */
enum { TC_GROUPED_ROWS = 6, TC_GROUPED_BATCH = 8 * TC_GROUPED_ROWS, TC_GROUPED_SUMS = TC_REGISTERS >= 32 ? 4 : 2 };

/* Lane l of the result is lane l ^ bits. */
TC_OP vf32 tc_exchanged(vf32 v, int64_t bits) {
    TC_UNROLLED for (int level = 0; level < __builtin_ctz(TC_LANES); level++)
        if (bits >> level & 1) v = vf32_exchange(v, 1 << level);
    return v;
}

void tc_grouped_filters(int64_t size, int64_t taps, int64_t input_step, int64_t tap_step, int64_t outputs, void *strip) {
    for (int64_t lane = 0; lane < outputs; lane += TC_LANES)
        for (int64_t tap = 0; tap < taps; tap++) {
            float *rows = (float *)strip + tap * tap_step * TC_STRIP + lane;
            vf32 w[TC_LANES];
            for (int64_t r = 0; r < size; r++) w[r] = vload_f32(rows + r * input_step * TC_STRIP);
            /* Lane l of row r becomes that of row r ^ l, a bit at a time. */
            for (int bit = 1; bit < size; bit *= 2) {
                const vbool is_set = vbool_from_i32(vi32_and(vi32_iota(), vi32_splat(bit)));
                for (int64_t r = 0; r < size; r = (r + bit + 1) & ~bit) {
                    const vf32 low = w[r], high = w[r + bit];
                    w[r] = vf32_where(is_set, high, low), w[r + bit] = vf32_where(is_set, low, high);
                }
            }
            for (int64_t r = 0; r < size; r++) vstore_f32(rows + r * input_step * TC_STRIP, tc_exchanged(w[r], r));
        }
}

typedef struct {
    int64_t size, taps, input_stride, tap_stride;
    const int64_t *tap_offsets;
} tc_groups;

/* One vector of channels, for a tile of rows. `count` of the sums are in registers at a time. */
TC_OP void tc_grouped_tile(int count, int64_t lanes, const tc_groups *g, const float *const x[], int64_t channel,
                           const float *filters, float *results) {
    const int64_t stride = g->input_stride;
    for (int64_t first = 0; first < g->size; first += count) {
        vf32 sums[TC_GROUPED_ROWS][TC_GROUPED_SUMS];
        TC_UNROLLED for (int k = 0; k < TC_GROUPED_ROWS * count; k++) sums[k / count][k % count] = vf32_splat(0);
        const float *w = filters + first * stride;
        for (int64_t tap = 0; tap < g->taps; tap++, w += g->tap_stride) {
            const int64_t at = g->tap_offsets[tap] + channel;
            vf32 weights[TC_GROUPED_SUMS];
            TC_UNROLLED for (int r = 0; r < count; r++) weights[r] = vload_f32(w + r * stride);
            TC_UNROLLED for (int i = 0; i < TC_GROUPED_ROWS; i++) {
                const vf32 inputs = lanes >= TC_LANES ? vload_f32(x[i] + at) : vload_f32_n(x[i] + at, lanes);
                TC_UNROLLED for (int r = 0; r < count; r++) sums[i][r] = vf32_multiply_add(inputs, weights[r], sums[i][r]);
            }
        }
        TC_UNROLLED for (int i = 0; i < TC_GROUPED_ROWS; i++) {
            vf32 total = vf32_add(sums[i][0], tc_exchanged(sums[i][1], 1));
            if (count > 2) total = vf32_add(total, tc_exchanged(vf32_add(sums[i][count - 2], tc_exchanged(sums[i][count - 1], 1)), 2));
            sums[i][0] = total;
        }
        TC_UNROLLED for (int level = 1; level < __builtin_ctz(TC_LANES); level++)
            if (first >> level & 1) TC_UNROLLED for (int i = 0; i < TC_GROUPED_ROWS; i++) sums[i][0] = tc_exchanged(sums[i][0], 1 << level);
        TC_UNROLLED for (int i = 0; i < TC_GROUPED_ROWS; i++)
            vstore_f32(results + i * TC_PANEL, first ? vf32_add(vload_f32(results + i * TC_PANEL), sums[i][0]) : sums[i][0]);
    }
}

void tc_grouped(int64_t rows, int64_t channels, int64_t size, int64_t taps, int64_t input_step, int64_t tap_step, tc_matrix x,
                const int64_t *row_offsets, const int64_t *tap_offsets, tc_matrix filters, tc_matrix c, void *scratch,
                const tc_epilogue *epilogue) {
    const tc_epilogue finish = tc_epilogue_or_storing(epilogue, &c);
    const tc_groups g = {size, taps, input_step * TC_STRIP, tap_step * TC_STRIP, tap_offsets};
    for (int64_t first = 0; first < channels; first += TC_PANEL)
        for (int64_t row = 0; row < rows; row += TC_GROUPED_BATCH) {
            const int64_t end = tc_min(channels, first + TC_PANEL), count = tc_min(TC_GROUPED_BATCH, rows - row);
            const float *pixels[TC_GROUPED_BATCH];
            for (int i = 0; i < TC_GROUPED_BATCH; i++) pixels[i] = (float *)x.data + row_offsets[tc_min(row + i, rows - 1)];
            for (int64_t j = first; j < end; j += TC_LANES) {
                const float *own = (const float *)((char *)filters.data + j / TC_STRIP * filters.row_stride) + j % TC_STRIP;
                for (int64_t i = 0; i < count; i += TC_GROUPED_ROWS) {
                    float *results = (float *)scratch + i * TC_PANEL + j - first;
                    if (size >= TC_GROUPED_SUMS && j + TC_LANES <= end) tc_grouped_tile(TC_GROUPED_SUMS, TC_LANES, &g, pixels + i, j, own, results);
                    else tc_grouped_tile(2, end - j, &g, pixels + i, j, own, results);
                }
            }
            finish.from_memory(finish.captured, scratch, TC_PANEL, row, first, count, end - first);
        }
}
