/* The kernels as a Python module: it borrows the arguments' memory, and lets go of the GIL. */

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernels.h"

enum { KEPT_BYTES = 64 << 20 }; /* a larger buffer is allocated for each tile */

static const char WORKSPACE[] = "xr_backend.kernels.workspace";

/* One call's tile, and all that it points to. */
typedef struct {
    Tile tile;
    Positions inside[MOST_AXES];
    Size sizes[MOST_AXES], strides[MOST_AXES], axis_count, chunk_count;
    Stored *chunks;
    Block *blocks;
    Py_buffer *borrowed;
    Size borrowed_count;
} Call;

static bool refuse(const char *reason) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, reason);
    return false;
}

static void *allocate(Size count, size_t size) {
    void *memory = PyMem_Calloc((size_t)count + 1, size);
    return memory ? memory : PyErr_NoMemory();
}

static Py_buffer *borrow(Call *call, PyObject *object, int flags) {
    Py_buffer *view = call->borrowed + call->borrowed_count;
    if (!object || PyObject_GetBuffer(object, view, flags)) return NULL;
    call->borrowed_count++;
    return view;
}

static Size as_size(PyObject *number) {
    return number ? PyLong_AsSsize_t(number) : -1;
}

static Size range_item(PyObject *range, Size n) {
    PyObject *item = PySequence_GetItem(range, n);
    Size value = as_size(item);
    Py_XDECREF(item);
    return value;
}

static bool read_positions(Call *call, PyObject *object, Positions *positions) {
    if (object && PyObject_TypeCheck(object, &PyRange_Type)) {
        Size count = PySequence_Size(object), first = range_item(object, 0);
        *positions = (Positions){count, first, count > 1 ? range_item(object, 1) - first : 1, NULL};
        return !PyErr_Occurred();
    }
    Py_buffer *view = borrow(call, object, PyBUF_STRIDES);
    if (!view || view->ndim != 1 || view->itemsize != sizeof(Size) || !view->shape[0])
        return refuse("Positions must be a range or an array of intp, and not empty.");
    *positions = (Positions){view->shape[0], 0, view->strides[0], view->buf};
    return true;
}

static bool read_run(Call *call, PyObject *item, PyObject *shape, PyObject *strides, Run *run) {
    PyObject *axes, *inside, *target;
    if (!item || !PyArg_ParseTuple(item, "O!nO!O", &PyTuple_Type, &axes, &run->chunks,
                                   &PyTuple_Type, &inside, &target))
        return false;
    Size first = call->axis_count;
    call->axis_count += run->axis_count = PyTuple_Size(axes);
    if (!run->axis_count || call->axis_count > MOST_AXES || run->chunks < 1)
        return refuse("A run has no chunks, or too many axes.");
    run->inside = call->inside + first;
    run->sizes = call->sizes + first;
    run->strides = call->strides + first;
    call->chunk_count *= run->chunks;
    if (!read_positions(call, target, &run->target)) return false;
    for (Size n = 0; n < run->axis_count; n++) {
        Size axis = as_size(PyTuple_GetItem(axes, n));
        call->sizes[first + n] = as_size(PyTuple_GetItem(shape, axis));
        call->strides[first + n] = as_size(PyTuple_GetItem(strides, axis));
        if (PyErr_Occurred() ||
            !read_positions(call, PyTuple_GetItem(inside, n), call->inside + first + n))
            return false;
        if (run->inside[n].count != run->target.count || run->sizes[n] < 1 || run->strides[n] < 1)
            return refuse("A run's positions differ in length, or its chunks are empty.");
    }
    return true;
}

static bool read_runs(Call *call, PyObject *runs, PyObject *shape, PyObject *strides,
                      PyObject *block) {
    Tile *tile = &call->tile;
    Py_buffer *view = borrow(call, block, PyBUF_STRIDES | PyBUF_WRITABLE);
    tile->run_count = PyList_Size(runs);
    if (!view || view->ndim != tile->run_count || !view->ndim || view->ndim > MOST_AXES)
        return refuse("The block must have an axis for each run.");
    tile->block = view->buf;
    tile->result_size = view->itemsize;
    for (Size n = 0; n < tile->run_count; n++) {
        tile->runs[n].length = view->shape[n];
        tile->runs[n].stride = view->strides[n];
        if (!read_run(call, PyList_GetItem(runs, n), shape, strides, tile->runs + n)) return false;
    }
    Size last = 0;
    tile->format.items = 1;
    for (Size n = 0; n < call->axis_count; n++) {
        tile->format.items *= call->sizes[n];
        last += (call->sizes[n] - 1) * call->strides[n];
    }
    return last < tile->format.items || refuse("The strides lead out of a chunk.");
}

static Size size_of(int type) {
    return !type ? 0 : strchr("bB", type) ? 1 : strchr("hH", type) ? 2
         : strchr("iIf", type) ? 4 : strchr("qQd", type) ? 8 : 0;
}

static bool read_rule(Tile *tile, PyObject *given) {
    Rule *rule = &tile->rule;
    PyObject *scale, *offset, *missing;
    char *types;
    Size type_count, itemsize = tile->format.itemsize;
    if (!PyArg_ParseTuple(given, "ns#OOO!", &rule->swapped, &types, &type_count, &scale, &offset,
                          &PyTuple_Type, &missing))
        return false;
    if (itemsize < 1 || itemsize > LARGEST_ITEM || rule->swapped < 0 ||
        (rule->swapped && itemsize % rule->swapped))
        return refuse("There is no kernel for items of this size.");
    if (!type_count) return tile->result_size == itemsize || refuse("The block has another type.");
    if (type_count != 3 || size_of(types[0]) != itemsize || strspn(types + 1, "fd") != 2 ||
        size_of(types[2]) != tile->result_size || PyTuple_Size(missing) > MOST_MISSING)
        return refuse("There is no kernel for this transform.");
    rule->packed = types[0];
    rule->work = types[1];
    rule->result = types[2];
    if ((rule->scales = scale != Py_None)) rule->scale = PyFloat_AsDouble(scale);
    if ((rule->offsets = offset != Py_None)) rule->offset = PyFloat_AsDouble(offset);
    for (; rule->missing_count < PyTuple_Size(missing); rule->missing_count++)
        rule->missing[rule->missing_count] =
            PyFloat_AsDouble(PyTuple_GetItem(missing, rule->missing_count));
    return !PyErr_Occurred();
}

/* Column `n` of a table that has three rows: a buffer's number, and a start and a stop in it. */
static bool cut(const Py_buffer *table, Size n, const Py_buffer *buffers, Size count, Bytes *bytes) {
    int64_t place[3];
    for (int row = 0; row < 3; row++)
        memcpy(place + row, (char *)table->buf + row * table->strides[0] + n * table->strides[1], 8);
    if (place[0] < 0) return true;
    if (place[0] >= count || place[1] < 0 || place[1] > place[2] || place[2] > buffers[place[0]].len)
        return false;
    const uint8_t *start = buffers[place[0]].len ? buffers[place[0]].buf : (const void *)"";
    *bytes = (Bytes){start + place[1], (Size)(place[2] - place[1])};
    return true;
}

static bool read_part(Call *call, PyObject *starts, const Py_buffer *buffers, Size count) {
    if (call->chunk_count != 1 || PySequence_Size(starts) != count - 1)
        return refuse("A part is of one chunk, and has a start for each block.");
    if (!(call->blocks = allocate(count, sizeof(Block)))) return false;
    for (Size n = 1; n < count; n++)
        call->blocks[n - 1] = (Block){range_item(starts, n - 1), {buffers[n].buf, buffers[n].len}};
    const uint8_t *header = buffers->len ? buffers->buf : (const void *)"";
    *call->chunks = (Stored){{header, buffers->len}, call->blocks, count - 1};
    return !PyErr_Occurred();
}

static PyObject *place(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {.chunk_count = 1};
    Format *format = &call.tile.format;
    PyObject *capsule, *shape, *strides, *rule, *runs, *block, *buffers, *places, *result = NULL;
    int codec, checksum;
    if (!PyArg_ParseTuple(arguments, "O(ipny#O!O!)O!O!OO!O", &capsule, &codec, &checksum,
                          &format->shuffled, &format->fill, &format->itemsize, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides, &PyTuple_Type, &rule, &PyList_Type, &runs, &block,
                          &PyList_Type, &buffers, &places))
        return NULL;
    if (codec < RAW || codec > BLOSC || format->shuffled < 0 || format->shuffled > MOST_PLANES)
        return PyErr_Format(PyExc_ValueError, "There is no kernel for these codecs.");
    format->codec = (Codec)codec;
    format->checksum = checksum;
    Workspace *workspace = PyCapsule_GetPointer(capsule, WORKSPACE);
    Size count = PyList_Size(buffers);
    if (!workspace || !(call.borrowed = allocate(count + 2 * MOST_AXES + 3, sizeof(Py_buffer))))
        return NULL;

    const Py_buffer *views = call.borrowed, *table = NULL;
    bool ready = true;
    for (Size n = 0; ready && n < count; n++)
        ready = borrow(&call, PyList_GetItem(buffers, n), PyBUF_SIMPLE) != NULL;
    ready = ready && read_runs(&call, runs, shape, strides, block) && read_rule(&call.tile, rule) &&
            (call.tile.chunks = call.chunks = allocate(call.chunk_count, sizeof(Stored))) != NULL;
    if (ready && PyList_Check(places)) {
        ready = read_part(&call, places, views, count);
    } else if (ready) {
        table = borrow(&call, places, PyBUF_STRIDES);
        ready = (table && table->ndim == 2 && table->itemsize == 8 && table->shape[0] == 3 &&
                 table->shape[1] == call.chunk_count) ||
                refuse("The places must be three rows of int64, with a column for each chunk.");
    }
    if (ready) {
        Size present = 0;
        Py_BEGIN_ALLOW_THREADS
        for (Size n = 0; ready && n < call.chunk_count; n++) {
            ready = !table || cut(table, n, views, count, &call.chunks[n].bytes);
            present += call.chunks[n].bytes.at != NULL;
        }
        ready = ready && place_tile(&call.tile, workspace);
        trim(workspace, KEPT_BYTES);
        Py_END_ALLOW_THREADS
        result = ready ? PyLong_FromSsize_t(present) : Py_NewRef(Py_None);
    }
    while (call.borrowed_count) PyBuffer_Release(call.borrowed + --call.borrowed_count);
    PyMem_Free(call.borrowed);
    PyMem_Free(call.chunks);
    PyMem_Free(call.blocks);
    return result;
}

static void free_workspace(PyObject *capsule) {
    Workspace *workspace = PyCapsule_GetPointer(capsule, WORKSPACE);
    release(workspace);
    PyMem_Free(workspace);
}

static PyObject *new_workspace(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    Workspace *workspace = allocate(0, sizeof(Workspace));
    return workspace ? PyCapsule_New(workspace, WORKSPACE, free_workspace) : NULL;
}

static PyObject *link_libraries(PyObject *module, PyObject *addresses) {
    (void)module;
    if (PyBytes_Size(addresses) != (Py_ssize_t)sizeof libraries)
        return PyErr_Format(PyExc_ValueError, "Give a pointer for each member of Libraries.");
    memcpy(&libraries, PyBytes_AsString(addresses), sizeof libraries);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"link", link_libraries, METH_O, "Take the addresses of the codec libraries' functions."},
    {"workspace", new_workspace, METH_NOARGS, "Memory for one thread's calls of place."},
    {"place", place, METH_VARARGS, "Decode, transform and place a tile. See native.py."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
