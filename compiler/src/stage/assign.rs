//! Assignment: a variable's new value is its old one with a part replaced.

use super::index::{Key, Selection};
use super::scope::Meaning;
use super::value::{Group, Leaf, Value};
use super::{Result, StageError, Stager};
use crate::ir::SinkKind;
use crate::syntax::ast::{BinaryOp, Expr, ExprKind, Name};

/// One step from a variable towards the part that is assigned.
enum Step<'m> {
    Field(&'m Name),
    Index(Vec<Key>),
}

/// What happens to that part.
struct Change<'m> {
    op: Option<BinaryOp>,
    value: Value<'m>,
}

impl<'m> Stager<'m> {
    pub fn assign(&mut self, target: &'m Expr, op: Option<BinaryOp>, value: Value<'m>) -> Result<()> {
        match &target.kind {
            ExprKind::Name(name) if name == "_" && op.is_none() => Ok(()),
            ExprKind::Tuple(targets) if op.is_none() => {
                let parts = self.unpack(&value, targets.len())?;
                targets.iter().zip(parts).try_for_each(|(target, part)| self.assign(target, None, part))
            }
            _ => {
                let mut steps = Vec::new();
                let (name, slot) = self.path(target, &mut steps)?;
                let old = self.frame.variables[slot].clone();
                let new = self.changed(&old, &steps, Vec::new(), false, &Change { op, value })?;
                self.label(&new, name, target.span);
                self.frame.variables[slot] = new;
                self.frame.assignments += 1;
                Ok(())
            }
        }
    }

    /// `array` with the selected cells replaced by `value`, which repeats as an operand would.
    pub fn store(&mut self, array: &Value<'m>, selection: &Selection, value: &Value<'m>) -> Result<Value<'m>> {
        let (array_rank, value_rank) = (self.shape(array).len(), self.shape(value).len());
        let mut leaves = self.align_fields(value, array)?.into_iter();
        self.map_leaves(array, 0, |stager, base| {
            let leaf = leaves.next().unwrap_or(base);
            let shape = [&selection.shape, &stager.sizes(base)[selection.axes()..]].concat();
            let is_table = matches!(value, Value::Group(_)) && value_rank > 0;
            if stager.rank(leaf) > shape.len()
                || is_table && stager.rank(leaf) - value_rank != stager.rank(base) - array_rank
            {
                let target = stager.take(array, selection)?;
                return stager.mismatch(value, &target);
            }
            stager.check_repeats(leaf, &shape)?;
            let leaf = stager.widen(leaf, base.element.ty())?;
            let is_same_for_all = stager.rank(leaf) <= shape.len() - selection.shape.len();
            if selection.may_repeat_cells() && !is_same_for_all {
                stager.scatter(base, selection, leaf)
            } else {
                stager.overwrite(base, selection, leaf)
            }
        })
    }

    /// Stages the subscripts of a target, and gives its variable's name and slot.
    fn path(&mut self, target: &'m Expr, steps: &mut Vec<Step<'m>>) -> Result<(&'m str, usize)> {
        self.at(target.span, |stager| match &target.kind {
            ExprKind::Name(name) => Ok((name.as_str(), stager.writable(name)?)),
            ExprKind::Field(inner, field) => stager.path(inner, steps).inspect(|_| steps.push(Step::Field(field))),
            ExprKind::Index(inner, subscripts) => {
                let variable = stager.path(inner, steps)?;
                steps.push(Step::Index(stager.keys(subscripts)?));
                Ok(variable)
            }
            _ => stager.fail(StageError::NotAssignable),
        })
    }

    fn writable(&self, name: &str) -> Result<usize> {
        let Some(binding) = self.frame.binding(name) else { return self.fail(StageError::Undeclared(name.to_owned())) };
        let (name, declared) = (name.to_owned(), binding.span);
        match binding.meaning {
            Meaning::Variable(slot) if slot >= self.frame.permits.outer_variables.unwrap_or(0) => Ok(slot),
            Meaning::Variable(_) => self.fail(StageError::SharedWrite { name, declared, inside: "comprehension" }),
            Meaning::Captured(_) => self.fail(StageError::SharedWrite { name, declared, inside: "closure" }),
            Meaning::Fixed(_) => self.fail(StageError::Immutable(name, declared)),
        }
    }

    /// `old` after `change` to what `keys` and then `steps` name. Subscripts are put off past fields and joined, so
    /// that `t[i].x[j] = v` writes one element of one column.
    fn changed(
        &mut self,
        old: &Value<'m>,
        steps: &[Step<'m>],
        mut keys: Vec<Key>,
        is_column: bool,
        change: &Change<'m>,
    ) -> Result<Value<'m>> {
        let Some((step, rest)) = steps.split_first() else { return self.changed_part(old, &keys, is_column, change) };
        let names_one_row = keys.iter().all(|key| matches!(key, Key::At(_)));
        let changed_field = |stager: &mut Self, group: &Group<'m>, position: usize, keys| {
            let mut fields = group.fields.clone();
            fields[position] = stager.changed(&fields[position], rest, keys, group.rank > 0, change)?;
            Ok(Value::group(group.names.clone(), fields, group.rank))
        };
        self.at(self.span, |stager| match (step, old) {
            (Step::Field(field), _) => {
                let (group, position) = stager.find_field(old, field)?;
                if keys.len() > group.rank {
                    stager.selection(old, &keys)?;
                }
                changed_field(stager, group, position, keys)
            }
            (Step::Index(more), Value::Group(group))
                if matches!(more[..], [Key::At(_)])
                    && group.names.is_empty()
                    && names_one_row
                    && keys.len() == group.rank =>
            {
                let position = stager.tuple_range(group.fields.len(), more[0])?.start;
                changed_field(stager, group, position, keys)
            }
            (Step::Index(more), _) if names_one_row => {
                keys.extend(more);
                stager.changed(old, rest, keys, is_column, change)
            }
            (Step::Index(_), _) => {
                let selection = stager.selection(old, &keys)?;
                if selection.may_repeat_cells() && change.op.is_some() {
                    return stager.fail(StageError::UpdateThroughIndices);
                }
                let part = stager.take(old, &selection)?;
                let part = stager.changed(&part, steps, Vec::new(), false, change)?;
                stager.store(old, &selection, &part)
            }
        })
    }

    fn changed_part(
        &mut self,
        old: &Value<'m>,
        keys: &[Key],
        is_column: bool,
        change: &Change<'m>,
    ) -> Result<Value<'m>> {
        if let (&[Key::Mask(mask)], None, &Value::Leaf(base), &Value::Leaf(fill)) =
            (keys, change.op, old, &change.value)
            && self.rank(fill) == 0
            && self.rank(mask) == self.rank(base)
        {
            self.check_mask(mask, old, 0)?;
            let fill = self.widen(fill, base.element.ty())?;
            let filled = self.select(mask, fill, base)?;
            return Ok(Leaf { id: filled.id, ..base }.into());
        }
        let selection = if keys.is_empty() { Selection::default() } else { self.selection(old, keys)? };
        let value = match change.op {
            None => change.value.clone(),
            Some(_) if selection.may_repeat_cells() => return self.fail(StageError::UpdateThroughIndices),
            Some(op) => {
                let part = if keys.is_empty() { old.clone() } else { self.take(old, &selection)? };
                self.binary(op, &part, &change.value)?
            }
        };
        // Only a whole variable or a record's field may change its sizes.
        if !keys.is_empty() || is_column {
            return self.store(old, &selection, &value);
        }
        let leaves = self.align(&value, old)?.into_iter().zip(old.leaves());
        let leaves = leaves.map(|(new, old)| Ok(Leaf { origin: old.origin, ..self.widen(new, old.element.ty())? }));
        Ok(old.with_leaves(0, &mut leaves.collect::<Result<Vec<_>>>()?.into_iter()))
    }

    /// Writes cells in any order: they are distinct, or all get the same value.
    fn overwrite(&mut self, base: Leaf, selection: &Selection, value: Leaf) -> Result<Leaf> {
        let (sizes, mut nest) = (self.sizes(base), self.open_nest(&selection.shape)?);
        // A row's index is checked once, and not for each of its cells.
        let (mut cell, row) = (self.locate(selection, &nest.indices)?, self.open_nest(&sizes[selection.axes()..])?);
        cell.extend(&row.indices);
        nest.indices.extend(row.indices);
        nest.loops.extend(row.loops);
        let scalar = self.read_repeated(value, &nest.indices).id;
        let id = match nest.loops.first() {
            None => self.build.update(base.id, &cell, scalar),
            Some(open) => {
                let sink = self.build.sink(open, SinkKind::Write { base: Some(base.id) }, &[base.element.ty()], &sizes);
                self.build.emit(sink.id, &cell, &[scalar]);
                sink.results[0]
            }
        };
        self.close_nest(nest);
        Ok(Leaf { id, ..base })
    }

    /// Writes cells that may repeat, where the last write wins.
    fn scatter(&mut self, base: Leaf, selection: &Selection, value: Leaf) -> Result<Leaf> {
        let positions = self.tabulate(&selection.shape, |stager, indices| {
            let cell = stager.locate(selection, indices)?;
            let position = stager.flat_position(&cell, &selection.sizes);
            Ok(stager.typed(position))
        })?;
        let shape = [&selection.shape, &self.sizes(base)[selection.axes()..]].concat();
        let rows = self.tabulate(&shape, |stager, indices| Ok(stager.read_repeated(value, indices)))?;
        let axes = self.integer_literal(selection.axes() as i128);
        let result = self.call_library("scatter_cells", [base, axes, positions, rows].map(Value::Leaf).to_vec())?;
        Ok(Leaf { id: self.as_leaf(&result)?.id, ..base })
    }
}
