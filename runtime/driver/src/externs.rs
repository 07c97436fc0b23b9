//! Finds a program's `extern` functions, and calls them for the interpreter.

use std::ffi::c_void;
use std::iter;
use std::path::{Path, PathBuf};

use libloading::Library;
use raddle_compiler::ir::Extern;
use raddle_compiler::{Diagnostic, Sources};
use raddle_value::{Scalar, ScalarType};

use crate::error::cause;

/// Under the C conventions of x86-64 and AArch64 Linux, integers and floats each fill their own registers, and the
/// rest go on the stack in order, a word each. So one signature with every register and many words calls any function.
const INTEGER_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
const FLOAT_REGISTERS: usize = 8;
const MAX_PARAMETERS: usize = 22;

#[rustfmt::skip]
type Widest<R> = unsafe extern "C" fn(
    f64, f64, f64, f64, f64, f64, f64, f64,
    u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64,
) -> R;

#[derive(Default)]
pub struct Externs {
    /// In the program's order.
    pub addresses: Vec<*const c_void>,
    results: Vec<ScalarType>,
    libraries: Vec<Library>,
}

// SAFETY: the language asks that an extern function be pure and thread-safe.
unsafe impl Send for Externs {}
// SAFETY: as above.
unsafe impl Sync for Externs {}

impl Externs {
    /// Looks for each library beside the file that declares it, then in `folders`, then where the loader looks.
    pub fn resolve(declared: &[Extern], sources: &Sources, folders: &[String]) -> Result<Self, Diagnostic> {
        let mut externs = Self::default();
        for function @ Extern { library: name, symbol, parameters, result, span } in declared {
            let fault = |message: String| Diagnostic::new(message, [*span]);
            if parameters.len() > MAX_PARAMETERS {
                return Err(fault(format!("an extern function can have at most {MAX_PARAMETERS} parameters")));
            }
            let path = locate(function, sources, folders).unwrap_or(name.into());
            // SAFETY: a program that declares an extern function vouches for its library.
            let library = unsafe { Library::new(&path) }.map_err(|error| {
                fault(format!("cannot load the library of `{symbol}`: {}", cause(&error))).with_hint(
                    "give its path from this file, or add its folder to <libs> in CPP.xml or to LD_LIBRARY_PATH",
                )
            })?;
            // SAFETY: only the address is read.
            let address = unsafe { library.get::<*const c_void>(symbol.as_str()) }.map_err(|_| {
                fault(format!("{name} has no function named `{symbol}`"))
                    .with_hint("a function written in C++ needs `extern \"C\"`")
            })?;
            externs.addresses.push(*address);
            externs.results.push(*result);
            externs.libraries.push(library);
        }
        Ok(externs)
    }

    pub fn call(&self, function: usize, arguments: &[Scalar]) -> Scalar {
        let (mut floats, mut words) = ([0.0; FLOAT_REGISTERS], [0; MAX_PARAMETERS]);
        let (registers, stack) = words.split_at_mut(INTEGER_REGISTERS);
        let (mut float_registers, mut registers, mut stack) =
            (floats.iter_mut(), registers.iter_mut(), stack.iter_mut());
        for argument in arguments {
            let is_float = argument.ty().is_float();
            if is_float && let Some(register) = float_registers.next() {
                *register = f64::from_bits(argument.word());
            } else if let Some(slot) = if is_float { stack.next() } else { registers.next().or_else(|| stack.next()) } {
                *slot = argument.word();
            }
        }
        let (address, result) = (self.addresses[function], self.results[function]);
        // SAFETY: the declaration vouches for the function's type, and the arguments lie where that type puts them.
        let word = unsafe {
            if result.is_float() { call::<f64>(address, floats, words).to_bits() } else { call(address, floats, words) }
        };
        Scalar::from_word(result, word)
    }
}

/// The function's library, unless that is left to the loader.
pub(crate) fn locate(function: &Extern, sources: &Sources, folders: &[String]) -> Option<PathBuf> {
    let beside = Path::new(".").join(sources.location(function.span).file).with_file_name("");
    let places = iter::once(beside).chain(folders.iter().map(PathBuf::from));
    places.map(|folder| folder.join(&function.library)).find(|path| path.is_file())
}

/// # Safety
/// `address` is a C function that takes a prefix of `f` and of `w`, and returns in the register of an `R`.
#[rustfmt::skip]
unsafe fn call<R>(address: *const c_void, f: [f64; FLOAT_REGISTERS], w: [u64; MAX_PARAMETERS]) -> R {
    // SAFETY: the caller's promise.
    unsafe {
        std::mem::transmute::<*const c_void, Widest<R>>(address)(
            f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
            w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10],
            w[11], w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21],
        )
    }
}
