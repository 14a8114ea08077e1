/* The arithmetic of a fold, on strips of totals, written for the compiler to vectorize.
 * reduce/fold.py says what the totals are, and reduce/plain.py is the oracle. */

#include <float.h>
#include <math.h>

#include "kernels.h"

Size plane_count(const Fold *fold) {
    return fold->kind == MOMENTS ? 4 : 2;
}

void clear_totals(const Fold *fold, Totals *totals, Size count) {
    double extreme = fold->kind == LEAST_OF ? INFINITY : fold->kind == MOST_OF ? -INFINITY : 0;
    for (Size plane = 0; plane < plane_count(fold); plane++)
        memset(totals->planes[plane], 0, (size_t)count * sizeof(double));
    for (Size n = 0; extreme && n < count; n++) totals->planes[1][n] = extreme;
}

/* A NaN wins, and stays. */
#define LESSER(best, value) ((((value) < (best)) | ((value) != (value))) ? (value) : (best))
#define GREATER(best, value) ((((value) > (best)) | ((value) != (value))) ? (value) : (best))

/* Chan, Golub and LeVeque's update, by `more` values whose mean lies `delta` from the total's. */
INLINE void add_moments(Totals *totals, Size n, double more, double delta, double squares) {
    double tally = totals->planes[0][n], move = delta * (more / (more ? tally + more : 1.0));
    totals->planes[2][n] += move;
    totals->planes[3][n] += squares + delta * (move * tally);
}

#define EACH_ROW(Value, step)                                        \
    for (int row = 0; row < rows; row++) {                           \
        Value value = values[row][n];                                \
        bool counts = ((value >= low) & (value <= high)) != outside; \
        step;                                                        \
    }

/* Several rows are taken at once, so that their totals are loaded and stored only once. */
#define LOOPS(Value)                                                                          \
    INLINE void Value##_loops(const Fold *fold, Totals *restrict totals, const Rows *given,   \
                              Size count, Value low, Value high, int rows, bool outside) {    \
        const Value *values[MOST_ROWS];                                                       \
        const double *weights[MOST_ROWS];                                                     \
        double *tally = totals->planes[0], *first = totals->planes[1], each[MOST_ROWS];       \
        double skipped = fold->masks ? 0 : NAN;                                               \
        for (int row = 0; row < rows; row++) {                                                \
            values[row] = given->values[row], weights[row] = given->weights[row];             \
            each[row] = given->weighing == BY_ROW ? *weights[row] : 1;                        \
        }                                                                                     \
        if (given->weighing == BY_VALUE) {                                                    \
            WEIGH(Value, weights[row][n])                                                     \
        } else if (given->weighing == BY_ROW) {                                               \
            WEIGH(Value, each[row])                                                           \
        } else if (fold->kind == SUM) {                                                       \
            FOLD(Value, double sum = 0, sum += (double)(counts ? value : 0), first[n] += sum) \
        } else if (fold->kind == LEAST_OF) {                                                  \
            EXTREME(Value, INFINITY, <, LESSER)                                               \
        } else if (fold->kind == MOST_OF) {                                                   \
            EXTREME(Value, -INFINITY, >, GREATER)                                             \
        } else {                                                                              \
            FOLD(Value, Value one = 0, one = counts ? value : one, SPREAD(Value))             \
        }                                                                                     \
    }

#define FOLD(Value, start, step, end)                 \
    for (Size n = 0; n < count; n++) {                \
        Value more = 0;                               \
        start;                                        \
        EACH_ROW(Value, more += counts ? 1 : 0; step) \
        end;                                          \
        tally[n] += more;                             \
    }

/* A NaN counts only among the values outside. */
#define EXTREME(Value, none, beats, BETTER)                                           \
    FOLD(Value, Value best = none; Value lost = 0,                                    \
         Value taken = counts ? value : none; best = taken beats best ? taken : best; \
         lost = outside && value != value ? value : lost,                             \
         double found = best + lost; first[n] = BETTER(first[n], found))

#define WEIGH(Value, weight)                             \
    for (Size n = 0; n < count; n++) {                   \
        double more = 0, sum = 0;                        \
        EACH_ROW(double, counts &= weight != skipped;    \
                 more += (counts ? 1.0 : 0.0) * weight;  \
                 sum += (counts ? value : 0.0) * weight) \
        tally[n] += more;                                \
        first[n] += sum;                                 \
    }

#define SPREAD(Value)                                                                       \
    double from = first[n] = tally[n] ? first[n] : one, sum = 0, squares = 0;               \
    EACH_ROW(double, sum += counts ? value - from : 0.0)                                    \
    double mean = sum / (more ? more : 1);                                                  \
    EACH_ROW(double, double off = counts ? value - from - mean : 0.0; squares += off * off) \
    add_moments(totals, n, more, more ? mean - totals->planes[2][n] : 0.0, squares)

#define ADD(Value)                                                                           \
    LOOPS(Value)                                                                             \
    VECTORIZED void add_##Value(const Fold *fold, Totals *restrict totals, const Rows *rows, \
                                Size count, Value low, Value high) {                         \
        if (rows->count == MOST_ROWS && fold->outside)                                       \
            Value##_loops(fold, totals, rows, count, low, high, MOST_ROWS, true);            \
        else if (rows->count == MOST_ROWS)                                                   \
            Value##_loops(fold, totals, rows, count, low, high, MOST_ROWS, false);           \
        else if (fold->outside)                                                              \
            Value##_loops(fold, totals, rows, count, low, high, 1, true);                    \
        else                                                                                 \
            Value##_loops(fold, totals, rows, count, low, high, 1, false);                   \
    }

ADD(float)
ADD(double)

/* The nearest float that is no less, so that it parts the floats as the limit does. */
static float rounded_up(double limit) {
    float near = limit > FLT_MAX ? INFINITY : limit < -FLT_MAX ? -INFINITY : (float)limit;
    return near < limit ? nextafterf(near, INFINITY) : near;
}

/* Only a sum takes weights. */
void add_to_totals(const Fold *fold, Totals *totals, const Rows *rows, Size count) {
    Rows some = *rows;
    for (int n = 0; n < (rows->count == MOST_ROWS ? 1 : rows->count); n++) {
        some.values[0] = rows->values[n];
        some.weights[0] = rows->weights[n];
        if (rows->single)
            add_float(fold, totals, &some, count, rounded_up(fold->low), -rounded_up(-fold->high));
        else
            add_double(fold, totals, &some, count, fold->low, fold->high);
    }
}

VECTORIZED void merge_fast(const Fold *fold, Totals *to, const Totals *from, Size skipped,
                           Size count) {
    double *tally = to->planes[0], *first = to->planes[1];
    const double *more = from->planes[0] + skipped, *other = from->planes[1] + skipped;
    if (fold->kind == SUM) {
        for (Size n = 0; n < count; n++) first[n] += other[n];
    } else if (fold->kind == LEAST_OF) {
        for (Size n = 0; n < count; n++) first[n] = LESSER(first[n], other[n]);
    } else if (fold->kind == MOST_OF) {
        for (Size n = 0; n < count; n++) first[n] = GREATER(first[n], other[n]);
    } else {
        const double *mean = from->planes[2] + skipped, *squares = from->planes[3] + skipped;
        for (Size n = 0; n < count; n++) first[n] = tally[n] ? first[n] : other[n];
        for (Size n = 0; n < count; n++) {
            double delta = other[n] - first[n] + (mean[n] - to->planes[2][n]);
            add_moments(to, n, more[n], more[n] ? delta : 0.0, squares[n]);
        }
    }
    for (Size n = 0; n < count; n++) tally[n] += more[n];
}

/* Adds those from `skipped` on in `from` to the first in `to`, which they must not overlap. */
void merge_totals(const Fold *fold, Totals *to, const Totals *from, Size skipped, Size count) {
    merge_fast(fold, to, from, skipped, count);
}
