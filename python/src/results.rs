//! Values to Python's objects: numbers, NumPy's arrays or the GPU's, tuples and named tuples.

use std::ffi::c_int;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};
use pyo3::{IntoPyObjectExt, ffi};
use raddle_value::{Array, ScalarType, Tree, Value};

use crate::dlpack::GpuArray;

type Object<'py> = Bound<'py, PyAny>;

/// Holds the memory of an array that Raddle gave to NumPy.
#[pyclass(frozen, module = "raddle._native")]
struct Memory(Array);

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(this: Bound<Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = this.get().0.bytes();
        let (start, length) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize);
        // SAFETY: the view holds this object, and nothing else has the memory, so it may be written.
        let status = unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length, 0, flags) };
        if status == 0 { Ok(()) } else { Err(PyErr::fetch(this.py())) }
    }
}

pub fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    TYPE.import(py, "numpy", "ndarray")
}

pub struct Writer<'a, 'py> {
    py: Python<'py>,
    /// The class of each record, in the order in which they end. The first call fills it.
    classes: &'a mut Vec<Py<PyAny>>,
    records: usize,
    /// An argument on the GPU.
    model: Option<&'a Object<'py>>,
}

impl<'a, 'py> Writer<'a, 'py> {
    pub fn new(py: Python<'py>, classes: &'a mut Vec<Py<PyAny>>, model: Option<&'a Object<'py>>) -> Self {
        Self { py, classes, records: 0, model }
    }

    /// The arguments must still be alive, for a result that shares their memory to be seen and copied.
    pub fn result(mut self, value: Value) -> PyResult<Object<'py>> {
        match value {
            Tree::Tuple(items) if items.is_empty() => Ok(self.py.None().into_bound(self.py)),
            value => self.part(value),
        }
    }

    fn part(&mut self, value: Value) -> PyResult<Object<'py>> {
        let py = self.py;
        match value {
            Tree::Leaf(array) => self.leaf(array),
            Tree::Table { row, .. } => self.part(*row),
            Tree::Tuple(items) => self.tuple(items).map(Bound::into_any),
            Tree::Record(fields) => {
                let (names, items): (Vec<_>, _) = fields.into_iter().unzip();
                let items = self.tuple(items)?;
                if self.records == self.classes.len() {
                    self.classes.push(outputs(py, "record_class")?.call1((PyTuple::new(py, names)?,))?.unbind());
                }
                self.records += 1;
                self.classes[self.records - 1].bind(py).call1(items)
            }
        }
    }

    fn tuple(&mut self, items: Vec<Value>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(self.py, items.into_iter().map(|item| self.part(item)).collect::<PyResult<Vec<_>>>()?)
    }

    fn leaf(&self, array: Array) -> PyResult<Object<'py>> {
        let (py, element) = (self.py, array.element());
        if array.shape().is_empty() {
            let scalar = array.get(0);
            return match element {
                ScalarType::Str => array.text(0).into_bound_py_any(py),
                ScalarType::Bool => (scalar.word() != 0).into_bound_py_any(py),
                ScalarType::F32 | ScalarType::F64 => scalar.float().into_bound_py_any(py),
                ScalarType::U64 => scalar.word().into_bound_py_any(py),
                _ => (scalar.cast(ScalarType::I64).word() as i64).into_bound_py_any(py),
            };
        }
        if array.gpu_address().is_some() {
            static ON_GPU: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            return ON_GPU.import(py, "raddle._outputs", "on_gpu")?.call1((GpuArray(array), self.model));
        }
        let (shape, dictionary) = (PyTuple::new(py, array.shape())?, array.dictionary().cloned());
        let own = if array.is_shared() { array.copied() } else { array };
        let elements = ndarray(py)?.call1((shape, &dtypes(py)?[element as usize], Memory(own)))?;
        match dictionary {
            Some(strings) => outputs(py, "strings")?.call1((elements, strings.iter().collect::<Vec<_>>())),
            None => Ok(elements),
        }
    }
}

fn outputs<'py>(py: Python<'py>, function: &str) -> PyResult<Object<'py>> {
    py.import("raddle._outputs")?.getattr(function)
}

/// In the order of [`ScalarType::ALL`].
fn dtypes(py: Python<'_>) -> PyResult<&Vec<Py<PyAny>>> {
    static DTYPES: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    DTYPES.get_or_try_init(py, || {
        let by_name = py.import("raddle._inputs")?.getattr("DTYPES")?;
        ScalarType::ALL.iter().map(|element| Ok(by_name.get_item(element.name())?.unbind())).collect()
    })
}
