//! Runs a loop over so many of its iterations at a time, which bounds what is kept for each.

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType};

use crate::ir::{BinaryOp, Loop, Operator, Plain, Rewriter, Sink, SinkKind};

pub fn can_merge(parallel: &Loop) -> bool {
    parallel.sinks.iter().all(|sink| matches!(sink.operator(), None | Some(Operator::Binary(_))))
}

pub fn run_in_rounds(rewriter: &mut Rewriter, old: &Loop, length: i64) {
    let shapes = old.sinks.iter().map(|sink| rewriter.get_all(&sink.shape)).collect_vec();
    let initial = old.sinks.iter().zip(&shapes).map(|(sink, shape)| {
        let element = rewriter.build.element(sink.results[0]);
        let start = match (sink.base(), sink.identity()) {
            (Some(base), _) => return rewriter.get(base),
            (_, &[identity]) if sink.is_sum() && element.is_float() => {
                rewriter.build.cast(ScalarType::F64, rewriter.get(identity))
            }
            (_, &[identity]) => rewriter.get(identity),
            _ => rewriter.build.constant(Scalar::from_word(element, 0)),
        };
        rewriter.build.tabulate(shape, |_, _| start)
    });
    let (initial, count) = (initial.collect_vec(), rewriter.get(old.extent));
    let build = &mut rewriter.build;
    let rounds = build.pieces(count, length);
    let round = build.begin_repeat(rounds, &initial, |_, _| true);
    let (first, count) = build.piece(round.index, count, length);

    let open = build.begin_loop(count);
    let index = build.binary(BinaryOp::Add, first, open.index);
    rewriter.bind(old.index, index);
    let parts = old.sinks.iter().zip(&shapes).zip(&round.state).map(|((sink, shape), &state)| {
        let kind = if sink.operator().is_some() { sink.kind.clone() } else { SinkKind::Write { base: Some(state) } };
        rewriter.copy_sink(&mut Plain, &open, &Sink { kind, ..sink.clone() }, shape)
    });
    let parts = parts.collect_vec();
    rewriter.splice(&mut Plain, &old.body);
    let build = &mut rewriter.build;
    build.end_loop(open);

    let next = parts.iter().zip(&round.state).map(|(part, &state)| match part.operator() {
        Some(&Operator::Binary(op)) => build.tabulate(&part.shape, |build, cell| {
            let (held, new) = (build.read(state, cell), build.read(part.results[0], cell));
            let new = build.cast(build.element(held), new);
            build.binary(op, held, new)
        }),
        _ => part.results[0],
    });
    let (next, stop) = (next.collect_vec(), build.boolean(false));
    let totals = build.end_repeat(round, stop, &next);
    for ((sink, shape), mut total) in old.sinks.iter().zip(&shapes).zip(totals) {
        let element = rewriter.build.element(sink.results[0]);
        if rewriter.build.element(total) != element {
            total = rewriter.build.tabulate(shape, |build, cell| {
                let wide = build.read(total, cell);
                build.cast(element, wide)
            });
        }
        rewriter.bind(sink.results[0], total);
    }
}
