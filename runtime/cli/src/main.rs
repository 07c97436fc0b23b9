//! The `raddle` executable.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    raddle::main(env::args_os().collect()).into()
}
