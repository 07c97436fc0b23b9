//! Calls a native routine for the interpreter.

use itertools::Itertools;
use raddle_value::{Operand, Routine, RoutineCall, RoutineError, Workers};

use super::buffer::Buffer;
use super::{Host, Stop};

/// A routine needs its elements aligned, so it works on copies that are held in words.
pub fn call(host: &mut dyn Host, routine: Routine, arguments: &[&Buffer], results: &mut [Buffer]) -> Result<(), Stop> {
    let mut copies: Vec<_> = arguments.iter().copied().chain(&*results).map(aligned).try_collect()?;
    let mut operands = arguments.iter().copied().chain(&*results).zip(&mut copies).map(|(buffer, words)| {
        let bytes = &mut bytemuck::cast_slice_mut(words)[..buffer.bytes.len()];
        bytes.copy_from_slice(&buffer.bytes);
        Operand { element: buffer.element, shape: buffer.shape.clone(), bytes }
    });
    let given = operands.by_ref().take(arguments.len()).map(Operand::shared).collect();
    let call = RoutineCall { routine, arguments: given, results: operands.collect(), workers: Workers::ALONE };
    host.call_native(call).map_err(|error| match error {
        RoutineError::OutOfMemory { bytes } => Stop::OutOfMemory { bytes: bytes as u64 },
        RoutineError::Misused => Stop::Internal(format!("`{}` is given the wrong operands", routine.name())),
    })?;
    for (Buffer { bytes, .. }, words) in results.iter_mut().zip(&copies[arguments.len()..]) {
        let length = bytes.len();
        bytes.copy_from_slice(&bytemuck::cast_slice(words)[..length]);
    }
    Ok(())
}

fn aligned(buffer: &Buffer) -> Result<Vec<u64>, Stop> {
    let bytes = buffer.bytes.len();
    bytemuck::try_zeroed_vec(bytes.div_ceil(8)).map_err(|()| Stop::OutOfMemory { bytes: bytes as u64 })
}
