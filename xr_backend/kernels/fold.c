/* Folding an array's values into running totals, a strip at a time, in float64.
 * reduce/fold.py says what the totals are, and reduce/plain.py is the oracle. */

#include <math.h>
#include <stdlib.h>

#include "kernels.h"

enum { DEEPEST = 64 }; /* the rows that are added one after another, which bounds the error */
enum { AHEAD = 2 };    /* the rows that are sent for before they are due */
enum { SHORT = 16 };   /* too few items along an axis to fill vectors */

/* A processor confuses loads and stores that are a multiple of 4 kB apart, hence the gaps. */
typedef struct {
    _Alignas(LINE) double planes[MOST_TOTALS][STRIP + 3 * LINE / sizeof(double)];
} Totals;

/* Where a walk is. Along the listed axis, `pick` counts in the list, and `value` stays. */
typedef struct {
    const uint8_t *value, *weight;
    uint8_t *total;
    Size pick;
} Place;

/* One term. Its axes are in the order of the values' memory, but for the one that strips follow. */
typedef struct {
    const Folding *job;
    Dim kept[MOST_AXES], reduced[MOST_AXES], along;
    Size kept_count, reduced_count;
    Size width, rows; /* of the strips, and how many `recent` holds */
    bool spilled;     /* whether `earlier` holds any */
    Totals recent, earlier;
} Term;

static Size plane_count(const Fold *fold) {
    return fold->kind == MOMENTS ? 4 : 2;
}

static void clear(const Fold *fold, Totals *totals, Size count) {
    double extreme = fold->kind == LEAST_OF ? INFINITY : fold->kind == MOST_OF ? -INFINITY : 0;
    for (Size plane = 0; plane < plane_count(fold); plane++)
        for (Size n = 0; n < count; n++) totals->planes[plane][n] = plane == 1 ? extreme : 0;
}

/* A NaN wins, and stays. */
INLINE double lesser(double best, double value) {
    return (value < best) | (value != value) ? value : best;
}

INLINE double greater(double best, double value) {
    return (value > best) | (value != value) ? value : best;
}

#define EACH_VALUE(step)                                                                          \
    for (Size n = 0; n < count; n++) {                                                            \
        double value = values[n], weight = weighted ? weights[n] : 1;                             \
        bool counts = (((value >= low) & (value <= high)) != outside) & (weight != skipped);      \
        tally[n] += fold->kind == SUM ? (counts ? 1.0 : 0.0) * weight : counts ? 1.0 : 0.0;       \
        step;                                                                                     \
    }

INLINE void add_loops(const Fold *restrict fold, Totals *restrict totals,
                      const double *restrict values, const double *restrict weights, Size count,
                      bool weighted, bool outside) {
    double *tally = totals->planes[0], *first = totals->planes[1];
    double *mean = totals->planes[2], *squares = totals->planes[3];
    double low = fold->low, high = fold->high, skipped = weighted && fold->masks ? 0 : NAN;
    if (fold->kind == SUM) {
        EACH_VALUE(first[n] += (counts ? value : 0.0) * weight)
    } else if (fold->kind == LEAST_OF) {
        EACH_VALUE(first[n] = lesser(first[n], counts ? value : INFINITY))
    } else if (fold->kind == MOST_OF) {
        EACH_VALUE(first[n] = greater(first[n], counts ? value : -INFINITY))
    } else { /* Welford's update, of the distances from the first value */
        EACH_VALUE(first[n] = counts & (tally[n] == 1) ? value : first[n];
                   double delta = counts ? value - first[n] - mean[n] : 0.0;
                   double move = delta / (counts ? tally[n] : 1.0);
                   mean[n] += move; squares[n] += delta * (delta - move))
    }
}

VECTORIZED void add_row(const Fold *fold, Totals *totals, const double *values,
                        const double *weights, Size count) {
    if (weights && fold->outside)
        add_loops(fold, totals, values, weights, count, true, true);
    else if (weights)
        add_loops(fold, totals, values, weights, count, true, false);
    else if (fold->outside)
        add_loops(fold, totals, values, NULL, count, false, true);
    else
        add_loops(fold, totals, values, NULL, count, false, false);
}

/* Adds those from `skipped` on in `from` to the first in `to`, which they must not overlap. */
VECTORIZED void merge(const Fold *fold, Totals *to, const Totals *from, Size skipped, Size count) {
    double *restrict tally = to->planes[0], *restrict first = to->planes[1];
    double *restrict mean = to->planes[2], *restrict squares = to->planes[3];
    const double *more = from->planes[0] + skipped, *other = from->planes[1] + skipped;
    if (fold->kind == SUM) {
        for (Size n = 0; n < count; n++) first[n] += other[n];
    } else if (fold->kind == LEAST_OF) {
        for (Size n = 0; n < count; n++) first[n] = lesser(first[n], other[n]);
    } else if (fold->kind == MOST_OF) {
        for (Size n = 0; n < count; n++) first[n] = greater(first[n], other[n]);
    } else {
        const double *its_mean = from->planes[2] + skipped, *its = from->planes[3] + skipped;
        for (Size n = 0; n < count; n++) {
            first[n] = tally[n] == 0 ? other[n] : first[n];
            double delta = more[n] == 0 ? 0.0 : other[n] - first[n] + (its_mean[n] - mean[n]);
            double move = delta * (more[n] / (more[n] == 0 ? 1.0 : tally[n] + more[n]));
            mean[n] += move;
            squares[n] += its[n] + delta * (move * tally[n]);
        }
    }
    for (Size n = 0; n < count; n++) tally[n] += more[n];
}

static const uint8_t *start_of(const Folding *job, Place at) {
    return job->picks ? at.value + job->picks[at.pick] * job->cells.values : at.value;
}

static bool is_dense(const uint8_t *doubles, Size step) {
    return step == sizeof(double) && (uintptr_t)doubles % sizeof(double) == 0;
}

/* A strip of values, as a read would give them and then as float64: in `room`, or in place. */
static const double *load(const Term *term, Place at, Size count, double *room) {
    const Folding *job = term->job;
    const Rule *rule = &job->rule;
    Size size = job->itemsize;
    _Alignas(LINE) uint8_t raw[STRIP * sizeof(double)], single[STRIP * sizeof(float)];
    const uint8_t *from = raw;
    if (term->along.picks) {
        pick_items(raw, at.value, job->cells.values, job->picks + at.pick, count, size);
    } else {
        at.value = start_of(job, at);
        if (term->along.values == size && !rule->swapped)
            from = at.value;
        else
            copy_items(raw, size, at.value, term->along.values, count, size);
    }
    if (rule->swapped) swap_bytes(raw, count, size);
    bool unchanged = rule->packed == 'd' && rule->work == 'd' && rule->result == 'd' &&
                     !rule->computes && !rule->missing_count;
    if (unchanged && from != raw && is_dense(from, size)) return (const void *)from;
    unpack(rule->work == 'f' ? single : (uint8_t *)room, from, count, rule);
    if (rule->work == 'd' && rule->result == 'f')
        unpack(single, (uint8_t *)room, count, &(Rule){.packed = 'd', .work = 'f'});
    if (rule->work == 'f' || rule->result == 'f')
        unpack((uint8_t *)room, single, count, &(Rule){.packed = 'f', .work = 'd'});
    return room;
}

static const double *load_weights(const Term *term, Place at, Size count, double *room) {
    if (!term->job->weighted) return NULL;
    if (is_dense(at.weight, term->along.weights)) return (const void *)at.weight;
    copy_items((uint8_t *)room, sizeof *room, at.weight, term->along.weights, count, sizeof *room);
    return room;
}

static Place moved(Place at, const Dim *dim, Size steps) {
    return (Place){at.value + steps * dim->values, at.weight + steps * dim->weights,
                   at.total + steps * dim->totals, at.pick + steps * dim->picks};
}

static void add_strip(Term *term, Place at, Size count) {
    const Folding *job = term->job;
    _Alignas(LINE) double values[STRIP], weights[STRIP];
    if (term->rows++ == DEEPEST) {
        if (!term->spilled) clear(&job->fold, &term->earlier, term->width);
        merge(&job->fold, &term->earlier, &term->recent, 0, term->width);
        clear(&job->fold, &term->recent, term->width);
        term->spilled = true;
        term->rows = 1;
    }
    add_row(&job->fold, &term->recent, load(term, at, count, values),
            load_weights(term, at, count, weights), count);
}

/* Adds `length` values along the strips' axis, at each position along the reduced ones. */
static void add_rows(Term *term, Size depth, Place at, Size length) {
    if (depth == term->reduced_count) {
        for (Size done = 0; done < length; done += term->width)
            add_strip(term, moved(at, &term->along, done), LEAST(term->width, length - done));
        return;
    }
    const Dim *dim = term->reduced + depth;
    const Folding *job = term->job;
    bool scattered = depth + 1 == term->reduced_count && length <= STRIP &&
                     term->along.values == job->itemsize;
    for (Size n = 0; n < dim->length; n++) {
        if (scattered && n + AHEAD < dim->length) { /* the processor does not foresee such rows */
            const uint8_t *row = start_of(job, moved(at, dim, n + AHEAD));
            for (Size byte = 0; byte < length * job->itemsize; byte += LINE) PREFETCH(row + byte, 0);
        }
        add_rows(term, depth + 1, moved(at, dim, n), length);
    }
}

/* Folds all that belongs to `count` neighbouring totals, in lanes of this width. */
static void fold_into(Term *term, Place at, Size length, Size width, Size count) {
    const Fold *fold = &term->job->fold;
    Size planes = plane_count(fold), apart = term->job->plane_step, step = term->along.totals;
    term->width = width;
    term->rows = term->spilled = 0;
    clear(fold, &term->recent, width);
    add_rows(term, 0, at, length);
    if (term->spilled) merge(fold, &term->recent, &term->earlier, 0, width);
    for (; width > count; width -= width / 2)
        merge(fold, &term->recent, &term->recent, width - width / 2, width / 2);
    for (Size n = 0; n < planes; n++)
        copy_items((uint8_t *)term->earlier.planes[n], 8, at.total + n * apart, step, count, 8);
    merge(fold, &term->earlier, &term->recent, 0, count);
    for (Size n = 0; n < planes; n++)
        copy_items(at.total + n * apart, step, (uint8_t *)term->earlier.planes[n], 8, count, 8);
}

static void fold_kept(Term *term, Size depth, Place at) {
    Size length = term->along.length;
    if (depth < term->kept_count) {
        const Dim *dim = term->kept + depth;
        for (Size n = 0; n < dim->length; n++) fold_kept(term, depth + 1, moved(at, dim, n));
    } else if (term->along.totals) {
        for (Size done = 0; done < length; done += STRIP) {
            Size some = LEAST(STRIP, length - done);
            fold_into(term, moved(at, &term->along, done), some, some, some);
        }
    } else { /* each lane should get several values, since it takes a step to merge it */
        Size all = length;
        for (Size n = 0; n < term->reduced_count; n++) all *= term->reduced[n].length;
        fold_into(term, at, length, LEAST(LEAST(length, STRIP), (all / 64 + 2) * 8), 1);
    }
}

static Size span(const Term *term, const Dim *dim) {
    Size step = llabs(dim->picks ? 4 * term->job->cells.values : dim->values);
    return step ? step : PTRDIFF_MAX;
}

static bool follows(const Dim *outer, const Dim *inner) {
    Size n = inner->length;
    return outer->values == n * inner->values && outer->weights == n * inner->weights &&
           outer->totals == n * inner->totals && outer->picks == n * inner->picks;
}

/* Sorts and joins the job's axes, and this one, and chooses the one that strips follow. */
static void arrange(Term *term, Dim listed) {
    Dim dims[MOST_AXES + 1];
    Size count = 0, joined = 0;
    for (Size n = 0; n <= term->job->dim_count; n++) {
        Dim dim = n < term->job->dim_count ? term->job->dims[n] : listed;
        if (dim.length == 1) continue;
        Size at = count++;
        for (; at && span(term, dims + at - 1) < span(term, &dim); at--) dims[at] = dims[at - 1];
        dims[at] = dim;
    }
    for (Size n = 0; n < count; n++) {
        Dim dim = dims[n];
        if (joined && follows(dims + joined - 1, &dim)) dim.length *= dims[--joined].length;
        dims[joined++] = dim;
    }
    Size best = joined - 1;
    for (Size n = best; n >= 0; n--)
        if (dims[best].length < SHORT && dims[n].length > dims[best].length) best = n;
    term->along = joined ? dims[best] : (Dim){.length = 1};
    term->kept_count = term->reduced_count = 0;
    for (Size n = 0; n < joined; n++) {
        if (n == best) continue;
        if (dims[n].totals)
            term->kept[term->kept_count++] = dims[n];
        else
            term->reduced[term->reduced_count++] = dims[n];
    }
}

static bool is_sound(const Folding *job, Size patch, Size slot, Size start, Size stop) {
    if (patch < 0 || patch >= job->patches.length || slot < 0 || slot >= job->slots.length ||
        start < 0 || stop < start || stop > job->listed_length)
        return false;
    for (Size n = start; job->picks && n < stop; n++)
        if (job->picks[n] < 0 || job->picks[n] >= job->cells.length) return false;
    return job->picks || stop - start <= job->cells.length;
}

/* False, with nothing added, if the term leads out of an array. */
bool fold_term(const Folding *job, Size patch, Size slot, Size start, Size stop) {
    if (!is_sound(job, patch, slot, start, stop)) return false;
    if (start == stop) return true;
    Term term;
    term.job = job;
    arrange(&term, (Dim){stop - start, job->picks ? 0 : job->cells.values, job->cells.weights, 0,
                         job->picks != NULL});
    fold_kept(&term, 0,
              (Place){job->values + patch * job->patches.values,
                      job->weights + start * job->cells.weights,
                      job->totals + slot * job->slots.totals, start});
    return true;
}
