/* The arguments of a fold. */

#include "calls.h"

static bool has_items(const Py_buffer *view, Size ndim) {
    return view && view->ndim == ndim && view->itemsize == 8;
}

/* The step along an axis, which is 0 if it is broadcast. False if it has another length. */
static bool step_of(const Py_buffer *view, Size axis, Size length, Size *step) {
    *step = view && view->shape[axis] > 1 ? view->strides[axis] : 0;
    return !view || view->shape[axis] == 1 || view->shape[axis] == length;
}

static bool read_folding(Folding *job, const Py_buffer *values, const Py_buffer *weights,
                         const Py_buffer *totals, const Py_buffer *picks) {
    Size last = job->dim_count = values->ndim - 2;
    if (last < 0 || last >= MOST_AXES || !values->len || !has_items(totals, last + 2) ||
        (weights && !has_items(weights, last + 1)) || (picks && !has_items(picks, 1)) ||
        job->fold.kind < SUM || job->fold.kind > MOMENTS ||
        totals->shape[0] != (job->fold.kind == MOMENTS ? 4 : 2))
        return refuse("The arrays do not suit this fold.");
    for (Size n = 0; n < last; n++) {
        Dim *dim = job->dims + n;
        *dim = (Dim){.length = values->shape[n], .values = values->strides[n]};
        if (!step_of(weights, n, dim->length, &dim->weights) ||
            !step_of(totals, n + 1, dim->length, &dim->totals))
            return refuse("The weights or the totals do not broadcast to the values.");
    }
    job->patches = (Dim){.length = values->shape[last], .values = values->strides[last]};
    job->cells = (Dim){.length = values->shape[last + 1], .values = values->strides[last + 1]};
    job->slots = (Dim){.length = totals->shape[last + 1], .totals = totals->strides[last + 1]};
    job->listed_length = picks ? picks->shape[0] : PTRDIFF_MAX;
    if (weights && weights->shape[last] != 1) {
        job->cells.weights = weights->strides[last];
        job->listed_length = LEAST(job->listed_length, weights->shape[last]);
    }
    job->values = values->buf;
    job->weights = weights ? weights->buf : values->buf; /* unused, but walked with steps of 0 */
    job->totals = totals->buf;
    job->picks = picks ? picks->buf : NULL;
    job->itemsize = values->itemsize;
    job->plane_step = totals->strides[0];
    job->weighted = weights != NULL;
    return true;
}

PyObject *call_fold(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer borrowed[5];
    Call call = {.borrowed = borrowed};
    Folding job = {0};
    PyObject *rule, *values, *weights, *totals, *table, *picks;
    const Py_buffer *given = NULL, *listed = NULL, *data, *sums, *terms;
    bool sound = true;
    if (PyArg_ParseTuple(arguments, "(iddpp)O!OOOOO", &job.fold.kind, &job.fold.low,
                         &job.fold.high, &job.fold.outside, &job.fold.masks, &PyTuple_Type, &rule,
                         &values, &weights, &totals, &table, &picks) &&
        (weights == Py_None || (given = borrow(&call, weights, PyBUF_STRIDES)) != NULL) &&
        (picks == Py_None || (listed = borrow(&call, picks, PyBUF_ND)) != NULL) &&
        (data = borrow(&call, values, PyBUF_STRIDES)) != NULL &&
        (sums = borrow(&call, totals, PyBUF_STRIDES | PyBUF_WRITABLE)) != NULL &&
        (terms = borrow(&call, table, PyBUF_STRIDES)) != NULL &&
        ((has_items(terms, 2) && terms->shape[0] == 4) || refuse("Terms take four rows.")) &&
        read_rule(&job.rule, rule, data->itemsize, 0) &&
        read_folding(&job, data, given, sums, listed)) {
        Py_BEGIN_ALLOW_THREADS
        for (Size n = 0; sound && n < terms->shape[1]; n++)
            sound = fold_term(&job, entry(terms, 0, n), entry(terms, 1, n), entry(terms, 2, n),
                              entry(terms, 3, n));
        Py_END_ALLOW_THREADS
    }
    if (!sound) refuse("A term leads out of an array.");
    while (call.borrowed_count) PyBuffer_Release(borrowed + --call.borrowed_count);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
