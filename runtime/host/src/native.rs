//! Hands a call from generated code to a native routine, with the use of the runtime's threads.

use std::cell::{Cell, RefCell};
use std::{ptr, slice};

use raddle_value::{Operand, Routine, RoutineCall, RoutineError, ScalarType, Task, Workers};

use crate::Error;
use crate::calls::Caller;
use crate::float_mode::FloatMode;

pub type Routines = fn(RoutineCall) -> Result<(), RoutineError>;

const MISUSED: Error = Error::Contract("calls a routine that is missing, or with the wrong operands");

/// A call that has only the present thread.
///
/// # Safety
/// `words` describes that many arguments and results as `abi.h` says, and no result overlaps another operand.
pub unsafe fn read_call<'a>(
    routine: usize,
    mut words: *const u64,
    counts: [usize; 2],
) -> Result<RoutineCall<'a>, Error> {
    let mut next = || {
        // SAFETY: the caller's promise.
        unsafe {
            words = words.add(1);
            words.sub(1).read() as usize
        }
    };
    let (mut arguments, mut results) = (Vec::new(), Vec::new());
    for at in 0..counts[0] + counts[1] {
        let (start, element) = (ptr::with_exposed_provenance_mut(next()), *ScalarType::ALL.get(next()).ok_or(MISUSED)?);
        let shape: Vec<_> = (0..next()).map(|_| next()).collect();
        let length = shape.iter().fold(element.bytes(), |bytes, &size| bytes.saturating_mul(size));
        // SAFETY: the caller's promise.
        unsafe {
            if at < counts[0] {
                arguments.push(Operand { element, shape, bytes: slice::from_raw_parts(start, length) });
            } else {
                results.push(Operand { element, shape, bytes: slice::from_raw_parts_mut(start, length) });
            }
        }
    }
    Ok(RoutineCall { routine: *Routine::ALL.get(routine).ok_or(MISUSED)?, arguments, results, workers: Workers::ALONE })
}

pub fn run_on_all_threads(caller: &mut Caller, routines: Routines, call: RoutineCall) -> Result<(), Error> {
    caller.buffers.flush()?;
    let (threads, team, failure) = (caller.threads.count(), RefCell::new(&mut *caller.threads), Cell::new(Ok(())));
    let run = |count, task: Task| {
        let chunk = |number| {
            let _mode = FloatMode::exact();
            task(number);
            true
        };
        if let Err(error) = team.borrow_mut().run(count, &chunk) {
            failure.set(Err(error));
            (0..count).for_each(task);
        }
    };
    let outcome = self::run(routines, RoutineCall { workers: Workers { threads, run: &run }, ..call });
    failure.into_inner().and(outcome)
}

pub fn run(routines: Routines, call: RoutineCall) -> Result<(), Error> {
    let _mode = FloatMode::exact();
    routines(call).map_err(|error| match error {
        RoutineError::OutOfMemory { bytes } => Error::OutOfMemory { place: "host", bytes: bytes as u64, left: None },
        RoutineError::Misused => MISUSED,
    })
}
