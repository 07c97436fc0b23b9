//! Each routine against a plain reference, and under several ways of sharing out its tasks.

mod dense;
mod sorts;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use raddle_value::{Operand, Routine, RoutineCall, ScalarType, Workers};

fn given<'a, T: Pod>(element: ScalarType, shape: &[usize], items: &'a [T]) -> Operand<&'a [u8]> {
    Operand { element, shape: shape.to_vec(), bytes: cast_slice(items) }
}

/// Gives the results, which must have the same bits on one thread and on many that take the tasks backwards.
fn call<T: Pod>(routine: Routine, arguments: &[Operand<&[u8]>], results: &[(ScalarType, &[usize])]) -> Vec<Vec<T>> {
    let backwards = Workers { threads: 13, run: &|count, task| (0..count).rev().for_each(task) };
    let [alone, shared] = [Workers::ALONE, backwards].map(|workers| {
        let mut memory: Vec<Vec<T>> =
            results.iter().map(|result| vec![T::zeroed(); result.1.iter().product()]).collect();
        let results = results.iter().zip(&mut memory).map(|(&(element, shape), items)| {
            cast_slice_mut::<T, u8>(items).fill(0xff);
            Operand { element, shape: shape.to_vec(), bytes: cast_slice_mut(items) }
        });
        let arguments =
            arguments.iter().map(|argument| given(argument.element, &argument.shape, argument.bytes)).collect();
        assert_eq!(
            raddle_routines::run(RoutineCall { routine, arguments, results: results.collect(), workers }),
            Ok(())
        );
        memory
    });
    let kept = results.len() - usize::from(matches!(routine, Routine::Sort | Routine::Find));
    assert!(
        alone.iter().zip(&shared).take(kept).all(|(a, b)| cast_slice::<T, u8>(a) == cast_slice::<T, u8>(b)),
        "{routine:?}"
    );
    alone
}
