//! Lowers one node. The same code serves the host, a thread and a tile of SIMD lanes.

use itertools::Itertools;
use raddle_value::{Routine, ScalarType};

use super::Lowering;
use super::cpu::outputs::freed_by;
use super::place::Place;
use crate::ir::{self, BinaryOp, Def, Node, Op, UnaryOp, Value};
use crate::lir::{Access, Expr, ExprKind, Intrinsic, Printed, Stmt, Type};
use crate::mapping::{Mapping, Spread, is_brief};

impl<'a> Lowering<'a> {
    pub(super) fn nodes(&mut self, nodes: impl IntoIterator<Item = &'a Node>) {
        let (nodes, mut recycled) = (nodes.into_iter().collect_vec(), Vec::new());
        for (at, node) in nodes.iter().enumerate() {
            if !matches!(node.op, Op::Free(_) | Op::Read { .. }) && !node.span.in_prelude() {
                self.push(Stmt::Source(node.span));
            }
            let first_var = self.module.names.len() as u32;
            match (&node.op, self.kernel.is_none().then(|| self.launch_of(node)).flatten()) {
                (_, Some(launch)) => recycled = self.launch(launch, &freed_by(&nodes[at + 1..])),
                (&Op::Copy(array), _)
                    if self.kernel.is_none() && self.spare_copy(node.results[0], array, &nodes[at + 1..]) => {}
                (Op::Free(array), _) if recycled.contains(array) => {}
                _ => self.node(node),
            }
            if self.kernel.is_some() && !node.blocks().is_empty() && is_brief(node, self.values) {
                self.module.brief.push(first_var..self.module.names.len() as u32);
            }
            if let Some(key) = self.kernel.is_none().then(|| node.task_key()).flatten() {
                self.module.makers.push((first_var..self.module.names.len() as u32, key));
            }
            self.shorten(node);
        }
    }

    fn node(&mut self, node: &'a Node) {
        let result = || node.results[0];
        match &node.op {
            Op::Scalar(expr) => {
                self.follow_packed(*expr, result());
                let special = match *expr {
                    ir::Expr::Binary(op @ (BinaryOp::FloorDiv | BinaryOp::Mod), a, b) => {
                        self.wrapped_once(op, a, b).or_else(|| self.divide_by_size(op, a, b))
                    }
                    ir::Expr::Binary(BinaryOp::Div, a, b) => self.quotient_to_square(a, b, result()),
                    _ => None,
                };
                self.define(
                    result(),
                    self.known_in_window(result()).or(special).unwrap_or_else(|| self.scalar(*expr, result())),
                );
            }
            Op::Read { .. } if self.loaded.contains_key(&result()) => {
                self.define(result(), self.loaded[&result()].clone())
            }
            Op::Read { array, indices } if self.window.is_some() => {
                self.define(result(), self.read_window(*array, indices).unwrap_or_else(|| self.read(*array, indices)))
            }
            Op::Read { array, indices } => {
                self.prefetch_stream(*array, indices);
                self.prefetch_gathered(*array, &self.arrays[array].clone(), indices);
                self.prefetch_far_lanes(*array, indices);
                self.define(result(), self.read(*array, indices));
            }
            Op::Vector(elements) => {
                let place = self.new_array(result());
                for (cell, &element) in elements.iter().enumerate() {
                    self.write(&place, cell.into(), self.get(element));
                }
            }
            Op::Update { array, indices, value } => {
                let place = self.arrays[array].clone();
                let store = if place.is_for_team { Self::update_for_team } else { Self::store };
                store(self, &place, self.cell(&self.values[*array].shape, indices), self.get(*value));
                self.arrays.insert(result(), place);
            }
            Op::Copy(array) if self.needless_copies.contains(&result()) => {
                self.arrays.insert(result(), Place::whole(self.arrays[array].var));
            }
            Op::Copy(array) if self.kernel.is_none() => {
                let of = self.arrays[array].var;
                // An input stays on the GPU from call to call, so its copy need not cross to it each time.
                if !self.arrays[array].is_owned && self.mappings.values().any(Mapping::on_gpu) {
                    self.open(of, true, Access::Read);
                }
                let var = self.var_for(result(), of.ty);
                self.push(Stmt::Duplicate { var, of });
                self.arrays.insert(result(), Place::owned(var));
            }
            Op::Copy(array) => {
                let (from, to) = (self.arrays[array].clone(), self.new_array(result()));
                self.copy(&to, &from, self.cells(&self.values[*array].shape));
            }
            Op::Free(array) => self.release(&self.arrays[array].clone()),
            Op::Loop(inner) if self.blocks().is_some_and(|plan| plan.helped.contains(&inner.index)) => {
                self.helped_loop(node, inner)
            }
            Op::Loop(parallel) => self.loop_of_team(parallel, |this| this.inner_loop(parallel)),
            Op::Emit { sink, indices, values } => self.emit(*sink, indices, values, &node.results),
            Op::If { condition, then, otherwise } => self.branch(*condition, [then, otherwise], &node.results),
            Op::Repeat(repeat) if self.patch_steps(repeat, &node.results) || self.wavefront(node, repeat) => {}
            Op::Repeat(repeat) if self.rounds_between_jumps(repeat, &node.results) => {}
            Op::Repeat(repeat) => self.repeat(repeat, &node.results),
            Op::Check { condition, site, values } => self.check(*condition, *site, values),
            Op::Print { site, values } => self.as_leader(|this| this.print(*site, values)),
            Op::Offers { .. } => unreachable!("an early pass answers it"),
            Op::Native { routine, arguments, .. } => self.call_native(*routine, arguments, &node.results),
            Op::Extern { function, arguments } => {
                let kind = ExprKind::Extern { function: *function, arguments: self.get_all(arguments) };
                self.define(result(), Expr { ty: Type::Scalar(self.values[result()].element), kind });
            }
        }
    }

    pub(super) fn define(&mut self, value: Value, expr: Expr) {
        // Folding may have left a scalar.
        let expr =
            if self.spread(value) == Spread::Varying { expr.spread(self.lane_type(ScalarType::I64)) } else { expr };
        let atom = self.atom(&self.name_of(value, ""), expr);
        self.scalars.insert(value, atom);
    }

    /// A scalar, or a vector of it with a lane for each iteration of the tile.
    pub(super) fn get(&self, value: Value) -> Expr {
        match self.spread(value) {
            Spread::Ramp => self.first_lane(value) + Expr::iota(self.lane_type(ScalarType::I64)),
            _ => self.first_lane(value),
        }
    }

    pub(super) fn get_all(&self, values: &[Value]) -> Vec<Expr> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    /// For a value that is not varying.
    pub(super) fn first_lane(&self, value: Value) -> Expr {
        self.values.constant(value).map_or_else(|| self.scalars[&value].clone(), Expr::from)
    }

    /// The same number in 32-bit lanes where that is free, since they take half the registers.
    pub(super) fn narrowed(&self, value: Value) -> Expr {
        let source = self.values.unwidened(value);
        match self.spread(value) {
            Spread::Ramp if self.values.fits_i32(value) => {
                self.first_lane(value).cast(ScalarType::I32) + Expr::iota(self.lane_type(ScalarType::I32))
            }
            Spread::Varying if self.values.fits_i32(value) && self.spread(source) == Spread::Varying => {
                let narrow = self.get(source);
                if narrow.ty.element().bytes() <= 4 { narrow.cast(ScalarType::I32) } else { self.get(value) }
            }
            _ => self.get(value),
        }
    }

    /// The remainder of what is at most one divisor out of range, such as a neighbour on a ring.
    fn wrapped_once(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Expr> {
        let (values, (low, high), least) = (self.values, self.values[a].range, self.values[b].range.0);
        let is_above = low >= 0 && (high < 2 * least || values.proves_at_most(a, 0, b));
        let is_below = low >= -least && values.proves_at_most(a, 1, b);
        (op == BinaryOp::Mod && least > 0 && (is_above || is_below)).then_some(())?;
        let (a, b) = (self.atom("", self.get(a)), self.get(b));
        Some(match is_above {
            true => a.clone().less(b.clone()).select(a.clone(), a - b),
            false => a.clone().less(Expr::from(0).cast(b.ty.element())).select(a.clone() + b, a),
        })
    }

    fn scalar(&self, expr: ir::Expr, result: Value) -> Expr {
        use ir::Expr::*;
        let is_natural = |value: Value, least: i128| self.values[value].range.0 >= least;
        let wraps = match expr {
            Binary(BinaryOp::FloorDiv | BinaryOp::Mod, a, b) => !(is_natural(a, 0) && is_natural(b, 1)),
            Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..) | Unary(UnaryOp::Neg | UnaryOp::Abs, _) => {
                self.values.bounds(expr).is_none()
            }
            _ => false,
        };
        // A result that is subnormal may count as zero, which spares a GPU a test and two corrections.
        if let Unary(UnaryOp::Rsqrt, operand) = expr
            && matches!(
                self.values[operand].def,
                Def::Scalar(Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, ..))
            )
            && self.values[operand].element == ScalarType::F32
            && self.kernel.as_ref().is_some_and(|kernel| kernel.mapping.on_gpu())
        {
            return Expr::intrinsic(Type::Scalar(ScalarType::F32), Intrinsic::FlushedRsqrt, vec![self.get(operand)]);
        }
        let operands = match expr {
            _ if self.spread(result) == Spread::Ramp => expr.map(|operand| self.first_lane(operand)),
            Cast(ty, operand) => Cast(ty, self.narrowed(operand)),
            Binary(BinaryOp::FloorDiv | BinaryOp::Mod, a, b)
                if self.spread(result) == Spread::Varying && self.values.divides_narrowly(a, b) =>
            {
                return Expr::op(expr.map(|side| self.narrowed(side).cast(ScalarType::I32)), wraps)
                    .cast(ScalarType::I64);
            }
            Binary(op, a, b) if op.compares() && self.compares_lane_numbers(a, b) => {
                let (ramp, count) =
                    (if self.spread(a) == Spread::Ramp { a } else { b }, self.lane_type(ScalarType::I32));
                expr.map(|side| match side == ramp {
                    true => Expr::iota(count),
                    false => {
                        let lane = self.get(side) - self.first_lane(ramp);
                        lane.max(Expr::integer(-1)).min(count.lanes().unwrap_or(1).into()).cast(ScalarType::I32)
                    }
                })
            }
            Binary(op, a, b) if op.compares() && self.values.fits_i32(a) && self.values.fits_i32(b) => {
                let is_narrow = [a, b].iter().any(|&side| self.narrowed(side).ty.element() == ScalarType::I32);
                expr.map(|side| if is_narrow { self.narrowed(side).cast(ScalarType::I32) } else { self.get(side) })
            }
            _ => expr.map(|operand| self.get(operand)),
        };
        Expr::op(operands, wraps)
    }

    /// Whether one side is a ramp and the other uniform, so that narrow lanes can compare their own numbers with the gap.
    fn compares_lane_numbers(&self, a: Value, b: Value) -> bool {
        let is_moderate = |side: Value| -(1 << 61) < self.values[side].range.0 && self.values[side].range.1 < 1 << 61;
        matches!((self.spread(a), self.spread(b)), (Spread::Ramp, Spread::Uniform) | (Spread::Uniform, Spread::Ramp))
            && is_moderate(a)
            && is_moderate(b)
    }

    pub(super) fn read(&self, array: Value, indices: &[Value]) -> Expr {
        let shape = &self.values[array].shape;
        match self.columns(array, indices).or_else(|| self.kept_rows.get(&(array, indices[0]))) {
            Some(columns) => self.load(columns, self.cell(&shape[1..], &indices[1..])),
            None => {
                let (place, tile) = (&self.arrays[&array], self.tile.as_ref());
                let table = tile.map(|tile| &tile.lanes.spreads).and_then(|spreads| {
                    spreads
                        .cached_table(array, indices, self.values)
                        .or_else(|| spreads.short_column(array, indices, self.values))
                });
                match table.filter(|_| place.scale == 1) {
                    Some(cells) => self.look_up(place, self.cell(shape, indices), cells),
                    None => {
                        let cell = self.cell_in(place, shape, indices);
                        self.load_by_halves(array, place, &cell).unwrap_or_else(|| self.load(place, cell))
                    }
                }
            }
        }
    }

    fn check(&mut self, condition: Value, site: usize, values: &[Value]) {
        let (failed, values) = (self.get(condition).negated(), self.get_all(values));
        // Outside the kernel's loop, a fault comes after every line that the loop printed.
        let order = self.order.clone().unwrap_or_else(|| Expr::integer(i64::MAX - 1));
        // Some lane is always active, unless the tile runs for an empty loop.
        if self.tile.as_ref().is_none_or(|tile| {
            !tile.lanes.always_runs
                && values.iter().chain([&failed]).all(|expr| expr.ty.lanes().is_none())
                && tile.key.is_none()
        }) {
            return self.when(failed, |this| this.push(Stmt::Fault { site, order, values }));
        }
        let failed = self.atom("failed", self.among_active(failed));
        self.when(failed.clone().any(), |this| {
            let lane = this.atom("lane", Expr::intrinsic(super::code::INDEX, Intrinsic::FirstLane, vec![failed]));
            let values = values.into_iter().map(|value| value.lane(lane.clone())).collect();
            this.push(Stmt::Fault { site, order, values });
        });
    }

    fn call_native(&mut self, routine: Routine, arguments: &[Value], results: &[Value]) {
        if self.kernel.is_some() {
            return self.call_locally(routine, arguments, results);
        }
        for &result in results {
            let (info, name) = (&self.values[result], self.name_of(result, "result"));
            let buffer = self.allocate(&name, info.element, self.get_all(&info.shape));
            self.arrays.insert(result, buffer);
        }
        let sort = self.sorts.get(&results[0]);
        self.code.extend(sort.map(|sort| Stmt::Stream(sort.stream)));
        let operands = arguments.iter().chain(results).map(|array| {
            let access = if results.contains(array) { Access::Overwrite } else { Access::Read };
            (self.open(self.arrays[array].var, sort.is_some(), access), self.get_all(&self.values[*array].shape))
        });
        let operands = operands.collect_vec();
        match sort {
            Some(sort) => self.sort_on_gpu(sort, &operands.iter().map(|operand| operand.0).collect_vec()),
            None => self.push(Stmt::Native { routine, operands, results: results.len() }),
        }
    }

    fn call_locally(&mut self, routine: Routine, arguments: &[Value], results: &[Value]) {
        results.iter().for_each(|&result| _ = self.new_array(result));
        let operands = arguments.iter().chain(results).map(|&array| {
            let (info, mut place) = (&self.values[array], self.arrays[&array].clone());
            // The lanes of an earlier stage leave their cells interleaved.
            if place.scale != 1 {
                let packed = self.new_local("packed", info.element, &info.shape, None);
                self.copy(&packed, &place, self.cells(&info.shape));
                place = packed;
            }
            (self.snapshot("operand", Expr::offset(place.var, place.offset)), self.get_all(&info.shape))
        });
        let operands = operands.collect_vec();
        self.push(Stmt::Native { routine, operands, results: results.len() });
    }

    fn print(&mut self, site: usize, values: &[Value]) {
        let items = values.iter().map(|&value| {
            if !self.values.is_array(value) {
                return Printed::Scalar(self.get(value));
            }
            let place = self.arrays[&value].clone();
            let pointer = match place.var.ty {
                Type::Buffer(_) => self.open(place.var, false, Access::Read),
                _ if place.offset.as_integer() == Some(0) => place.var,
                _ => self.snapshot("printed", Expr::offset(place.var, place.offset)),
            };
            Printed::Array { pointer, sizes: self.get_all(&self.values[value].shape) }
        });
        let items = items.collect_vec();
        self.push(Stmt::Print { site, order: self.order.clone().unwrap_or_else(|| 0.into()), items });
    }
}
