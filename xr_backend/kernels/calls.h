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

bool refuse(const char *reason);
Py_buffer *borrow(Call *call, PyObject *object, int flags);
Size entry(const Py_buffer *table, Size row, Size column);
bool read_rule(Rule *rule, PyObject *given, Size itemsize, Size result_size);

PyObject *call_fold(PyObject *module, PyObject *arguments);
