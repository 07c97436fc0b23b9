//! Python's objects to values of the declared types.
//!
//! What needs no change is taken here, and everything else passes through `raddle/_inputs.py` first.

use std::num::NonZeroUsize;
use std::{slice, thread};

use pyo3::buffer::{ElementType, PyUntypedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt, PyModule, PyString};
use raddle_value::{Array, ArrayType, Scalar, ScalarType, Storage, Tree, Type, Value};

use crate::errors::{ArgumentError, data_error, warn};
use crate::results::ndarray;
use crate::{arrow, dlpack};

type Object<'py> = Bound<'py, PyAny>;

pub struct Reader<'py> {
    threads: Option<NonZeroUsize>,
    /// The arrays on the GPU. The library of the first gets the results.
    pub on_gpu: Vec<Object<'py>>,
}

impl<'py> Reader<'py> {
    pub fn new(threads: Option<NonZeroUsize>) -> Self {
        Self { threads, on_gpu: Vec::new() }
    }

    pub fn value(&mut self, object: &Object<'py>, ty: &Type, name: &str) -> PyResult<Value> {
        self.part(object, ty, name, false)
    }

    /// The streams whose work may still be writing to the arguments.
    pub fn streams(&self) -> PyResult<Vec<usize>> {
        let Some(py) = self.on_gpu.first().map(Bound::py) else { return Ok(Vec::new()) };
        inputs(py)?.call_method1(intern!(py, "streams"), (&self.on_gpu,))?.extract()
    }

    /// `in_table` says that it holds columns, and so a list holds rows.
    fn part(&mut self, object: &Object<'py>, ty: &Type, name: &str, in_table: bool) -> PyResult<Value> {
        let (py, declared) = match ty {
            Tree::Leaf(leaf) if leaf.sizes.is_empty() => return scalar(object, leaf.element, name).map(Tree::Leaf),
            Tree::Leaf(leaf) => return self.array(object, ty, leaf, name),
            Tree::Table { rank, row } if !is_arrow(object)? => {
                return Ok(Tree::Table { rank: *rank, row: Box::new(self.part(object, row, name, true)?) });
            }
            _ if is_arrow(object)? => return self.arrow(object, ty, name),
            _ => (object.py(), ty.fields()),
        };
        let wanted: Vec<_> = declared.iter().map(|(field, _)| field).collect();
        let found = inputs(py)?.call_method1(intern!(py, "fields"), (object, wanted, in_table, name))?;
        let (names, get): (Vec<String>, Object) = found.extract()?;
        let parts = declared.into_iter().map(|(field, ty)| {
            let position =
                raddle_data::find_name(&names, &field).map_err(|why| data_error(format!("`{name}`: {why}")))?;
            let value = self.part(&get.call1((position,))?, ty, &format!("{name}.{field}"), in_table)?;
            Ok((field, value))
        });
        let parts = parts.collect::<PyResult<Vec<_>>>()?;
        Ok(match ty {
            Tree::Tuple(_) => Tree::Tuple(parts.into_iter().map(|(_, part)| part).collect()),
            _ => Tree::Record(parts),
        })
    }

    fn array(&mut self, object: &Object<'py>, ty: &Type, leaf: &ArrayType, name: &str) -> PyResult<Value> {
        let (py, element) = (object.py(), leaf.element);
        let array = match borrow(object, element)? {
            Some(array) => array,
            None => {
                let adapted = inputs(py)?.call_method1(intern!(py, "array"), (object, element.name(), name))?;
                let (kind, ready, detail): (Bound<PyString>, Object, Object) = adapted.extract()?;
                match kind.to_str()? {
                    "arrow" => return self.arrow(&ready, ty, name),
                    "gpu" => {
                        self.on_gpu.push(detail);
                        dlpack::import(ready.cast()?, element, name)?
                    }
                    "strings" => {
                        let strings: Vec<Bound<PyString>> = ready.extract()?;
                        let strings = strings.iter().map(|text| text.to_str()).collect::<PyResult<Vec<_>>>()?;
                        Array::from_strings(detail.extract()?, strings)
                    }
                    _ => borrow(&ready, element)?
                        .ok_or_else(|| data_error(format!("`{name}` does not convert to {element}")))?,
                }
            }
        };
        let (shape, rank) = (array.shape(), leaf.sizes.len());
        if shape.len() != rank {
            return Err(data_error(format!("`{name}` has the shape {shape:?}, but its type has rank {rank}")));
        }
        Ok(Tree::Leaf(array))
    }

    fn arrow(&self, object: &Object, ty: &Type, name: &str) -> PyResult<Value> {
        let (data_type, chunks) = arrow::import(object, name)?;
        let threads = self.threads.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let input = object.py().detach(|| raddle_data::from_arrays(name, &data_type, &chunks, ty, threads));
        let input = input.map_err(data_error)?;
        // Unlike an empty file, an empty frame is no surprise.
        let has_rows = chunks.iter().any(|chunk| !chunk.is_empty());
        input.notes.iter().filter(|_| has_rows).try_for_each(|note| warn(object.py(), note))?;
        Ok(input.value)
    }
}

fn inputs(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("raddle._inputs").map(Bound::unbind)).map(|module| module.bind(py))
}

fn is_arrow(object: &Object) -> PyResult<bool> {
    inputs(object.py())?.call_method1(intern!(object.py(), "is_arrow"), (object,))?.extract()
}

fn scalar(object: &Object, element: ScalarType, name: &str) -> PyResult<Array> {
    let is_plain =
        object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyString>();
    let plain =
        if is_plain { object } else { &inputs(object.py())?.call_method1("scalar", (object, element.name(), name))? };
    let wrong = || {
        ArgumentError::new_err(format!(
            "`{name}` must be {element}, not {}",
            object.get_type().name().map_or(String::new(), |name| name.to_string())
        ))
    };
    if element == ScalarType::Str {
        return Ok(Array::from_strings(Vec::new(), [plain.cast::<PyString>().map_err(|_| wrong())?.to_str()?]));
    }
    let number = if let Ok(truth) = plain.cast::<PyBool>() {
        truth.is_true().into()
    } else if let Ok(float) = plain.cast::<PyFloat>() {
        Scalar::from_float(ScalarType::F64, float.value())
    } else if let Ok(integer) = plain.cast::<PyInt>() {
        let unsigned = || integer.extract().map(|word| Scalar::from_word(ScalarType::U64, word));
        let exact = integer.extract::<i64>().map(Scalar::from).or_else(|_| unsigned());
        // Rounding might bring a huge integer just within an integer type.
        let rounded = || {
            integer
                .extract()
                .ok()
                .filter(|_| element.is_float())
                .map(|value| Scalar::from_float(ScalarType::F64, value))
        };
        exact.ok().or_else(rounded).ok_or_else(|| data_error(format!("`{name}`: {element} cannot hold {plain}")))?
    } else {
        return Err(wrong());
    };
    let held = raddle_data::hold(number, element);
    held.map(Array::from).ok_or_else(|| data_error(format!("`{name}`: {element} cannot hold {plain}")))
}

/// While its buffer is held, an array can be neither freed nor resized.
struct Borrowed(PyUntypedBuffer);

impl Storage for Borrowed {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer is contiguous, and the manual asks that no thread write to it during the call.
        unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

/// Shares the memory of a NumPy array whose bytes are already right. A subclass may mean something else by them.
fn borrow(object: &Object, element: ScalarType) -> PyResult<Option<Array>> {
    let is_plain = object.get_type().is(ndarray(object.py())?);
    let Some(buffer) = is_plain.then(|| PyUntypedBuffer::get(object).ok()).flatten() else { return Ok(None) };
    let (bytes, format) = (element.bytes(), buffer.format());
    let wanted = match element {
        ScalarType::Str => return Ok(None),
        ScalarType::Bool => ElementType::Bool,
        ScalarType::U8 | ScalarType::U32 | ScalarType::U64 => ElementType::UnsignedInteger { bytes },
        ScalarType::I32 | ScalarType::I64 => ElementType::SignedInteger { bytes },
        ScalarType::F32 | ScalarType::F64 => ElementType::Float { bytes },
    };
    let has_type = ElementType::from_format(format) == wanted && !matches!(format.to_bytes(), [b'>' | b'!', ..]);
    if !has_type || !buffer.is_c_contiguous() || !buffer.buf_ptr().addr().is_multiple_of(bytes) {
        return Ok(None);
    }
    let array = Array::new(element, buffer.shape().into(), Borrowed(buffer));
    // NumPy takes any byte but 0 as true, and an image of one bit gives it 255.
    if element == ScalarType::Bool && array.bytes().iter().fold(0, |bits, byte| bits | byte) > 1 {
        let truths: Vec<_> = array.bytes().iter().map(|&byte| u8::from(byte != 0)).collect();
        return Ok(Some(Array::new(element, array.shape().into(), truths)));
    }
    Ok(Some(array))
}
