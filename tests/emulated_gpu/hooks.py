"""Redirect the functions of a Cython module to Python methods.

Cython modules call each other through ``__pyx_capi__``, a dict of capsules whose
names are C signatures. An importer copies the pointers once, so entries swapped
before ``import cupy`` take effect everywhere in CuPy. Each new entry is a small
generated C function; unlike a ctypes callback, it lets an exception pass through.
"""

import atexit
import ctypes
from types import ModuleType

from . import toolchain

# Type in a Cython signature -> (C type, Py_BuildValue code).
_ARGUMENT_TYPES = {
    "PyObject *": ("void*", "O"),
    "cudaMemcpyKind": ("int", "i"),
    "int": ("int", "i"),
    "intptr_t": ("long", "l"),
    "size_t": ("unsigned long", "k"),
    "unsigned int": ("unsigned", "I"),
}
_RESULT_TYPES = {
    "float": "float",
    "int": "int",
    "intptr_t": "long",
    "unsigned int": "unsigned",
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))

# C code holds borrowed pointers to the handlers and to the capsule names.
_keep_alive: list[object] = []


def redirect(module: ModuleType, api: object) -> None:
    """Replace each function of ``module`` that ``api`` has a method for."""
    table = module.__pyx_capi__
    names = [name for name in vars(type(api)) if name in table]
    signatures = {name: _capsule_name(table[name]) for name in names}

    source = '#include "trampoline.h"\n' + "".join(
        _trampoline(name, signature.decode()) for name, signature in signatures.items()
    )
    library = ctypes.CDLL(str(toolchain.build_library(source)))

    for name, signature in signatures.items():
        handler = getattr(api, name)
        _keep_alive.append((handler, signature))
        ctypes.c_void_p.in_dll(library, f"handler_{name}").value = id(handler)
        table[name] = _new_capsule(library[f"call_{name}"], signature, None)
        setattr(module, name, handler)

    # CuPy frees memory while the interpreter shuts down, after the handlers are gone.
    atexit.register(library.disconnect)


def _trampoline(name: str, signature: str) -> str:
    """Return C++ for a function of type ``signature`` that calls its handler."""
    result, _, rest = signature.partition("(")
    result = result.strip()
    c_result = "void*" if result.endswith("*") else _RESULT_TYPES[result]

    # Cython's dispatch flag and optional arguments come last and can be ignored.
    required = rest.removesuffix(")").partition("int __pyx_skip_dispatch")[0]
    types = [_ARGUMENT_TYPES[text] for text in required.split(", ") if text not in ("", "void")]
    parameters = ", ".join(f"{c_type} a{i}" for i, (c_type, _) in enumerate(types))
    codes = "".join(code for _, code in types)
    values = "".join(f", a{i}" for i in range(len(types)))
    return (
        f"void* handler_{name};\n"
        f'extern "C" {c_result} call_{name}({parameters}) {{\n'
        f'  return call_python<{c_result}>(handler_{name}, "({codes})"{values});\n'
        "}\n"
    )
