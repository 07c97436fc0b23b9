//! The functions that only the prelude can name. They trust it: what a user may get wrong, the prelude checks first.
//!
//! A leaf is a scalar or an array of scalars; the leaves of a table are its columns. `name`s and `message`s are known
//! strings. The prelude also leans on what anyone may do with a tuple: `len(t)`, and `t[i]` and `t[a:b]` at known places.
//!
//! | Primitive | Gives |
//! |---|---|
//! | `__kind(x)` | `"bool" "integer" "float" "str"` for a leaf, else `"tuple" "record" "table" "function" "type" "None"` |
//! | `__type(leaf)`, `__type_name(leaf)` | Its element type, to call or pass to `zeros`; the same as `"f32"` |
//! | `__shape(x)` | A tuple of the sizes of an array or a table, empty for anything else |
//! | `__fields(x)`, `__count(x)` | A tuple of a tuple's, record's or table's own fields; how many those are |
//! | `__leaves(x)` | A tuple of all its leaves |
//! | `__map_leaves(f, x, more...)` | `x` with each leaf replaced by `f(leaf, the matching leaves of more...)` |
//! | `__map_fields(f, tuple)` | A tuple of `f` of each field, which may be any value |
//! | `__table(tuple)` | The table with these columns, whose lengths are equal |
//! | `__known(x)` | Whether its scalars are known at staging |
//! | `__common(a, b)` | Both, with matching leaves converted to their mix; ranks may differ |
//! | `__settle(start, step)` | `start`, converted to types that hold what `step` makes of it |
//! | `__as_weak_as(x, model)` | `x`, with each `f64` leaf weak if `model`'s is |
//! | `__filled(T, number)` | The value of type `T` whose scalars are all `number` |
//! | `__at(x, indices...)` | A row or an element, unchecked |
//! | `__permute(places, xs)` | `xs`, which holds no rows, with `xs[i]` moved to `places[i]`: an unchecked permutation |
//! | `__lay(n, count, f)` | `n` elements, from `(start, vector) = f(i)` for each `i` in `0..count`. These fill it, unchecked |
//! | `__elementwise(f, leaves...)` | `f` of each element, with operands lined up as for an operator |
//! | `__unary(name, x)` | `abs`, `popcount`, or a function of floats such as `exp`, elementwise |
//! | `__binary(name, a, b)` | `min`, `max`, `fmod` or `atan2`, elementwise |
//! | `__select(c, a, b)` | `where`, on leaves |
//! | `__bitcast(T, x)` | The same bits as a type of that width. A `str` is an `i32` position in the dictionary |
//! | `__dictionary()` | `(bytes, offsets)`: string `c` is `bytes[offsets[c]:offsets[c + 1]]`; the strings ascend |
//! | `__bytes(text)` | A tuple of the bytes of a known string |
//! | `__reduce(how, xs, axes)` | What the first `axes` axes hold, combined |
//! | `__bucket(how, k, keys, xs)` | For each key in `0..k`, its rows combined; keys are checked |
//! | `__scan(xs, init, op)` | An inclusive scan along the first axis, of each scalar of a row on its own |
//! | `__beside(x, f)` | `f(x)`, built outside the loops that do not change `x`. `f` cannot fail, and captures nothing |
//! | `__is_nested()` | Whether this is inside a parallel loop or an operator |
//! | `__offers(name)` | Whether the target has the [`Feature`] of that name. Where `__is_nested()`, only `gpu` or `local` |
//! | `__offers(name, margin)` | The same, if the sizes being compiled for also leave the `i64` `margin` at 0 or more |
//! | `__expects(margin)` | Whether those sizes do, on any target and at any depth |
//! | `__with_front(x, axis, f)` | `x`. Where that axis is then sliced to `:k`, `f(that slice, k)` takes the slice's place |
//! | `__native(name, arrays, models)` | Where it is offered, its results: a tuple with the types and shapes of `models` |
//! | `__check(c, message, scalars...)` | Stops the run unless `c`; each `{}` shows a scalar, and `$` the function called |
//! | `__refuse(message, hint, values...)` | Stops staging; each `{}` shows a value's type, and `$` the function called |
//! | `__without_print(place, f)` | `f()`, in which `print` is an error that names `place` |
//! | `__print(tuple)`, `__assert(c, why)` | `print` and `assert` |
//! | `__warn(values...)` | Warns about the user's line, in what `print` would write |
//!
//! `how` is one of `"add" "mul" "min" "max" "and" "or" "argmin" "argmax"`, which take each scalar of a row on its own,
//! or `(init, op)`. With an `op`, there and in `__scan`, elements hold no arrays and have exactly the types of `init`.

use std::rc::Rc;

use itertools::Itertools;
use raddle_value::{Routine, ScalarType};

use super::element::Element;
use super::reduce::{Buckets, Combine};
use super::repeat::with_ids;
use super::value::{Id, Leaf, Value};
use super::{Printing, Result, StageError, Stager};
use crate::ir::{BinaryOp, Expr, Feature, InputSource, OpenLoop, UnaryOp};
use crate::signature::NamedType;

impl<'m> Stager<'m> {
    pub fn primitive(&mut self, name: &str, arguments: &[Value<'m>]) -> Result<Value<'m>> {
        Ok(match (name, arguments) {
            ("__kind", [x]) => self.text(kind(x)).into(),
            ("__type", [x]) => Value::Type(NamedType::Scalar(self.as_leaf(x)?.element.ty())),
            ("__type_name", [x]) => self.text(self.as_leaf(x)?.element.ty().name()).into(),
            ("__shape", [x]) => Value::tuple(self.shape(x).into_iter().map(|size| self.typed(size))),
            ("__fields", [Value::Group(group)]) => Value::tuple(group.fields.clone()),
            ("__count", [Value::Group(group)]) => self.integer_literal(group.fields.len() as i128).into(),
            ("__leaves", [x]) => Value::tuple(self.data(x)?),
            ("__map_leaves", [f, x, more @ ..]) => self.map_matching_leaves(f, x, more)?,
            ("__map_numbered_leaves", [f, x]) => {
                let mut positions = 0..;
                self.map_leaves(x, 0, |stager, leaf| {
                    let position = stager.integer_literal(positions.next().unwrap_or(0));
                    stager.call_on_leaves(f, vec![position, leaf])
                })?
            }
            ("__map_fields", [f, Value::Group(tuple)]) => {
                let fields: Vec<_> =
                    tuple.fields.iter().map(|field| self.call(f, vec![field.clone()])).try_collect()?;
                Value::tuple(fields)
            }
            ("__table", [Value::Group(columns)]) => Value::group(columns.names.clone(), columns.fields.clone(), 1),
            ("__known", [x]) => self.boolean(self.is_known(x)).into(),
            ("__common", [a, b]) => Value::tuple([self.mixed_with(a, b)?, self.mixed_with(b, a)?]),
            ("__settle", [start, step]) => self.settle(start, step)?,
            ("__as_weak_as", [x, model]) => self.as_weak_as(x, model)?,
            ("__filled", [ty, fill]) => self.filled_like(ty, self.known_integer(fill).unwrap_or(0))?,
            ("__at", [x, indices @ ..]) => {
                let indices: Vec<_> = indices.iter().map(|index| self.as_integer(index)).try_collect()?;
                self.at_indices(x, &indices)?
            }
            ("__permute", [Value::Leaf(places), xs]) => self.permute(*places, xs)?,
            ("__lay", [length, count, f]) => self.lay_runs(length, count, f)?,
            ("__elementwise", [f, operands @ ..]) => self.call_elementwise(f, operands)?.into(),
            ("__unary", [name, x]) => self.unary_function(&self.name(name)?, self.as_number(x)?)?.into(),
            ("__binary", [name, a, b]) => self.binary_function(&self.name(name)?, a, b)?.into(),
            ("__select", [c, a, b]) => self.select(self.as_leaf(c)?, self.as_leaf(a)?, self.as_leaf(b)?)?.into(),
            ("__bitcast", [Value::Type(NamedType::Scalar(ty)), x]) => self.bitcast(*ty, self.as_leaf(x)?)?.into(),
            ("__dictionary", []) => Value::tuple([
                self.dictionary_part(InputSource::DictionaryBytes, ScalarType::U8),
                self.dictionary_part(InputSource::DictionaryOffsets, ScalarType::I64),
            ]),
            ("__bytes", [text]) => Value::tuple(self.name(text)?.bytes().map(|byte| self.integer_literal(byte.into()))),
            ("__reduce", [how, xs, axes]) => {
                self.reduce(&self.how(how)?, xs, self.known_integer(axes).unwrap_or(1) as usize, None)?
            }
            ("__bucket", [how, count, Value::Leaf(keys), xs]) => {
                let count = self.as_integer(count)?;
                let buckets = Buckets { count: self.build.size(count), keys: *keys };
                self.reduce(&self.how(how)?, xs, 1, Some(buckets))?
            }
            ("__scan", [xs, init, op]) => self.scan(xs, init, op)?,
            ("__beside", [x, f]) => {
                let inner = self.build.leave_to(x.leaves().iter().map(|leaf| leaf.id));
                let made = self.call(f, vec![x.clone()]);
                self.build.reenter(inner);
                made?
            }
            ("__is_nested", []) => self.boolean(self.build.is_in_parallel()).into(),
            ("__offers", [name, ..])
                if self.build.is_in_parallel() && !matches!(&*self.name(name)?, "gpu" | "local") =>
            {
                self.boolean(false).into()
            }
            ("__offers", [name, margin @ ..]) => {
                let feature = match &*self.name(name)? {
                    "local" => Feature::Local,
                    "gpu" => Feature::Gpu,
                    "cluster" => Feature::Cluster,
                    _ => Feature::Routine(self.routine(name)?),
                };
                let margin = match margin {
                    [margin] => self.as_integer(margin)?,
                    _ => self.build.integer(0),
                };
                let offers = self.build.offers(feature, margin);
                self.typed(offers).into()
            }
            ("__expects", [margin]) => {
                let margin = self.as_integer(margin)?;
                let expects = self.build.offers(Feature::Any, margin);
                self.typed(expects).into()
            }
            ("__with_front", [x, axis, f]) => {
                self.offer_front(x, self.known_integer(axis).unwrap_or(0) as usize, f);
                x.clone()
            }
            ("__native", [name, arrays, models]) => self.call_native(self.routine(name)?, arrays, models)?,
            ("__without_print", [place, f]) => {
                self.with_printing(Printing::Refused(self.name(place)?), |stager| stager.call(f, Vec::new()))?
            }
            _ => return self.effect(name, arguments).map(|()| Value::unit()),
        })
    }

    fn effect(&mut self, name: &str, arguments: &[Value<'m>]) -> Result<()> {
        match (name, arguments) {
            ("__check", [condition, message, values @ ..]) => {
                let values: Vec<_> =
                    values.iter().map(|value| self.as_leaf(value).map(|leaf| leaf.id)).try_collect()?;
                self.check(self.as_condition(condition, "__check")?, &self.message(message)?, &values)
            }
            ("__refuse", [message, hint, values @ ..]) => {
                let show = |message: String, value| message.replacen("{}", &self.describe(value), 1);
                self.fail(StageError::Refused(values.iter().fold(self.message(message)?, show), self.message(hint)?))
            }
            ("__print", [Value::Group(values)]) => self.print(&values.fields),
            ("__warn", words) => self.write_line(words, Some(self.build.span)),
            ("__assert", [condition, why]) => self.assert(condition, why),
            _ => self.unknown_name(name),
        }
    }

    fn name(&self, value: &Value) -> Result<Rc<str>> {
        self.known_text(value).map_or_else(|| self.expected("a string that is known at compile time", value), Ok)
    }

    fn message(&self, value: &Value) -> Result<String> {
        Ok(self.name(value)?.replace('$', self.library_function().unwrap_or_default()))
    }

    fn as_number(&self, value: &Value) -> Result<Leaf> {
        match value {
            Value::Leaf(leaf) if leaf.element.ty() != ScalarType::Str => Ok(*leaf),
            _ => self.expected("a number or an array of numbers", value),
        }
    }

    fn how(&self, how: &Value<'m>) -> Result<Combine<'m>> {
        use BinaryOp::*;
        if let Some([init, op]) = how.as_tuple() {
            return Ok(Combine::Custom { op: op.clone(), init: init.clone() });
        }
        let name = self.name(how)?;
        Ok(match [Add, Mul, Min, Max, And, Or].into_iter().find(|op| *op.name() == *name) {
            Some(op) => Combine::BuiltIn(op),
            None => Combine::Position { greatest: &*name == "argmax" },
        })
    }

    fn routine(&self, name: &Value) -> Result<Routine> {
        let name = self.name(name)?;
        Routine::ALL.into_iter().find(|routine| routine.name() == *name).map_or_else(|| self.unknown_name(&name), Ok)
    }

    fn call_native(&mut self, routine: Routine, arrays: &Value<'m>, models: &Value<'m>) -> Result<Value<'m>> {
        let arguments = self.data(arrays)?.iter().map(|leaf| leaf.id).collect();
        let types = self.data(models)?.into_iter().map(|model| (model.element.ty(), self.sizes(model))).collect_vec();
        Ok(with_ids(models, &self.build.call_native(routine, arguments, types)))
    }

    fn unary_function(&mut self, name: &str, x: Leaf) -> Result<Leaf> {
        use UnaryOp::*;
        let ops = [
            Abs, Popcount, Floor, Ceil, Round, Sqrt, Rsqrt, Exp, Expm1, Log, Log1p, Log2, Log10, Sin, Cos, Tan, Asin,
            Acos, Atan, Tanh, Erf,
        ];
        let Some(op) = ops.into_iter().find(|op| op.name() == name) else { return self.unknown_name(name) };
        self.elementwise([x], |stager, [x]| match (op, x.element) {
            (Abs, Element::Literal { low, high }) if low == high => Ok(stager.integer_literal(low.saturating_abs())),
            (Abs, Element::Literal { low, high }) => {
                stager.apply_unary(op, x, Element::Literal { low: 0, high: high.max(-low) })
            }
            (Abs, element) => stager.apply_unary(op, x, element.promoted()),
            // A count of bits is small enough for whichever type it meets.
            (Popcount, element) => {
                let count = stager.apply_unary(op, x, element.promoted().settled())?;
                stager.cast(count, Element::Literal { low: 0, high: 64 })
            }
            (_, element) => stager.apply_unary(op, x, element.as_float()),
        })
    }

    fn binary_function(&mut self, name: &str, a: &Value, b: &Value) -> Result<Leaf> {
        use BinaryOp::*;
        let Some(op) = [Min, Max, Fmod, Atan2].into_iter().find(|op| op.name() == name) else {
            return self.unknown_name(name);
        };
        let operands =
            if op.reduces() { [self.as_leaf(a)?, self.as_leaf(b)?] } else { [self.as_number(a)?, self.as_number(b)?] };
        self.elementwise(operands, |stager, [a, b]| {
            let mix = stager.mix(a, b)?.element;
            stager.apply_binary(op, a, b, if op.reduces() { mix } else { mix.as_float() })
        })
    }

    fn bitcast(&mut self, ty: ScalarType, x: Leaf) -> Result<Leaf> {
        self.elementwise([x], |stager, [x]| {
            let id = stager.build.scalar(Expr::Bitcast(ty, x.id));
            Ok(stager.typed(id))
        })
    }

    fn permute(&mut self, places: Leaf, xs: &Value<'m>) -> Result<Value<'m>> {
        let count = self.shape(xs)[0];
        let open = self.build.begin_loop(count);
        let place = self.read(places, &[open.index]).id;
        let moved = self.emit_at(xs, &open, (&open, count, place));
        self.build.end_loop(open);
        moved
    }

    fn lay_runs(&mut self, length: &Value<'m>, count: &Value<'m>, f: &Value<'m>) -> Result<Value<'m>> {
        let (length, count) = (self.as_integer(length)?, self.as_integer(count)?);
        let runs = self.build.begin_loop(count);
        let run = self.call(f, vec![self.typed(runs.index).into()])?;
        let Some([start, vector]) = run.as_tuple() else { return self.expected("a start and a vector", &run) };
        let (start, open) = (self.as_integer(start)?, self.build.begin_loop(self.shape(vector)[0]));
        let place = self.build.binary(BinaryOp::Add, start, open.index);
        let laid = self.emit_at(vector, &open, (&runs, length, place));
        self.build.end_loop(open);
        self.build.end_loop(runs);
        laid
    }

    /// Writes the current element of `xs` to one place of a new vector, which an enclosing loop makes.
    fn emit_at(
        &mut self,
        xs: &Value<'m>,
        open: &OpenLoop,
        (maker, length, place): (&OpenLoop, Id, Id),
    ) -> Result<Value<'m>> {
        self.map_leaves(xs, 0, |stager, column| {
            let sink = stager.build.write_sink(maker, column.element.ty(), &[length]);
            let element = stager.read(column, &[open.index]).id;
            stager.build.emit(sink.id, &[place], &[element]);
            Ok(Leaf { id: sink.results[0], ..column })
        })
    }

    fn call_elementwise(&mut self, f: &Value<'m>, operands: &[Value<'m>]) -> Result<Leaf> {
        let operands: Vec<_> = operands.iter().map(|operand| self.as_leaf(operand)).try_collect()?;
        self.elementwise_many(&operands, |stager, scalars| stager.call_on_leaves(f, scalars))
    }

    fn call_on_leaves(&mut self, f: &Value<'m>, leaves: Vec<Leaf>) -> Result<Leaf> {
        let result = self.call(f, leaves.into_iter().map(Value::Leaf).collect())?;
        self.as_leaf(&result)
    }

    fn map_matching_leaves(&mut self, f: &Value<'m>, x: &Value<'m>, more: &[Value<'m>]) -> Result<Value<'m>> {
        let mut more: Vec<_> =
            more.iter().map(|other| self.align_fields(other, x).map(Vec::into_iter)).try_collect()?;
        self.map_leaves(x, 0, |stager, leaf| {
            stager.call_on_leaves(f, [leaf].into_iter().chain(more.iter_mut().flat_map(Iterator::next)).collect())
        })
    }

    fn mixed_with(&mut self, x: &Value<'m>, other: &Value<'m>) -> Result<Value<'m>> {
        let mut others = self.align_fields(other, x)?.into_iter();
        self.map_leaves(x, 0, |stager, leaf| {
            stager.convert_like(leaf, stager.mix(leaf, others.next().unwrap_or(leaf))?)
        })
    }

    fn as_weak_as(&mut self, x: &Value<'m>, model: &Value<'m>) -> Result<Value<'m>> {
        let mut models = self.align_fields(model, x)?.into_iter();
        self.map_leaves(x, 0, |_, leaf| match (leaf.element.ty(), models.next().map(|model| model.element)) {
            (ScalarType::F64, Some(element @ Element::Weak)) => Ok(Leaf { element, ..leaf }),
            _ => Ok(leaf),
        })
    }

    /// `ty` is a type, or a tuple or record of types.
    fn filled_like(&mut self, ty: &Value<'m>, fill: i128) -> Result<Value<'m>> {
        match ty {
            Value::Type(ty) => self.filled(*ty, fill),
            Value::Group(group) if ty.leaves().is_empty() && !ty.is_unit() => {
                let fields = group.fields.iter().map(|field| self.filled_like(field, fill)).try_collect()?;
                self.bounded_group(group.names.clone(), fields)
            }
            _ => self.fail(StageError::NeedsType(self.describe(ty))),
        }
    }

    fn dictionary_part(&mut self, source: InputSource, element: ScalarType) -> Leaf {
        let existing = self.build.interface.inputs.iter().find(|input| input.source == source).map(|input| input.value);
        let id = existing.unwrap_or_else(|| self.build.input(source, element, &[None]));
        self.typed(id)
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Leaf(leaf) => match leaf.element.ty() {
            ty if ty.is_float() => "float",
            ty if ty.is_integer() => "integer",
            ty => ty.name(),
        },
        Value::Group(group) if group.rank > 0 => "table",
        Value::Group(group) if group.names.is_empty() => "tuple",
        Value::Group(_) => "record",
        Value::Function(_) => "function",
        Value::Type(_) => "type",
        Value::None => "None",
    }
}
