/* The arguments of the calls that prepare chunks for a GPU. */

#include <stdlib.h>

#include "calls.h"

static PyObject *bytes_from(const Table *table) {
    return PyBytes_FromStringAndSize((char *)table->at, table->count * table->width * 8);
}

static bool stage_each(Staging *job, const Fetched *chunks, Size stride) {
    for (Size n = 0; n < chunks->places->shape[1]; n++) {
        Bytes stored;
        if (!find_chunk(chunks, n, &stored) || (stored.at && !stage_chunk(job, stored, n * stride)))
            return false;
    }
    return true;
}

static bool is_power_of_two(Size number) {
    return number > 0 && !(number & (number - 1));
}

PyObject *call_stage(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {0};
    Staging job = {.format.itemsize = 1, .streams.width = 5, .blocks.width = 4};
    PyObject *codecs, *buffers, *places, *room, *tables = NULL;
    Fetched chunks;
    const Py_buffer *view;
    Size stride;
    bool staged = false;
    if (PyArg_ParseTuple(arguments, "O!nn(nn)O!OO", &PyTuple_Type, &codecs, &job.format.items,
                         &stride, &job.input_alignment, &job.output_alignment, &PyList_Type,
                         &buffers, &places, &room) &&
        read_codecs(&job.format, codecs) &&
        ((job.format.items > 0 && is_power_of_two(job.input_alignment) &&
          is_power_of_two(job.output_alignment)) ||
         refuse("Chunks must not be empty, and alignments must be powers of two.")) &&
        (call.borrowed = allocate(PyList_Size(buffers) + 2, sizeof(Py_buffer))) != NULL &&
        borrow_chunks(&call, buffers, places, &chunks) &&
        (view = borrow(&call, room, PyBUF_WRITABLE)) != NULL) {
        job.room = view->buf;
        job.room_size = view->len;
        Py_BEGIN_ALLOW_THREADS
        staged = stage_each(&job, &chunks, stride);
        Py_END_ALLOW_THREADS
    }
    if (staged) tables = Py_BuildValue("NN", bytes_from(&job.streams), bytes_from(&job.blocks));
    free(job.streams.at);
    free(job.blocks.at);
    give_back(&call);
    return tables || PyErr_Occurred() ? tables : Py_NewRef(Py_None);
}

PyObject *call_read_files(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer room, places;
    PyObject *paths;
    Files files = {0};
    Tally tally = {0};
    if (!PyArg_ParseTuple(arguments, "Snw*w*", &paths, &files.largest, &room, &places)) return NULL;
    name_files(&files, content(paths));
    if (places.len == files.count * (Size)sizeof(Size[3]) || refuse("Give a row for each file.")) {
        Py_BEGIN_ALLOW_THREADS
        read_files(files, room.buf, room.len, places.buf, &tally);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&room);
    PyBuffer_Release(&places);
    return PyErr_Occurred() ? NULL : Py_BuildValue("nn", tally.requests, tally.bytes);
}
