/* Walking an array's values a strip at a time, and folding them into its totals. */

#include <math.h>
#include <stdlib.h>

#include "kernels.h"

enum { DEEPEST = 256 }; /* the rows that are added one after another, which bounds the error */
enum { SHORT = 16 };    /* too few items along an axis to fill vectors */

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
    Size width, depth; /* of the strips, and how many `recent` holds */
    bool spilled;      /* whether `earlier` holds any */
    Totals recent, earlier;
    Rows waiting; /* strips of one length, in place or in these rooms */
    _Alignas(LINE) double values[MOST_ROWS][STRIP + LINE / sizeof(double)];
    _Alignas(LINE) double weights[MOST_ROWS][STRIP + LINE / sizeof(double)];
} Term;

static bool is_dense(const uint8_t *items, Size step, Size size) {
    return step == size && (uintptr_t)items % (size_t)size == 0;
}

/* A strip of values as a read would give them: in `room`, or in place. */
static const void *load(const Term *term, Place at, Size count, void *room) {
    const Folding *job = term->job;
    const Rule *rule = &job->rule;
    Size size = job->itemsize, step = term->along.values;
    bool plain = rule->packed == rule->work && rule->work == rule->result && !rule->computes &&
                 !rule->missing_count;
    _Alignas(LINE) uint8_t stored[STRIP * sizeof(double)], unpacked[STRIP * sizeof(double)];
    uint8_t *raw = plain ? room : stored;
    const uint8_t *from = raw;
    if (term->along.picks) {
        pick_items(raw, at.value, job->cells.values, job->picks + at.pick, count, size);
    } else {
        if (job->picks) at.value += job->picks[at.pick] * job->cells.values;
        /* The strips between this one and the next in memory are too many for the processor. */
        for (Size byte = 0; step == size && count == STRIP && byte < STRIP * size; byte += LINE)
            FORESEE((uintptr_t)at.value + (size_t)(STRIP * size + byte));
        if (is_dense(at.value, step, size) && !rule->swapped)
            from = at.value;
        else
            copy_items(raw, size, at.value, step, count, size);
    }
    if (rule->swapped) swap_bytes(raw, count, size);
    if (plain) return from == at.value ? at.value : room;
    unpack(rule->work == rule->result ? room : unpacked, from, count, rule);
    if (rule->work != rule->result)
        unpack(room, unpacked, count, &(Rule){.packed = rule->work, .work = rule->result});
    return room;
}

static const double *load_weights(const Term *term, Place at, Size count, double *room) {
    Size step = term->along.weights;
    if (is_dense(at.weight, step, sizeof *room)) return (const void *)at.weight;
    copy_items((uint8_t *)room, sizeof *room, at.weight, step, step ? count : 1, sizeof *room);
    return room;
}

/* Copies the values to `room`, with NaN for those of weight 0. */
static void mask(const Term *term, int row, Size count, void *room) {
    const Rows *rows = &term->waiting;
    const double *weights = rows->weights[row];
    const float *singles = rows->values[row];
    const double *doubles = rows->values[row];
    for (Size n = 0, step = term->along.weights != 0; n < count; n++) {
        if (rows->single)
            ((float *)room)[n] = weights[n * step] ? singles[n] : NAN;
        else
            ((double *)room)[n] = weights[n * step] ? doubles[n] : NAN;
    }
}

static Place moved(Place at, const Dim *dim, Size steps) {
    return (Place){at.value + steps * dim->values, at.weight + steps * dim->weights,
                   at.total + steps * dim->totals, at.pick + steps * dim->picks};
}

static void add_waiting(Term *term, Size count) {
    const Fold *fold = &term->job->fold;
    if (!term->waiting.count) return;
    if ((term->depth += term->waiting.count) > DEEPEST) {
        if (!term->spilled) clear_totals(fold, &term->earlier, term->width);
        merge_totals(fold, &term->earlier, &term->recent, 0, term->width);
        clear_totals(fold, &term->recent, term->width);
        term->spilled = true;
        term->depth = term->waiting.count;
    }
    add_to_totals(fold, &term->recent, &term->waiting, count);
    term->waiting.count = 0;
}

static void add_strip(Term *term, Place at, Size count) {
    const Folding *job = term->job;
    Rows *rows = &term->waiting;
    int row = rows->count++;
    rows->values[row] = load(term, at, count, term->values[row]);
    rows->weights[row] = job->weighted ? load_weights(term, at, count, term->weights[row]) : NULL;
    if (job->weighted && job->fold.masks && job->fold.kind != SUM) {
        mask(term, row, count, term->values[row]);
        rows->values[row] = term->values[row];
    }
    if (rows->count == MOST_ROWS) add_waiting(term, count);
}

/* Adds the values from `start` to `stop` along the strips' axis, for all the reduced positions. */
static void add_rows(Term *term, Size depth, Place at, Size start, Size stop) {
    if (depth == term->reduced_count) {
        for (Size done = start; done < stop; done += term->width)
            add_strip(term, moved(at, &term->along, done), LEAST(term->width, stop - done));
        return;
    }
    const Dim *dim = term->reduced + depth;
    for (Size n = 0; n < dim->length; n++)
        add_rows(term, depth + 1, moved(at, dim, n), start, stop);
}

/* Folds all that belongs to `count` neighbouring totals, in lanes of this width. */
static void fold_into(Term *term, Place at, Size length, Size width, Size count) {
    const Fold *fold = &term->job->fold;
    Size planes = plane_count(fold), apart = term->job->plane_step, step = term->along.totals;
    term->width = width;
    term->depth = term->spilled = 0;
    clear_totals(fold, &term->recent, width);
    Size whole = length - length % width;
    add_rows(term, 0, at, 0, whole);
    add_waiting(term, width);
    if (whole < length) add_rows(term, 0, at, whole, length);
    add_waiting(term, length - whole);
    if (term->spilled) merge_totals(fold, &term->recent, &term->earlier, 0, width);
    for (; width > count; width -= width / 2)
        merge_totals(fold, &term->recent, &term->recent, width - width / 2, width / 2);
    for (Size n = 0; n < planes; n++)
        copy_items((uint8_t *)term->earlier.planes[n], 8, at.total + n * apart, step, count, 8);
    merge_totals(fold, &term->earlier, &term->recent, 0, count);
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
        Size width = SHORT;
        while (width < STRIP && 4 * MOST_ROWS * width <= all) width *= 2;
        fold_into(term, at, length, LEAST(length, width), 1);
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
    term.waiting = (Rows){.single = job->rule.result == 'f'};
    if (job->weighted && job->fold.kind == SUM)
        term.waiting.weighing = term.along.weights ? BY_VALUE : BY_ROW;
    fold_kept(&term, 0,
              (Place){job->values + patch * job->patches.values,
                      job->weights + start * job->cells.weights,
                      job->totals + slot * job->slots.totals, start});
    return true;
}
