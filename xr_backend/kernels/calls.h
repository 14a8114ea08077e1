/* What the files that know Python share. */

/* Built with a later Python's headers, "y#" and Py_RETURN_NONE would fail on 3.11. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include "kernels.h"

/* One call's tile, and all that it points to. */
typedef struct {
    Tile tile;
    Workspace *workspace;
    Positions inside[MOST_AXES];
    Size sizes[MOST_AXES], strides[MOST_AXES], axis_count;
    Py_buffer *borrowed;
    Size borrowed_count;
    void *entries; /* something for each chunk or block */
    Tally tally;
} Call;

/* The buffers of `Pieces` in read/stages.py, and its places. */
typedef struct {
    const Py_buffer *buffers, *places;
    Size buffer_count;
} Fetched;

bool refuse(const char *reason);
void *allocate(Size count, size_t size);
Bytes content(PyObject *bytes);
Py_buffer *borrow(Call *call, PyObject *object, int flags);
bool borrow_chunks(Call *call, PyObject *buffers, PyObject *places, Fetched *chunks);
void give_back(Call *call);
Size entry(const Py_buffer *table, Size row, Size column);
bool find_chunk(const Fetched *chunks, Size number, Bytes *stored);
void name_files(Files *files, Bytes paths);
bool read_codecs(Format *format, PyObject *given);
bool read_rule(Rule *rule, PyObject *given, Size itemsize, Size result_size);

PyObject *call_fold(PyObject *module, PyObject *arguments);
PyObject *call_stage(PyObject *module, PyObject *arguments);
PyObject *call_read_files(PyObject *module, PyObject *arguments);
