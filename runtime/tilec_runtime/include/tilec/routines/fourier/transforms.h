/* The transform of one line, or of WIDTH lines side by side, by whichever algorithm its plan is for. */
#include "cache.h"
#include "plans.h"

#define Job TYPED(fourier_job)
#define TC_STRIPS_AT_ONCE 4
#define TC_CACHED_PART_BYTES (128 << 10)

/* A long line is a matrix. Its columns are transformed, twisted and transposed into `turned`, whose columns then
 * are. */
typedef struct {
    const Plan *plan;
    Signal from, turned, to;
    Real *spare;
    bool is_second;
} Job;

static int64_t TYPED(spare_per_worker)(const Plan *plan) {
    return 2 * (3 + TC_STRIPS_AT_ONCE) * (plan->across.length + 1) * WIDTH;
}

/* The numbers of scratch that a complex transform takes, with so many other signals of its length. */
static int64_t TYPED(spare_for)(const Plan *plan, int signals, int threads) {
    const int64_t convolved = plan->padded == plan->points ? 0 : plan->padded;
    const int64_t points = signals * (plan->points + 2 * WIDTH);
    if (!plan->down.length) return 2 * WIDTH * (points + convolved + 2 * plan->padded);
    const int64_t turned = (plan->down.length + WIDTH) * plan->across.length;
    const int64_t workers = tc_min(threads, plan->across.length / (TC_STRIPS_AT_ONCE * WIDTH) + 1);
    return 2 * (points + convolved + turned + WIDTH) + workers * TYPED(spare_per_worker)(plan);
}

TC_OP void TYPED(transform_and_turn)(const Job *job, int64_t strip, Signal from, Real *spare) {
    const Plan *plan = job->plan;
    const int64_t rows = plan->down.length, columns = plan->across.length;
    /* Constant pitches, and copies that no store can alias, leave the loop below no addresses to work out. */
    const Signal turned = {job->turned.re, job->turned.re + WIDTH, 2 * WIDTH};
    const Signal twists = {plan->twists.re, plan->twists.re + WIDTH, 2 * WIDTH};
    const Signal done = TYPED(take_signal)(&spare, rows, true);
    TYPED(side_by_side)(&plan->down, from, done, spare);
    int64_t at = tc_min(strip * WIDTH, columns - WIDTH);
    EACH_VECTOR(k, rows) {
        Vector re[WIDTH], im[WIDTH];
        TC_UNROLLED for (int r = 0; r < WIDTH; r++) {
            const Complex z = TYPED(times)(TYPED(point)(done, k + r), TYPED(point)(twists, strip * rows + k + r));
            re[r] = z.re, im[r] = z.im;
        }
        TYPED(transpose)(re);
        TC_UNROLLED for (int c = 0; c < WIDTH; c++) TYPED(put_vector)(turned.re + (at + c) * turned.pitch, re[c]);
        TYPED(transpose)(im);
        TC_UNROLLED for (int c = 0; c < WIDTH; c++) TYPED(put_vector)(turned.im + (at + c) * turned.pitch, im[c]);
        at += columns;
    }
}

/* The strip of WIDTH columns that the job's first half reads, or that its second writes. */
TC_OP Signal TYPED(strip_of)(const Job *job, int64_t strip) {
    const int64_t width = (job->is_second ? &job->plan->down : &job->plan->across)->length;
    const Signal *matrix = job->is_second ? &job->to : &job->from;
    const int64_t k = tc_min(strip * WIDTH, width - WIDTH);
    return (Signal){matrix->re + k, matrix->im + k, width};
}

TC_OP void TYPED(transform_strip)(const Job *job, int64_t strip, Signal columns, Real *spare) {
    const Passes *across = &job->plan->across;
    if (!job->is_second) return TYPED(transform_and_turn)(job, strip, columns, spare);
    TYPED(side_by_side)(across, TYPED(advanced)(job->turned, strip * across->length * 2 * WIDTH), columns, spare);
}

/* Beyond the cache, a single line of each row would come slowly from memory, so a few strips are copied together. */
static void TYPED(transform_staged)(const Job *job, int64_t first, int count, Real *spare) {
    const int64_t height = (job->is_second ? &job->plan->across : &job->plan->down)->length;
    Signal own[TC_STRIPS_AT_ONCE], staged[TC_STRIPS_AT_ONCE];
    for (int s = 0; s < count; s++)
        own[s] = TYPED(strip_of)(job, first + s), staged[s] = TYPED(take_signal)(&spare, height + 1, true);
    for (int64_t k = 0; !job->is_second && k < height; k++)
        for (int s = 0; s < count; s++) TYPED(put_point)(staged[s], k, TYPED(point)(own[s], k));
    for (int s = 0; s < count; s++) TYPED(transform_strip)(job, first + s, staged[s], spare);
    for (int64_t k = 0; job->is_second && k < height; k++)
        for (int s = 0; s < count; s++) TYPED(put_point)(own[s], k, TYPED(point)(staged[s], k));
}

static void TYPED(transform_range)(const Job *job, int64_t first, int64_t end, Real *spare) {
    if (job->plan->padded * REAL_BYTES <= TC_CACHED_PART_BYTES)
        for (; first < end; first++) TYPED(transform_strip)(job, first, TYPED(strip_of)(job, first), spare);
    else
        for (; first < end; first += TC_STRIPS_AT_ONCE)
            TYPED(transform_staged)(job, first, (int)tc_min(TC_STRIPS_AT_ONCE, end - first), spare);
}

/* The last task also has the strips that are left over, since the last of those may overlap its neighbour. */
static int TYPED(fourier_worker)(tc_context *tc, tc_team *team, int worker, const void *captured) {
    const Job *job = captured;
    const int64_t strips = ((job->is_second ? job->plan->down : job->plan->across).length + WIDTH - 1) / WIDTH;
    for (int64_t task, end; tc_take(team, worker, &task, &end);)
        TYPED(transform_range)(job, task * TC_STRIPS_AT_ONCE, end == strips / TC_STRIPS_AT_ONCE ? strips : end * TC_STRIPS_AT_ONCE,
                               job->spare + worker * TYPED(spare_per_worker)(job->plan));
    return 0;
}

/* `tc` is NULL unless it may start threads. `to` may be `from`, but for lines side by side of a prime length. */
static void TYPED(transform_smooth)(tc_context *tc, const Plan *plan, Signal from, Signal to, Real *spare) {
    const int64_t rows = plan->down.length, columns = plan->across.length;
    if (!rows) return TYPED(side_by_side)(&plan->whole, from, to, spare);
    const Signal turned = TYPED(take_signal)(&spare, (rows + WIDTH - 1) / WIDTH * columns, true);
    Job job = {plan, from, turned, to, spare};
    for (int second = 0; second < 2; second++) {
        const int64_t strips = ((second ? rows : columns) + WIDTH - 1) / WIDTH, tasks = strips / TC_STRIPS_AT_ONCE;
        job.is_second = second;
        if (tc && tasks > 1) tc_parallel(tc, tasks, 12.0 * (double)plan->padded, TYPED(fourier_worker), &job);
        else TYPED(transform_range)(&job, 0, strips, spare);
    }
}

/* to = from * table, for n points. */
static void TYPED(modulate)(Signal from, Signal to, Signal table, int64_t n, bool side_by_side) {
    if (side_by_side)
        for (int64_t k = 0; k < n; k++)
            TYPED(put_point)(to, k, TYPED(times)(TYPED(point)(from, k), TYPED(entry)(table, k, true)));
    else
        EACH_VECTOR(k, n) TYPED(put_point)(to, k, TYPED(times)(TYPED(point)(from, k), TYPED(point)(table, k)));
}

static void TYPED(transform_complex)(tc_context *tc, const Plan *plan, Signal from, Signal to, Real *spare) {
    const int64_t n = plan->points, padded = plan->padded;
    const bool side_by_side = !plan->down.length;
    if (padded == n) return TYPED(transform_smooth)(tc, plan, from, to, spare);
    /* Bluestein's algorithm: between two chirps, the transform is a convolution. */
    const Signal x = TYPED(take_signal)(&spare, padded, side_by_side);
    TYPED(modulate)(from, x, plan->chirp, n, side_by_side);
    memset(x.re + n * x.pitch, 0, (padded - n) * x.pitch * REAL_BYTES);
    if (!side_by_side) memset(x.im + n, 0, (padded - n) * REAL_BYTES);
    TYPED(transform_smooth)(tc, plan, x, x, spare);
    TYPED(modulate)(x, x, plan->filter, padded, side_by_side);
    TYPED(transform_smooth)(tc, plan, TYPED(exchanged)(x), TYPED(exchanged)(x), spare);
    TYPED(modulate)(x, to, plan->chirp, n, side_by_side);
}

/* The transform of the conjugate chirp, wrapped round, and with the scale of the inverse. */
static bool TYPED(fill_filter)(Plan *plan) {
    const int64_t padded = plan->padded;
    const bool side_by_side = !plan->down.length;
    Real *memory = calloc(TYPED(spare_for)(plan, 0, 1), REAL_BYTES), *spare = memory;
    if (!memory) return false;
    const Signal x = TYPED(take_signal)(&spare, padded, side_by_side);
    for (int64_t k = 0; k < plan->points; k++) {
        x.re[k * x.pitch] = x.re[(padded - k) % padded * x.pitch] = plan->chirp.re[k];
        x.im[k * x.pitch] = x.im[(padded - k) % padded * x.pitch] = -plan->chirp.im[k];
    }
    TYPED(transform_smooth)(NULL, plan, x, x, spare);
    /* It is symmetric, so each term's mirror image halves its error's variance. */
    for (int64_t k = 0; k < padded; k++) {
        const int64_t at = k * x.pitch, mirror = (padded - k) % padded * x.pitch;
        plan->filter.re[k] = (Real)(((double)x.re[at] + x.re[mirror]) / (2.0 * (double)padded));
        plan->filter.im[k] = (Real)(((double)x.im[at] + x.im[mirror]) / (2.0 * (double)padded));
    }
    return free(memory), true;
}

TC_OP Complex TYPED(mirrored)(Complex z, bool side_by_side) {
    return side_by_side ? z : (Complex){TYPED(reversed)(z.re), TYPED(reversed)(z.im)};
}

/* Between the transform of real points that were taken in pairs, and their own. Both have n + 1 points, of which k and
 * n - k come from the same two. */
TC_OP void TYPED(untangle_points)(Signal roots, int64_t n, Signal from, Signal to, int64_t k, bool side_by_side,
                                  bool is_inverse) {
    const int64_t opposite = n - k - (side_by_side ? 0 : WIDTH - 1);
    const Complex z = TYPED(point)(from, k), far = TYPED(mirrored)(TYPED(point)(from, opposite), side_by_side);
    const Complex root = TYPED(entry)(roots, k, side_by_side), turn = {root.re, is_inverse ? -root.im : root.im};
    const Complex even = {z.re + far.re, z.im - far.im}, odd = TYPED(times)(turn, (Complex){z.re - far.re, z.im + far.im});
    const Complex sum = TYPED(plus)(even, odd), gap = TYPED(minus)(even, odd);
    const Vector scale = TYPED(splat)(is_inverse ? 1 : 0.5);
    /* Adding 0 keeps the last term's imaginary part from being -0. */
    const Complex conjugate = {gap.re * scale, MULTIPLY_ADD(gap.im, -scale, (Vector){0})};
    TYPED(put_point)(to, opposite, TYPED(mirrored)(conjugate, side_by_side));
    TYPED(put_point)(to, k, (Complex){sum.re * scale, sum.im * scale});
}

TC_OP void TYPED(untangle)(const Plan *plan, Signal from, Signal to, bool is_inverse) {
    const int64_t n = plan->points, count = n / 2 + 1;
    const Signal roots = {plan->halves.re, plan->halves.im, 1};
    if (plan->down.length) {
        from.pitch = to.pitch = 1; /* as they are already, which the C compiler cannot see */
        EACH_VECTOR(k, count) TYPED(untangle_points)(roots, n, from, to, k, false, is_inverse);
    } else {
        for (int64_t k = 0; k < count; k++) TYPED(untangle_points)(roots, n, from, to, k, true, is_inverse);
    }
}

static void TYPED(transform_pairs)(tc_context *tc, const Plan *plan, bool is_inverse, Signal from, Signal to,
                                   Real *spare) {
    const int64_t n = plan->points;
    const bool side_by_side = !plan->down.length;
    const int lanes = side_by_side ? WIDTH : 1;
    const Signal z = TYPED(take_signal)(&spare, n + 1, side_by_side), real = is_inverse ? to : from;
    const Signal pairs = side_by_side ? (Signal){real.re, real.re + real.pitch, 2 * real.pitch} : z;
    if (!is_inverse) {
        if (!side_by_side) EACH_VECTOR(k, n) {
            const Vector a = TYPED(vector_at)(from.re + 2 * k), b = TYPED(vector_at)(from.re + 2 * k + WIDTH);
            TYPED(put_point)(z, k, (Complex){TYPED(every_second)(a, b, 0), TYPED(every_second)(a, b, 1)});
        }
        TYPED(transform_complex)(tc, plan, pairs, z, spare);
        for (int l = 0; l < lanes; l++) z.re[n * z.pitch + l] = z.re[l], z.im[n * z.pitch + l] = z.im[l];
        return TYPED(untangle)(plan, z, to, false);
    }
    TYPED(untangle)(plan, from, z, true);
    for (int l = 0; l < lanes; l++) { /* The imaginary parts of the first and last terms do not count. */
        const Real first = from.re[l], last = from.re[n * from.pitch + l];
        z.re[l] = first + last, z.im[l] = first - last;
    }
    TYPED(transform_complex)(tc, plan, TYPED(exchanged)(z), TYPED(exchanged)(pairs), spare);
    if (!side_by_side) EACH_VECTOR(k, n) {
        const Complex y = TYPED(point)(z, k);
        TYPED(put_vector)(to.re + 2 * k, TYPED(alternate)(y.re, y.im, 0));
        TYPED(put_vector)(to.re + 2 * k + WIDTH, TYPED(alternate)(y.re, y.im, 1));
    }
}

/* An odd number of real points is transformed as complex ones. */
static void TYPED(transform_odd)(tc_context *tc, const Plan *plan, bool is_inverse, Signal from, Signal to,
                                 Real *spare) {
    const int64_t n = plan->points;
    const int lanes = plan->down.length ? 1 : WIDTH;
    const Signal x = TYPED(take_signal)(&spare, n, !plan->down.length);
    const Signal y = TYPED(take_signal)(&spare, n, !plan->down.length);
    for (int64_t k = 0; k < n; k++) {
        const int64_t given = (is_inverse && 2 * k > n ? n - k : k) * from.pitch;
        for (int l = 0; l < lanes; l++) { /* The inverse is the transform of the conjugate. */
            x.re[k * x.pitch + l] = from.re[given + l];
            x.im[k * x.pitch + l] = !is_inverse || !k ? 0 : 2 * k > n ? from.im[given + l] : -from.im[given + l];
        }
    }
    TYPED(transform_complex)(tc, plan, x, y, spare);
    for (int64_t k = 0; k < (is_inverse ? n : n / 2 + 1); k++)
        for (int l = 0; l < lanes; l++) {
            to.re[k * to.pitch + l] = y.re[k * y.pitch + l];
            if (!is_inverse) to.im[k * to.pitch + l] = k ? y.im[k * y.pitch + l] : 0;
        }
}

static void TYPED(transform)(tc_context *tc, const Plan *plan, tc_fourier_form form, Signal from, Signal to,
                             Real *spare) {
    if (form == TC_FORWARD) TYPED(transform_complex)(tc, plan, from, to, spare);
    else if (form == TC_INVERSE)
        TYPED(transform_complex)(tc, plan, TYPED(exchanged)(from), TYPED(exchanged)(to), spare);
    else if (plan->halves.re) TYPED(transform_pairs)(tc, plan, form == TC_TO_REAL, from, to, spare);
    else TYPED(transform_odd)(tc, plan, form == TC_TO_REAL, from, to, spare);
}
