//! The native routines behind Raddle's library on the CPU. [`Routine`] says what each takes and gives.

mod digits;
mod distribute;
#[cfg(target_arch = "x86_64")]
mod network;
#[cfg(target_arch = "x86_64")]
mod quick;
mod sort;
mod tasks;

use raddle_value::{Routine, RoutineCall, RoutineError};

type Outcome<T = ()> = Result<T, RoutineError>;

pub fn run(call: RoutineCall) -> Outcome {
    let RoutineCall { routine, arguments, mut results, workers } = call;
    if results.iter().all(|result| result.bytes.is_empty()) {
        return Ok(());
    }
    match (routine, &arguments[..], &mut results[..]) {
        (Routine::Sort, [keys], [sorted, spare]) => sort::sort(keys, [sorted, spare], workers),
        (Routine::Order, [_, ..], [positions]) => sort::order(&arguments, positions, workers),
        _ => Err(RoutineError::Misused),
    }
}
