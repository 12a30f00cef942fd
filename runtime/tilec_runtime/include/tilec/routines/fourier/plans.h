/* A plan has the factors of a length, and its tables. */
#include <math.h>

#include "passes.h"

typedef struct {
    tc_cached header;
    /* Of the complex transform. It is half of an even number of real points, which are then taken in pairs. */
    int64_t points;
    /* The length that the passes are for. With a large prime factor it is that of Bluestein's convolution. */
    int64_t padded;
    Passes whole;
    /* One line is a matrix, whose columns are transformed, and then its rows. `down.length` is 0 if none fills the
     * lanes. */
    Passes down, across;
    Signal twists, halves, chirp, filter;
} Plan;

/* Entry k of a table becomes exp(-2 pi i steps / n). The angle is first brought within an eighth of a turn of an
 * axis. */
static void TYPED(put_root)(Signal table, int64_t k, int64_t steps, int64_t n) {
    const int64_t quarters = (4 * steps + n / 2) / n;
    const double angle = (double)(4 * steps - quarters * n) / (double)n * 1.57079632679489661923;
    const double c = cos(angle), s = sin(angle), turned[4][2] = {{c, 0 - s}, {0 - s, -c}, {-c, s}, {s, c}};
    table.re[k * table.pitch] = (Real)turned[quarters % 4][0];
    table.im[k * table.pitch] = (Real)turned[quarters % 4][1];
}

/* False if n has a prime factor that is too large for a pass. */
static bool TYPED(factorise)(Passes *passes, int64_t n) {
    passes->length = n, passes->count = 0;
    int twos = __builtin_ctzll(n);
    n >>= twos;
    for (int radix = 3; radix <= TC_LARGEST_RADIX; radix += 2)
        for (; n % radix == 0; n /= radix) passes->radices[passes->count++] = radix;
    /* The last pass has no twiddle factors to take up registers, so it gets the largest radix. */
    for (int taken; twos; twos -= taken) {
        taken = twos <= 4 ? twos : TC_REGISTERS < 32 ? 2 : 3;
        passes->radices[passes->count++] = 1 << taken;
    }
    return n == 1;
}

/* The rows of the squarest matrix of n points whose sides both fill the lanes, or 0. Whole vectors are preferred. */
static int64_t TYPED(rows_for)(int64_t n) {
    int64_t best = 0;
    double least = INFINITY;
    for (int64_t rows = tc_max(WIDTH, 2); rows * rows <= n; rows++) {
        const int64_t columns = n / rows;
        const double waste =
            (double)(-rows & (WIDTH - 1)) / (double)rows + (double)(-columns & (WIDTH - 1)) / (double)columns;
        const double cost = waste + 0.1 * (double)columns / (double)rows;
        if (rows * columns == n && cost < least) best = rows, least = cost;
    }
    return best;
}

/* The least multiple of `unit` from n on that has only factors up to 5. Passes of radix 3 round the most for what they
 * do, and a convolution runs each three times, so there is one at most. */
static int64_t TYPED(smooth_length)(int64_t n, int64_t unit) {
    int64_t best = INT64_MAX;
    for (int64_t fives = unit; fives < 2 * n; fives *= 5)
        for (int64_t threes = fives; threes <= 3 * fives; threes *= 3) {
            int64_t length = threes;
            while (length < n) length *= 2;
            best = tc_min(best, length);
        }
    return best;
}

/* With no memory this only counts: it returns where the next table starts. */
static int64_t TYPED(add_table)(Signal *table, Real *memory, int64_t used, int64_t n, bool interleaved) {
    n = (n + WIDTH - 1) / WIDTH * WIDTH;
    if (memory) *table = (Signal){memory + used, memory + used + (interleaved ? 1 : n), interleaved ? 2 : 1};
    return used + 2 * n;
}

static int64_t TYPED(add_pass_tables)(Passes *passes, Real *memory, int64_t used) {
    int64_t length = passes->length;
    for (int p = 0; p < passes->count; length /= passes->radices[p++]) {
        const int radix = passes->radices[p];
        used = TYPED(add_table)(&passes->tables[p], memory, used, length / radix * (radix - 1) + 1, true);
        for (int j = 0; memory && j < radix; j++) TYPED(put_root)(passes->tables[p], j, j, radix);
        for (int64_t i = 1; memory && i < length / radix; i++)
            for (int j = 1; j < radix; j++) TYPED(put_root)(passes->tables[p], i * (radix - 1) + j, i * j, length);
    }
    return used;
}

static int64_t TYPED(add_tables)(Plan *plan, Real *memory, bool in_pairs, bool side_by_side) {
    const int64_t n = plan->points, rows = plan->down.length, columns = plan->across.length;
    int64_t used = side_by_side ? TYPED(add_pass_tables)(&plan->whole, memory, 0) : 0;
    if (!side_by_side) {
        used = TYPED(add_pass_tables)(&plan->across, memory, TYPED(add_pass_tables)(&plan->down, memory, used));
        /* In the order of their use: a vector of real parts and one of imaginary parts, down each strip of columns. */
        const int64_t start = used;
        used = TYPED(add_table)(&plan->twists, memory, used, rows * ((columns + WIDTH - 1) / WIDTH * WIDTH), false);
        if (memory) {
            plan->twists = (Signal){memory + start, memory + start + WIDTH, 2 * WIDTH};
            int64_t k = 0;
            EACH_VECTOR(column, columns) for (int64_t row = 0; row < rows; row++, k++)
                for (int l = 0; l < WIDTH; l++)
                    TYPED(put_root)((Signal){plan->twists.re + l, plan->twists.im + l, 2 * WIDTH}, k,
                                    row * (column + l), plan->padded);
        }
    }
    if (in_pairs) {
        used = TYPED(add_table)(&plan->halves, memory, used, n / 2 + 1, false);
        /* Each is -i times a root. */
        for (int64_t k = 0; memory && k <= n / 2; k++) TYPED(put_root)(plan->halves, k, 2 * k + n, 4 * n);
    }
    if (plan->padded != n) {
        used = TYPED(add_table)(&plan->filter, memory, TYPED(add_table)(&plan->chirp, memory, used, n, false),
                                plan->padded, false);
        for (int64_t k = 0, square = 0; memory && k < n; square = (square + 2 * k++ + 1) % (2 * n))
            TYPED(put_root)(plan->chirp, k, square, 2 * n);
    }
    return used;
}

static bool TYPED(fill_filter)(Plan *plan);

/* A key is twice a length of complex points, or an even number of real ones plus 1; doubled again, plus 1 for
 * columns. */
static tc_cached *TYPED(make_plan)(int64_t key) {
    const bool in_pairs = key >> 1 & 1;
    Plan plan = {.header.key = key, .points = key >> 2};
    const bool by_itself = !(key & 1) && plan.points >= TC_FOURIER_SHORT;
    /* So that both sides of its matrix are whole vectors. */
    const int64_t unit = by_itself ? tc_max(16, WIDTH * WIDTH) : 16;
    plan.padded =
        TYPED(factorise)(&plan.whole, plan.points) ? plan.points : TYPED(smooth_length)(2 * plan.points - 1, unit);
    TYPED(factorise)(&plan.whole, plan.padded);
    const int64_t rows = by_itself ? TYPED(rows_for)(plan.padded) : 0;
    if (rows) TYPED(factorise)(&plan.down, rows), TYPED(factorise)(&plan.across, plan.padded / rows);
    const int64_t start = (sizeof plan + TC_CACHE_LINE - 1) & -TC_CACHE_LINE;
    const int64_t numbers = TYPED(add_tables)(&plan, NULL, in_pairs, !rows);
    plan.header.bytes = (start + numbers * REAL_BYTES + TC_CACHE_LINE - 1) & -TC_CACHE_LINE;
    Plan *made = aligned_alloc(TC_CACHE_LINE, plan.header.bytes);
    if (!made) return NULL;
    *made = plan;
    TYPED(add_tables)(made, (Real *)((char *)made + start), in_pairs, !rows);
    if (plan.padded == plan.points || TYPED(fill_filter)(made)) return &made->header;
    free(made);
    return NULL;
}
