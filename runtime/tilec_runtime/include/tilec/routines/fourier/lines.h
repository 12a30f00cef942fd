/* The routine itself, which brings a block's lines into the form that their plan takes. It ends by undefining the
 * template's names. */
#include "transforms.h"

static tc_table_cache TYPED(fourier_plans);

__attribute__((destructor)) static void TYPED(free_fourier_plans)(void) { tc_free_idle_tables(&TYPED(fourier_plans)); }

/* Copies n points of up to WIDTH lines of a matrix, from line `first` on, into lanes or back. */
static void TYPED(copy_lanes)(Real *lanes, tc_matrix m, int64_t first, int64_t lines, int64_t n, bool as_columns,
                              bool back) {
    Real *p = (Real *)m.data + first * m.row_stride;
    const int64_t pitch = m.column_stride;
    if (as_columns || pitch != 1) {
        for (int64_t k = 0; k < n; k++)
            for (int64_t l = 0; l < lines; l++) {
                Real *own = p + k * pitch + l * m.row_stride, *lane = lanes + 2 * WIDTH * k + l;
                *(back ? own : lane) = *(back ? lane : own);
            }
    } else {
        for (int64_t k = 0; k < n; k += WIDTH)
            if (back) TYPED(transpose_square)(p + k, m.row_stride, lanes + 2 * WIDTH * k, 2 * WIDTH, n - k, lines);
            else TYPED(transpose_square)(lanes + 2 * WIDTH * k, 2 * WIDTH, p + k, m.row_stride, lines, n - k);
    }
}

TC_OP Signal TYPED(line_of)(tc_matrix re, tc_matrix im, int64_t line) {
    return (Signal){(Real *)re.data + line * re.row_stride, (Real *)im.data + line * im.row_stride, re.column_stride};
}

int TYPED(fourier)(tc_context *tc, tc_fourier_form form, bool as_columns, bool may_thread, int64_t length,
                   int64_t lines, tc_matrix re, tc_matrix im, tc_matrix result_re, tc_matrix result_im, void *scratch,
                   int64_t scratch_size) {
    const bool in_pairs = form >= TC_FROM_REAL && length % 2 == 0;
    const int64_t key = (in_pairs ? length + 1 : 2 * length) << 1 | as_columns;
    const Plan *plan = (const Plan *)tc_acquire_table(&TYPED(fourier_plans), key, TYPED(make_plan));
    const bool is_copied = plan && (!plan->down.length || result_re.column_stride != 1);
    const int signals = (form < TC_FROM_REAL ? 0 : in_pairs ? 1 : 2) + 3 * is_copied;
    const int64_t needed = plan ? TYPED(spare_for)(plan, signals, may_thread ? tc->threads : 1) : 0;
    void *memory = needed <= scratch_size ? scratch : aligned_alloc(TC_CACHE_LINE, TC_BYTES(REAL_BYTES, needed));
    if (!plan || !memory) {
        if (plan) tc_release_table((tc_cached *)&plan->header);
        return TC_FAIL(tc, TC_NO_SITE, "out of memory for a transform of {} points", tc_int(length));
    }
    const int64_t given = form == TC_TO_REAL ? length / 2 + 1 : length;
    const int64_t made = form == TC_FROM_REAL ? length / 2 + 1 : length;
    const int64_t step = plan->down.length ? 1 : WIDTH;
    for (int64_t line = 0; line < lines; line += step) {
        const Signal from = TYPED(line_of)(re, im, line), to = TYPED(line_of)(result_re, result_im, line);
        const int64_t count = tc_min(step, lines - line);
        Real *spare = memory;
        if (plan->down.length ? to.pitch == 1 : as_columns && count == WIDTH) {
            TYPED(transform)(may_thread ? tc : NULL, plan, form, from, to, spare);
        } else if (plan->down.length) {
            const Signal y = TYPED(take_signal)(&spare, made, false);
            TYPED(transform)(NULL, plan, form, from, y, spare);
            /* `re` is written last, as `im` may be the same memory. */
            for (int64_t k = 0; k < made; k++) to.im[k * to.pitch] = y.im[k], to.re[k * to.pitch] = y.re[k];
        } else {
            const Signal x = TYPED(take_signal)(&spare, given, true), y = TYPED(take_signal)(&spare, made, true);
            if (count < WIDTH) memset(x.re, 0, given * x.pitch * REAL_BYTES);
            TYPED(copy_lanes)(x.re, re, line, count, given, as_columns, false);
            if (form != TC_FROM_REAL) TYPED(copy_lanes)(x.im, im, line, count, given, as_columns, false);
            TYPED(transform)(NULL, plan, form, x, y, spare);
            TYPED(copy_lanes)(y.re, result_re, line, count, made, as_columns, true);
            if (form != TC_TO_REAL) TYPED(copy_lanes)(y.im, result_im, line, count, made, as_columns, true);
        }
    }
    if (memory != scratch) free(memory);
    tc_release_table((tc_cached *)&plan->header);
    return may_thread ? tc_status(tc) : TC_OK;
}

#undef Real
#undef REAL_BYTES
#undef TYPED
#undef Vector
#undef Complex
#undef Signal
#undef Plan
#undef Passes
#undef Job
#undef WIDTH
#undef MULTIPLY_ADD
#undef EACH_VECTOR
