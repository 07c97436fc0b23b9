//! The driver's errors and notes as Python's exceptions and warnings.

use pyo3::import_exception;
use pyo3::prelude::*;
use raddle_driver::Error;

import_exception!(raddle._errors, ProgramError);
import_exception!(raddle._errors, DataError);
import_exception!(raddle._errors, ArgumentError);
import_exception!(raddle._errors, ToolchainError);
import_exception!(raddle._errors, RaddleWarning);

pub fn raise(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Program { diagnostic, sources } => {
            let place = diagnostic.chain.iter().map(|&span| sources.location(span)).find(|place| !place.in_prelude);
            let (file, line) = place.map(|place| (place.file, place.line)).unzip();
            ProgramError::new_err((message, file, line))
        }
        // It holds whatever `sys.stdout` raised.
        Error::Output(cause) => cause.into(),
        Error::Usage(_) => ArgumentError::new_err(message),
        Error::Toolchain(_) => ToolchainError::new_err(message),
        _ => DataError::new_err(message),
    }
}

pub fn data_error(why: impl ToString) -> PyErr {
    DataError::new_err(why.to_string())
}

pub fn warn(py: Python, text: &str) -> PyResult<()> {
    py.import("warnings")?.call_method1("warn", (text, py.get_type::<RaddleWarning>())).map(drop)
}
