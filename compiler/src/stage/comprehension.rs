//! Making arrays: comprehensions, ranges and literals.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::scope::Permits;
use super::value::{Id, Leaf, Value};
use super::{Printing, Result, StageError, Stager};
use crate::ir::{self, BinaryOp, Block, OpenLoop, Operator, SinkKind};
use crate::syntax::ast::{Clause, Expr, ExprKind, Pattern};

const RAGGED: &str = "the rows of an array must have one size, but these have {} and {}";

/// What a `for` runs over.
pub struct Rows<'m> {
    pub count: Id,
    source: Source<'m>,
}

enum Source<'m> {
    /// The integers from this one up, which need no array.
    Range(Id),
    Array(Value<'m>),
}

/// A comprehension whose first `for` has been staged.
struct Comprehension<'m> {
    element: &'m Expr,
    pattern: &'m Pattern,
    rows: Rows<'m>,
    clauses: &'m [Clause],
}

enum OpenClause {
    For(OpenLoop),
    If(Id),
}

/// The sizes of each leaf of a row.
type RowShapes = Vec<Vec<Id>>;

impl<'m> Stager<'m> {
    pub fn comprehension(&mut self, element: &'m Expr, clauses: &'m [Clause]) -> Result<Value<'m>> {
        let [Clause::For(pattern, over), clauses @ ..] = clauses else { return self.eval(element) };
        let code = Comprehension { element, pattern, rows: self.rows(over)?, clauses };
        let direct = self.stage_clauses(&code, |stager, open, row| {
            let shapes = row.leaves().into_iter().map(|leaf| stager.sizes(leaf)).collect_vec();
            let is_regular = shapes.iter().flatten().all(|&size| stager.build.is_outside(size, open));
            is_regular.then(|| stager.collect(&code, open, &row, &shapes)).transpose()
        })?;
        if let Some(array) = direct {
            return Ok(array);
        }
        // The rows' sizes come from inside the loop, so one loop finds them and a second fills the array.
        let shapes = self.with_printing(Printing::Dropped, |stager| {
            stager.stage_clauses(&code, |stager, open, row| Ok(Some(stager.measure(open, &row))))
        })?;
        let shapes = shapes.unwrap_or_default().into_iter();
        let shapes = shapes.map(|shape| shape.into_iter().map(|size| self.build.size(size)).collect()).collect();
        let array =
            self.stage_clauses(&code, |stager, open, row| stager.collect(&code, open, &row, &shapes).map(Some))?;
        Ok(array.unwrap_or_else(Value::unit))
    }

    pub fn range(&mut self, start: &'m Expr, end: &'m Expr) -> Result<Value<'m>> {
        let rows = self.range_rows(start, end)?;
        let array = self.tabulate(&[rows.count], |stager, index| {
            let row = stager.row(&rows, index[0])?;
            stager.as_leaf(&row)
        });
        array.map(Value::Leaf)
    }

    pub fn array_literal(&mut self, items: &'m [Expr]) -> Result<Value<'m>> {
        let rows: Vec<_> = items.iter().map(|item| self.eval(item)).try_collect()?;
        let Some(model) = rows.first() else {
            let zero = self.integer_literal(0);
            return self.tabulate(&[zero.id], |_, _| Ok(zero)).map(Value::Leaf);
        };
        let mut columns = vec![Vec::new(); self.data(model)?.len()];
        if columns.is_empty() {
            return self.expected("an element", model);
        }
        for (row, item) in rows.iter().zip(items) {
            let leaves = self.at(item.span, |stager| stager.align(row, model))?;
            columns.iter_mut().zip(leaves).for_each(|(column, leaf)| column.push(leaf));
        }
        let columns: Vec<_> = columns.iter().map(|column| self.stack(column)).try_collect()?;
        Ok(model.with_leaves(1, &mut columns.into_iter()))
    }

    pub fn rows(&mut self, over: &'m Expr) -> Result<Rows<'m>> {
        if let ExprKind::Range(start, end) = &over.kind {
            return self.range_rows(start, end);
        }
        let array = self.eval(over)?;
        match self.shape(&array).first() {
            Some(&count) => Ok(Rows { count, source: Source::Array(array) }),
            None => self.fail_at(over.span, StageError::NotIterable(self.describe(&array))),
        }
    }

    pub fn bind_row(&mut self, pattern: &'m Pattern, rows: &Rows<'m>, index: Id) -> Result<()> {
        let row = self.row(rows, index)?;
        self.bind_pattern(pattern, row, false)
    }

    fn row(&mut self, rows: &Rows<'m>, index: Id) -> Result<Value<'m>> {
        match &rows.source {
            Source::Range(start) => {
                let id = self.build.binary(BinaryOp::Add, *start, index);
                Ok(self.typed(id).into())
            }
            Source::Array(array) => self.at_indices(array, &[index]),
        }
    }

    fn range_rows(&mut self, start: &'m Expr, end: &'m Expr) -> Result<Rows<'m>> {
        let (start, end) = (self.integer(start)?, self.integer(end)?);
        let length = self.range_length(start, end)?;
        let length = self.build.without_clamps(length);
        Ok(Rows { count: self.build.size(length), source: Source::Range(start) })
    }

    /// `end - start`, or else 0 or an error where that would wrap.
    fn range_length(&mut self, start: Id, end: Id) -> Result<Id> {
        let (difference, length) =
            (ir::Expr::Binary(BinaryOp::Sub, end, start), self.build.binary(BinaryOp::Sub, end, start));
        let values = &self.build.values;
        if values.bounds(difference).is_some() {
            return Ok(length);
        }
        // The length of `i..i + 3` must stay a constant.
        let cancels = values.constant(start).is_none() && values[length].def != ir::Def::Scalar(difference);
        let may_sink = values[end].range.0 - values[start].range.1 < i64::MIN.into();
        let last = if may_sink && !cancels { self.build.binary(BinaryOp::Max, end, start) } else { end };
        let (zero, length) = (self.build.integer(0), self.build.binary(BinaryOp::Sub, last, start));
        let [ascends, is_positive] =
            [(start, last), (zero, length)].map(|(a, b)| self.build.binary(BinaryOp::Le, a, b));
        let agrees = self.build.binary(BinaryOp::Eq, ascends, is_positive);
        self.check(agrees, "the range from {} to {} is too wide to count", &[start, end]).map(|()| length)
    }

    /// Stages the loops and filters, with `finish` innermost. If that gives nothing, they are thrown away.
    fn stage_clauses<T>(
        &mut self,
        code: &Comprehension<'m>,
        finish: impl FnOnce(&mut Self, &OpenLoop, Value<'m>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let permits = Permits { outer_variables: Some(self.frame.variables.len()), ..Permits::default() };
        self.scoped(permits, |stager| {
            let outermost = stager.build.begin_loop(code.rows.count);
            stager.bind_row(code.pattern, &code.rows, outermost.index)?;
            let mut open = vec![OpenClause::For(outermost)];
            for clause in code.clauses {
                open.push(stager.open_clause(clause, &open)?);
            }
            let row = stager.eval(code.element)?;
            let row = stager.at(code.element.span, |stager| stager.map_leaves(&row, 0, Self::storable))?;
            let finished = finish(stager, &outermost, row)?;
            for clause in open.into_iter().rev() {
                match clause {
                    _ if finished.is_none() => drop(stager.build.suspend()),
                    OpenClause::For(open) => stager.build.end_loop(open),
                    OpenClause::If(condition) => {
                        let kept = stager.build.end_block(Vec::new());
                        stager.build.branch(condition, kept, Block::default());
                    }
                }
            }
            Ok(finished)
        })
    }

    fn open_clause(&mut self, clause: &'m Clause, outer: &[OpenClause]) -> Result<OpenClause> {
        match clause {
            Clause::If(condition) => {
                let condition = self.condition(condition, "if")?;
                self.open_side(condition, true);
                Ok(OpenClause::If(condition))
            }
            Clause::For(pattern, over) => {
                let rows = self.rows(over)?;
                self.at(over.span, |stager| stager.check_countable(rows.count, outer))?;
                let open = self.build.begin_loop(rows.count);
                self.bind_row(pattern, &rows, open.index)?;
                Ok(OpenClause::For(open))
            }
        }
    }

    /// Keeps a flat map's count from wrapping, by giving each row an equal share of what an `i64` holds.
    fn check_countable(&mut self, count: Id, outer: &[OpenClause]) -> Result<()> {
        let (mut share, one) = (self.build.integer(i64::MAX), self.build.integer(1));
        for clause in outer {
            if let OpenClause::For(open) = clause {
                let rows = self.build.binary(BinaryOp::Max, open.extent, one);
                share = self.build.binary(BinaryOp::FloorDiv, share, rows);
            }
        }
        let fits = self.build.binary(BinaryOp::Le, count, share);
        // Later passes multiply sizes that no row changes, so those are checked before the loop.
        let inner = match outer {
            [OpenClause::For(open), ..] if self.build.is_outside(fits, open) && self.build.is_outside(count, open) => {
                self.build.leave(open)
            }
            _ => Vec::new(),
        };
        let checked = self.check(fits, "{} elements for each row are too many to count", &[count]);
        self.build.reenter(inner);
        checked
    }

    /// Emits `row` to new arrays, whose rows have `shapes`.
    fn collect(
        &mut self,
        code: &Comprehension,
        open: &OpenLoop,
        row: &Value<'m>,
        shapes: &RowShapes,
    ) -> Result<Value<'m>> {
        if shapes.is_empty() {
            return Ok(Value::unit());
        }
        let (position, count) = match code.clauses {
            [] => (open.index, open.extent),
            _ => {
                let (counter, one) =
                    (self.build.reduce_sink(open, BinaryOp::Add, ScalarType::I64, &[]), self.build.integer(1));
                (self.build.emit_running(counter.id, &[one])[0], counter.results[0])
            }
        };
        let mut columns = Vec::new();
        for (leaf, shape) in row.leaves().into_iter().zip(shapes) {
            for (own, &size) in self.sizes(leaf).into_iter().zip(shape) {
                self.same_size(own, size, RAGGED)?;
            }
            let sink = self.build.write_sink(open, leaf.element.ty(), &[&[count], &shape[..]].concat());
            self.emit_all(sink.id, &[position], leaf, shape)?;
            columns.push(Leaf { id: sink.results[0], ..leaf });
        }
        Ok(row.with_leaves(1, &mut columns.into_iter()))
    }

    /// The greatest size that each axis has in any row, once the loop has ended.
    fn measure(&mut self, open: &OpenLoop, row: &Value) -> RowShapes {
        let mut shapes = row.leaves().into_iter().map(|leaf| self.sizes(leaf)).collect_vec();
        for size in shapes.iter_mut().flatten() {
            if !self.build.is_outside(*size, open) {
                let kind = SinkKind::Reduce {
                    operator: Operator::Binary(BinaryOp::Max),
                    identity: vec![self.build.integer(0)],
                };
                let greatest = self.build.sink(open, kind, &[ScalarType::I64], &[]);
                self.build.emit(greatest.id, &[], &[*size]);
                *size = greatest.results[0];
            }
        }
        shapes
    }

    /// The array whose rows are `rows`, of which there is at least one, and which have one rank.
    fn stack(&mut self, rows: &[Leaf]) -> Result<Leaf> {
        let model = rows.iter().try_fold(rows[0], |model, &row| self.mix(model, row))?;
        let element = model.element;
        let mut shape = self.sizes(rows[0]);
        if shape.is_empty() {
            let elements = rows.iter().map(|&row| Ok(self.convert(row, element)?.id)).collect::<Result<_>>()?;
            let vector = self.build.vector(elements);
            return Ok(self.like(model, vector));
        }
        for &row in rows {
            for (size, own) in shape.iter_mut().zip(self.sizes(row)) {
                *size = self.same_size(*size, own, RAGGED)?;
            }
        }
        let (count, nest) = (self.build.integer(rows.len() as i64), self.open_nest(&shape)?);
        let sink = self.build.write_sink(&nest.loops[0], element.ty(), &[&[count], &shape[..]].concat());
        for (position, &row) in rows.iter().enumerate() {
            let (position, scalar) = (self.build.integer(position as i64), self.read(row, &nest.indices));
            let scalar = self.convert(scalar, element)?;
            self.build.emit(sink.id, &[&[position], &nest.indices[..]].concat(), &[scalar.id]);
        }
        self.close_nest(nest);
        Ok(self.like(model, sink.results[0]))
    }
}
