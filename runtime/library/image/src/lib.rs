//! Lets `raddle` carry the runtime of the libraries that it builds, so that one installed file is enough.
//!
//! Stable Cargo links a dependency's shared form, but tells its dependants only where the static form is. The two lie
//! side by side. A build script that ran Cargo again would compile the runtime and faer twice.

use std::env;
use std::path::Path;

use proc_macro::TokenStream;

/// The bytes of `raddle-library` as a shared library. There are none where code is only checked, and nothing is linked.
#[proc_macro]
pub fn image(_: TokenStream) -> TokenStream {
    let mut arguments = env::args_os().filter_map(|argument| argument.into_string().ok());
    let archive = arguments.find_map(|argument| Some(argument.strip_prefix("raddle_library=")?.to_owned()));
    let code = match archive.as_deref().map(Path::new).filter(|path| path.extension().is_some_and(|end| end == "rlib"))
    {
        Some(archive) => format!("include_bytes!({:?})", archive.with_extension("so")),
        None => "&[]".into(),
    };
    code.parse().expect("both forms are expressions")
}
