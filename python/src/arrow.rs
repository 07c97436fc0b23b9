//! Reads an object through Arrow's PyCapsule interface. `raddle-data` binds the chunks.

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use raddle_data::arrow_array::ffi::{FFI_ArrowArray, from_ffi};
use raddle_data::arrow_array::ffi_stream::ArrayStreamReader;
use raddle_data::arrow_array::{ArrayReader, ArrayRef, make_array};
use raddle_data::arrow_schema::DataType;

use crate::errors::data_error;

/// The type of the chunks, and the chunks, which share the object's memory.
pub fn import(object: &Bound<PyAny>, name: &str) -> PyResult<(DataType, Vec<ArrayRef>)> {
    let imported = if object.hasattr("__arrow_c_stream__")? {
        let capsule = object.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast().as_ptr();
        // SAFETY: a capsule of this name holds a stream, which a consumer may move out.
        unsafe { ArrayStreamReader::from_raw(stream) }
            .and_then(|reader| Ok((reader.field().data_type().clone(), reader.collect::<Result<_, _>>()?)))
    } else {
        let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
            object.call_method0("__arrow_c_array__")?.extract()?;
        let (schema, array) =
            (schema.pointer_checked(Some(c"arrow_schema"))?, array.pointer_checked(Some(c"arrow_array"))?);
        // SAFETY: likewise, and the schema's capsule outlives its use.
        let only = unsafe { from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema.cast().as_ref()) };
        only.map(|only| (only.data_type().clone(), vec![make_array(only)]))
    };
    imported.map_err(|why| data_error(format!("`{name}`: {why}")))
}
