/* The kernels as a Python module: it borrows the arguments' memory, and lets go of the GIL.
 * native.py says what each function takes. */

#include "calls.h"

enum { KEPT_BYTES = 32 << 20 }; /* a larger buffer is allocated for each tile */

static const char WORKSPACE[] = "xr_backend.kernels.workspace";

bool refuse(const char *reason) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, reason);
    return false;
}

void *allocate(Size count, size_t size) {
    void *memory = PyMem_Calloc((size_t)count, size);
    return memory ? memory : PyErr_NoMemory();
}

Py_buffer *borrow(Call *call, PyObject *object, int flags) {
    Py_buffer *view = call->borrowed + call->borrowed_count;
    if (!object || PyObject_GetBuffer(object, view, flags)) return NULL;
    call->borrowed_count++;
    return view;
}

Bytes content(PyObject *bytes) {
    return (Bytes){(const uint8_t *)PyBytes_AsString(bytes), PyBytes_Size(bytes)};
}

static Size as_size(PyObject *number) {
    return number ? PyLong_AsSsize_t(number) : -1;
}

static Size item_of(PyObject *sequence, Size n) {
    PyObject *item = PySequence_GetItem(sequence, n);
    Size value = as_size(item);
    Py_XDECREF(item);
    return value;
}

static bool read_positions(Call *call, PyObject *object, Positions *positions) {
    if (object && PyObject_TypeCheck(object, &PyRange_Type)) {
        Size count = PySequence_Size(object), first = item_of(object, 0);
        *positions = (Positions){count, first, count > 1 ? item_of(object, 1) - first : 1, NULL};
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
    if (!run->axis_count || call->axis_count > LEAST(PyTuple_Size(shape), MOST_AXES) ||
        run->chunks < 1)
        return refuse("A run has no chunks, or too many axes.");
    run->inside = call->inside + first;
    run->sizes = call->sizes + first;
    run->strides = call->strides + first;
    call->tile.chunk_count *= run->chunks;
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

/* With no `result_size`, there is no block, and the rule must unpack. */
bool read_rule(Rule *rule, PyObject *given, Size itemsize, Size result_size) {
    PyObject *scale, *offset, *missing;
    const char *types;
    if (!PyArg_ParseTuple(given, "nsOOO!", &rule->swapped, &types, &scale, &offset, &PyTuple_Type,
                          &missing))
        return false;
    if (itemsize < 1 || itemsize > LARGEST_ITEM || rule->swapped < 0 ||
        (rule->swapped && itemsize % rule->swapped))
        return refuse("There is no kernel for items of this size.");
    if (!*types) return result_size == itemsize || refuse("The block has another type.");
    if (strlen(types) != 3 || size_of(types[0]) != itemsize || strspn(types + 1, "fd") != 2 ||
        (result_size && size_of(types[2]) != result_size) || PyTuple_Size(missing) > MOST_MISSING)
        return refuse("There is no kernel for this transform.");
    rule->packed = types[0];
    rule->work = types[1];
    rule->result = types[2];
    rule->computes = scale != Py_None || offset != Py_None;
    rule->scale = scale == Py_None ? 1 : PyFloat_AsDouble(scale);
    rule->offset = offset == Py_None ? -0.0 : PyFloat_AsDouble(offset);
    for (; rule->missing_count < PyTuple_Size(missing); rule->missing_count++)
        rule->missing[rule->missing_count] =
            PyFloat_AsDouble(PyTuple_GetItem(missing, rule->missing_count));
    return !PyErr_Occurred();
}

bool read_codecs(Format *format, PyObject *given) {
    int codec, checksum;
    if (!PyArg_ParseTuple(given, "iin", &codec, &checksum, &format->shuffled)) return false;
    format->codec = (Codec)codec;
    format->checksum = (Checksum)checksum;
    bool known = codec >= RAW && codec <= BLOSC && checksum >= UNCHECKED && checksum <= FLETCHER32;
    return (known && format->shuffled >= 0 && format->shuffled <= MOST_PLANES) ||
           refuse("There is no kernel for these codecs.");
}

/* Reads the tuple that each function takes first. It may then borrow `more` buffers. */
static bool begin(Call *call, PyObject *tile, Size more) {
    Format *format = &call->tile.format;
    PyObject *capsule, *codecs, *fill, *shape, *strides, *rule, *runs, *block;
    call->tile.chunk_count = 1;
    if (!PyArg_ParseTuple(tile, "O(O!SO!O!)O!O!O", &capsule, &PyTuple_Type, &codecs, &fill,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides, &PyTuple_Type, &rule,
                          &PyList_Type, &runs, &block) ||
        !read_codecs(format, codecs))
        return false;
    format->fill = content(fill).at;
    format->itemsize = content(fill).size;
    /* The block, and for each axis the positions in the chunks and at most one list of targets */
    Size most = more + 2 * LEAST(PyTuple_Size(shape), MOST_AXES) + 1;
    return (call->workspace = PyCapsule_GetPointer(capsule, WORKSPACE)) != NULL &&
           (call->borrowed = allocate(most, sizeof(Py_buffer))) != NULL &&
           read_runs(call, runs, shape, strides, block) &&
           read_rule(&call->tile.rule, rule, format->itemsize, call->tile.result_size);
}

void give_back(Call *call) {
    while (call->borrowed_count) PyBuffer_Release(call->borrowed + --call->borrowed_count);
    PyMem_Free(call->borrowed);
}

/* Gives `outcome` and the tally, unless an error is set. */
static PyObject *end(Call *call, PyObject *outcome) {
    if (call->workspace) trim(call->workspace, KEPT_BYTES);
    give_back(call);
    PyMem_Free(call->entries);
    Tally tally = call->tally;
    if (PyErr_Occurred()) return NULL;
    return Py_BuildValue("Onnn", outcome, tally.chunks, tally.requests, tally.bytes);
}

static const Py_buffer *borrow_all(Call *call, PyObject *buffers) {
    const Py_buffer *first = call->borrowed + call->borrowed_count;
    for (Size n = 0; n < PyList_Size(buffers); n++)
        if (!borrow(call, PyList_GetItem(buffers, n), PyBUF_SIMPLE)) return NULL;
    return first;
}

/* Of any length, if the call has no tile. */
static const Py_buffer *borrow_table(Call *call, PyObject *table, Size rows) {
    const Py_buffer *view = borrow(call, table, PyBUF_STRIDES);
    if (view && view->ndim == 2 && view->itemsize == sizeof(Size) && view->shape[0] == rows &&
        (!call->tile.chunk_count || view->shape[1] == call->tile.chunk_count))
        return view;
    refuse("A table must be of int64, with a column for each chunk.");
    return NULL;
}

bool borrow_chunks(Call *call, PyObject *buffers, PyObject *places, Fetched *chunks) {
    chunks->buffer_count = PyList_Size(buffers);
    return (chunks->buffers = borrow_all(call, buffers)) != NULL &&
           (chunks->places = borrow_table(call, places, 3)) != NULL;
}

Size entry(const Py_buffer *table, Size row, Size column) {
    Size value;
    memcpy(&value, (char *)table->buf + row * table->strides[0] + column * table->strides[1], 8);
    return value;
}

/* Never at NULL, which stands for an absent chunk. */
static Bytes bytes_of(const Py_buffer *view) {
    return (Bytes){view->len ? view->buf : (const void *)"", view->len};
}

/* False if its place leads out of the buffers. */
bool find_chunk(const Fetched *chunks, Size number, Bytes *stored) {
    const Py_buffer *places = chunks->places;
    Size n = entry(places, 0, number), start = entry(places, 1, number);
    Size stop = entry(places, 2, number);
    *stored = (Bytes){0};
    if (n < 0) return true;
    if (n >= chunks->buffer_count || start < 0 || start > stop || stop > chunks->buffers[n].len)
        return false;
    *stored = (Bytes){bytes_of(chunks->buffers + n).at + start, stop - start};
    return true;
}

static bool place_each(Call *call, const Fetched *chunks) {
    Walk *walk = plan_walk(&call->tile, call->workspace);
    for (Size n = 0; walk && n < call->tile.chunk_count; n++) {
        Stored stored = {0};
        if (!find_chunk(chunks, n, &stored.bytes)) return false;
        call->tally.chunks += stored.bytes.at != NULL;
        if (!place_chunk(walk, n, stored)) return false;
    }
    return walk != NULL;
}

static PyObject *from_buffers(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {0};
    PyObject *tile, *buffers, *places;
    Fetched chunks;
    bool placed = false;
    if (PyArg_ParseTuple(arguments, "O!O!O", &PyTuple_Type, &tile, &PyList_Type, &buffers,
                         &places) &&
        begin(&call, tile, PyList_Size(buffers) + 1) &&
        borrow_chunks(&call, buffers, places, &chunks)) {
        Py_BEGIN_ALLOW_THREADS
        placed = place_each(&call, &chunks);
        Py_END_ALLOW_THREADS
    }
    return end(&call, placed ? Py_True : Py_False);
}

static PyObject *from_part(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {0};
    PyObject *tile, *header, *starts, *buffers;
    const Py_buffer *views;
    bool placed = false;
    if (PyArg_ParseTuple(arguments, "O!SOO!", &PyTuple_Type, &tile, &header, &starts, &PyList_Type,
                         &buffers) &&
        begin(&call, tile, PyList_Size(buffers)) && (views = borrow_all(&call, buffers)) != NULL &&
        (call.entries = allocate(PyList_Size(buffers), sizeof(Block))) != NULL) {
        Block *blocks = call.entries;
        Stored stored = {content(header), blocks, 0};
        for (Size n = 0; !PyErr_Occurred() && n < PyList_Size(buffers); n++)
            blocks[stored.block_count++] = (Block){item_of(starts, n), bytes_of(views + n)};
        if (call.tile.chunk_count != 1) refuse("A part is of one chunk.");
        if (!PyErr_Occurred()) {
            Py_BEGIN_ALLOW_THREADS
            Walk *walk = plan_walk(&call.tile, call.workspace);
            call.tally.chunks = placed = walk && place_chunk(walk, 0, stored);
            Py_END_ALLOW_THREADS
        }
    }
    return end(&call, placed ? Py_True : Py_False);
}

static PyObject *from_shard(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {0};
    PyObject *tile, *extents;
    Shard shard = {0};
    const Py_buffer *table;
    bool placed = false;
    if (PyArg_ParseTuple(arguments, "O!iOnn", &PyTuple_Type, &tile, &shard.file, &extents,
                         &shard.largest, &shard.gap) &&
        begin(&call, tile, 1) && (table = borrow_table(&call, extents, 2)) != NULL &&
        (call.entries = allocate(call.tile.chunk_count, sizeof(Extent))) != NULL) {
        Py_BEGIN_ALLOW_THREADS
        shard.workspace = call.workspace;
        shard.extents = call.entries;
        for (Size n = 0; n < call.tile.chunk_count; n++)
            shard.extents[shard.count++] = (Extent){n, entry(table, 0, n), entry(table, 1, n)};
        Walk *walk = plan_walk(&call.tile, call.workspace);
        placed = walk && place_shard(walk, shard, &call.tally);
        Py_END_ALLOW_THREADS
    }
    return end(&call, placed ? Py_True : Py_False);
}

/* Each path ends with a null byte. */
void name_files(Files *files, Bytes paths) {
    files->paths = (const char *)paths.at;
    for (Size n = 0; n < paths.size; n++) files->count += !paths.at[n];
}

static PyObject *from_files(PyObject *module, PyObject *arguments) {
    (void)module;
    Call call = {0};
    PyObject *tile, *paths, *placed;
    Files files = {0};
    const Py_buffer *flags;
    if (PyArg_ParseTuple(arguments, "O!SnO", &PyTuple_Type, &tile, &paths, &files.largest,
                         &placed) &&
        begin(&call, tile, 1) && (flags = borrow(&call, placed, PyBUF_WRITABLE)) != NULL) {
        Bytes names = content(paths);
        Py_BEGIN_ALLOW_THREADS
        files.workspace = call.workspace;
        files.placed = flags->buf;
        name_files(&files, names);
        Walk *walk = plan_walk(&call.tile, call.workspace);
        if (walk && files.count == call.tile.chunk_count && files.count == flags->len)
            place_files(walk, files, &call.tally);
        Py_END_ALLOW_THREADS
    }
    return end(&call, call.tally.chunks == call.tile.chunk_count ? Py_True : Py_False);
}

static void free_workspace(PyObject *capsule) {
    Workspace *workspace = PyCapsule_GetPointer(capsule, WORKSPACE);
    release(workspace);
    PyMem_Free(workspace);
}

static PyObject *new_workspace(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    Workspace *workspace = allocate(1, sizeof(Workspace));
    return workspace ? PyCapsule_New(workspace, WORKSPACE, free_workspace) : NULL;
}

static PyObject *link_libraries(PyObject *module, PyObject *addresses) {
    (void)module;
    if (PyBytes_Size(addresses) != (Py_ssize_t)sizeof libraries)
        return PyErr_Format(PyExc_ValueError, "Give a pointer for each member of Libraries.");
    memcpy(&libraries, PyBytes_AsString(addresses), sizeof libraries);
    return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"link", link_libraries, METH_O, "Take the addresses of the codec libraries' functions."},
    {"workspace", new_workspace, METH_NOARGS, "Memory for one thread's calls."},
    {"from_buffers", from_buffers, METH_VARARGS, NULL},
    {"from_part", from_part, METH_VARARGS, NULL},
    {"from_shard", from_shard, METH_VARARGS, NULL},
    {"from_files", from_files, METH_VARARGS, NULL},
    {"fold", call_fold, METH_VARARGS, NULL},
    {"stage", call_stage, METH_VARARGS, NULL},
    {"read_files", call_read_files, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "_native",
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
