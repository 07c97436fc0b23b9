//! The native routines behind Raddle's library on the CPU. [`Routine`] says what each takes and gives.

mod dense;
mod digits;
mod distribute;
mod find;
mod hashing;
#[cfg(target_arch = "x86_64")]
mod network;
mod product;
#[cfg(target_arch = "x86_64")]
mod quick;
mod scatter;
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
        (Routine::Carry, [_, _], [keys, column]) => sort::carry(&arguments, [keys, column], workers),
        (Routine::Number, [_, ..], [codes, firsts, count]) => {
            hashing::number(&arguments, [codes, firsts, count], workers)
        }
        (Routine::Find, [keys, probes], [distinct, found, room]) => {
            find::find([keys, probes], [distinct, found, room], workers)
        }
        (Routine::Scatter, [base, positions, values], [result]) => {
            scatter::scatter([base, positions, values], result, workers)
        }
        (Routine::Eliminate, [a], [factors, exchanges]) => dense::eliminate(a, factors, exchanges, workers),
        (Routine::Substitute, [factors, exchanges, b], [x]) => dense::substitute(factors, exchanges, b, x, workers),
        (Routine::Cholesky, [a], [lower]) => dense::cholesky(a, lower, workers),
        (Routine::Eigh, [a], [values, vectors]) => dense::eigh(a, values, vectors, workers),
        (Routine::Svd, [a], [u, s, vt]) => dense::svd(a, u, s, vt, workers),
        (Routine::Product, [a, b, turned], [result]) => product::product([a, b], turned, result, workers),
        _ => Err(RoutineError::Misused),
    }
}
