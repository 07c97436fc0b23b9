//! Arrays on the GPU, to and from DLPack's capsules. NumPy reads those on the host.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use raddle_value::{Array, ScalarType, Storage};

use crate::errors::data_error;

/// A consumer renames the capsule when it takes over the tensor.
const UNTAKEN: &CStr = c"dltensor";

/// `kDLCUDA`, and the first GPU.
const DEVICE: [i32; 2] = [2, 0];

/// `DLManagedTensor`.
#[repr(C)]
struct Tensor {
    data: u64,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means dense.
    strides: *const i64,
    byte_offset: u64,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Tensor)>,
}

/// `DLDataTypeCode` and the count of bits.
fn data_type(element: ScalarType) -> (u8, u8) {
    let code = match element {
        ScalarType::I32 | ScalarType::I64 | ScalarType::Str => 0,
        ScalarType::U8 | ScalarType::U32 | ScalarType::U64 => 1,
        ScalarType::F32 | ScalarType::F64 => 2,
        ScalarType::Bool => 6,
    };
    (code, 8 * element.bytes() as u8)
}

fn dense_strides(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// The capsule stays untaken, and so frees the tensor when it goes.
struct Borrowed {
    address: u64,
    _capsule: Py<PyCapsule>,
}

impl Storage for Borrowed {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn gpu_address(&self) -> Option<u64> {
        Some(self.address)
    }
}

pub fn import(capsule: &Bound<PyCapsule>, element: ScalarType, name: &str) -> PyResult<Array> {
    // SAFETY: a capsule of this name holds a tensor, whose lists have an item for each axis.
    let (tensor, shape, strides) = unsafe {
        let tensor = capsule.pointer_checked(Some(UNTAKEN))?.cast::<Tensor>().as_ref();
        let list = |start: *const i64| (!start.is_null()).then(|| slice::from_raw_parts(start, tensor.rank as usize));
        (tensor, list(tensor.shape).unwrap_or_default(), list(tensor.strides).unwrap_or_default())
    };
    let mut axes = strides.iter().zip(dense_strides(shape)).zip(shape);
    let is_dense = shape.contains(&0) || axes.all(|((&stride, dense), &size)| stride == dense || size == 1);
    if tensor.device[1] != DEVICE[1] {
        return Err(data_error(format!(
            "`{name}` is on GPU {}, and Raddle uses the first that is visible",
            tensor.device[1]
        )));
    }
    if !is_dense || (tensor.code, tensor.bits) != data_type(element) || tensor.lanes != 1 {
        return Err(data_error(format!(
            "`{name}` is on the GPU, and must be made a contiguous array of {element} there"
        )));
    }
    let storage = Borrowed { address: tensor.data + tensor.byte_offset, _capsule: capsule.clone().unbind() };
    Ok(Array::new(element, shape.iter().map(|&size| size as usize).collect(), storage))
}

/// A complete result on the GPU, for any library's `from_dlpack`.
#[pyclass(frozen, module = "raddle._native")]
pub struct GpuArray(pub Array);

#[repr(C)]
struct Exported {
    tensor: Tensor,
    shape: Vec<i64>,
    strides: Vec<i64>,
    _array: Array,
}

#[pymethods]
impl GpuArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// Its address, its bytes and the name of its element type.
    fn _memory(&self) -> (u64, usize, &'static str) {
        (self.0.gpu_address().unwrap_or(0), self.0.byte_count(), self.0.element().name())
    }

    fn __repr__(&self) -> String {
        format!("<{:?} on the GPU>", self.0)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        DEVICE.into()
    }

    /// No stream has anything to wait for, and every consumer takes the capsule that has no version.
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<Bound<PyAny>>,
        max_version: Option<Bound<PyAny>>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let _ = (stream, max_version);
        if copy == Some(true) || dl_device.is_some_and(|device| device != DEVICE.into()) {
            return Err(PyBufferError::new_err("a result on the GPU can only be shared where it is"));
        }
        let shape: Vec<_> = self.0.shape().iter().map(|&size| size as i64).collect();
        let (strides, (code, bits)) = (dense_strides(&shape), data_type(self.0.element()));
        let tensor = Tensor {
            data: self.0.gpu_address().unwrap_or(0),
            device: DEVICE,
            rank: shape.len() as i32,
            code,
            bits,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
            manager: ptr::null_mut(),
            deleter: Some(delete),
        };
        let exported = NonNull::from(Box::leak(Box::new(Exported { tensor, shape, strides, _array: self.0.clone() })));
        // SAFETY: it starts with the tensor, and lives until the consumer or the capsule deletes it.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, exported.cast(), UNTAKEN, Some(delete_if_untaken)) }
    }
}

unsafe extern "C" fn delete(tensor: *mut Tensor) {
    // SAFETY: `__dlpack__` boxed it.
    drop(unsafe { Box::from_raw(tensor.cast::<Exported>()) });
}

unsafe extern "C" fn delete_if_untaken(capsule: *mut ffi::PyObject) {
    // SAFETY: under its first name, the capsule still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNTAKEN.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNTAKEN.as_ptr()).cast());
        }
    }
}
