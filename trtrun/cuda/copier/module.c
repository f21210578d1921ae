// trtrun.cuda._copier: from Python's buffers to a Copy. copying.py is its one caller.
#include <Python.h>
#include <pthread.h>

#include "copier.h"

static const char* find_fault(const Py_buffer* target, const Py_buffer* source, const Py_buffer* rows) {
    if (target->ndim < 1 || target->ndim > MOST_AXES) return "the target has no axis, or too many";
    if (target->ndim != source->ndim || target->itemsize != source->itemsize) {
        return "the arrays differ in rank or type";
    }
    for (int axis = rows->obj ? 1 : 0; axis < target->ndim; ++axis) {
        if (target->shape[axis] != source->shape[axis]) return "the arrays differ in shape";
    }
    if (!rows->obj) return NULL;
    if (rows->itemsize != sizeof(ptrdiff_t) || rows->len / rows->itemsize != target->shape[0]) {
        return "rows must hold an intp for each of the target's";
    }
    for (Py_ssize_t index = 0; index < target->shape[0]; ++index) {
        const ptrdiff_t row = ((const ptrdiff_t*)rows->buf)[index];
        if (row < 0 || row >= source->shape[0]) return "a row is outside the source";
    }
    return NULL;
}

static Copy describe(const Py_buffer* target, const Py_buffer* source, const ptrdiff_t* rows) {
    Copy copy = {.target = target->buf, .source = source->buf, .nbytes = target->len, .rows = rows};
    copy.run = target->itemsize;
    for (copy.axes = target->ndim; copy.axes > 1; --copy.axes) {
        const Py_ssize_t length = target->shape[copy.axes - 1];
        if (length != 1 && source->strides[copy.axes - 1] != (Py_ssize_t)copy.run) break;
        copy.run *= length;
    }
    for (int axis = 0; axis < copy.axes; ++axis) {
        copy.lengths[axis] = target->shape[axis];
        copy.strides[axis] = source->strides[axis];
    }
    if (copy.axes == 1 && !rows && copy.strides[0] == (ptrdiff_t)copy.run) {
        copy.run = copy.nbytes;
        copy.lengths[0] = 1;
    }
    return copy;
}

static PyObject* copy(PyObject* module, PyObject* arguments) {
    (void)module;
    PyObject *target_array, *source_array, *rows_array, *result = NULL;
    int helpers;
    unsigned long long queue = 0, device = 0, stream = 0;
    if (!PyArg_ParseTuple(arguments, "OOOi|KKK", &target_array, &source_array, &rows_array, &helpers,
                          &queue, &device, &stream)) {
        return NULL;
    }
    Py_buffer target = {0}, source = {0}, rows = {0};
    if (!PyObject_GetBuffer(target_array, &target, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE) &&
        !PyObject_GetBuffer(source_array, &source, PyBUF_STRIDES) &&
        (rows_array == Py_None || !PyObject_GetBuffer(rows_array, &rows, PyBUF_C_CONTIGUOUS))) {
        const char* fault = find_fault(&target, &source, &rows);
        if (fault) {
            PyErr_SetString(PyExc_ValueError, fault);
        } else {
            const Copy job = describe(&target, &source, rows.buf);
            const Upload upload = {(void*)(uintptr_t)queue, device, (void*)(uintptr_t)stream};
            PyThreadState* thread = PyEval_SaveThread();
            const int status = copy_with_crew(&job, &upload, helpers);
            PyEval_RestoreThread(thread);
            result = PyLong_FromLong(status);
        }
    }
    PyBuffer_Release(&target);
    PyBuffer_Release(&source);
    PyBuffer_Release(&rows);
    return result;
}

static PyMethodDef methods[] = {
    {"copy", copy, METH_VARARGS,
     "copy(target, source, rows, helpers[, cuMemcpyHtoDAsync, address, stream]) -> driver status"},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_copier", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__copier(void) {
    if (pthread_atfork(NULL, NULL, forget_crew)) return PyErr_NoMemory();
    return PyModule_Create(&definition);
}
