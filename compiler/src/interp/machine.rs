//! Executes nodes. No block is entered twice at once, so each value and each sink has one slot.

use std::rc::Rc;

use raddle_value::{Array, Scalar};

use super::buffer::Buffer;
use super::lifetimes::{Plan, Step};
use super::sink::{OpenSink, Rule};
use super::{Host, Stop};
use crate::ir::{Def, Feature, Loop, Op, Program, Repeat, Role, Sink, SinkId, SinkKind, Value, Values};

pub struct Machine<'a> {
    values: &'a Values,
    host: &'a mut dyn Host,
    scalars: Vec<Scalar>,
    arrays: Vec<Option<Rc<Buffer>>>,
    sinks: Vec<Option<OpenSink<'a>>>,
    /// Values on their way from a block's results, or to a loop's state.
    passing: Vec<Datum>,
}

#[derive(Clone)]
enum Datum {
    Scalar(Scalar),
    Array(Rc<Buffer>),
}

impl<'a> Machine<'a> {
    pub fn run(program: &Program, inputs: &[Array], host: &mut dyn Host) -> Result<Vec<Array>, Stop> {
        let values = &program.values;
        let given: Vec<_> = program.interface.inputs.iter().map(|input| input.value).collect();
        if inputs.len() != given.len() {
            return Err(Stop::Internal(format!("{} inputs are given for {}", inputs.len(), given.len())));
        }
        let plan = Plan::new(values, &program.body, &given);
        let (scalars, arrays) = (vec![false.into(); values.count()], vec![None; values.count()]);
        let mut machine = Machine { values, host, scalars, arrays, sinks: Vec::new(), passing: Vec::new() };
        values.constants().for_each(|(scalar, value)| machine.scalars[value.index()] = scalar);
        for (&value, input) in given.iter().zip(inputs) {
            machine.bind_buffer(value, Buffer::from_array(input)?)?;
        }
        machine.block(&plan)?;
        let leaves = machine.passing.into_iter().map(|result| match result {
            Datum::Scalar(scalar) => scalar.into(),
            Datum::Array(buffer) => buffer.to_array(),
        });
        Ok(leaves.collect())
    }

    /// Leaves the block's results on top of `passing`.
    fn block(&mut self, plan: &'a Plan) -> Result<(), Stop> {
        self.release(&plan.unused);
        for step in &plan.steps {
            self.step(step)?;
            self.release(&step.dead);
        }
        self.pass(plan.results)?;
        self.release(&plan.returned);
        Ok(())
    }

    fn step(&mut self, step: &'a Step) -> Result<(), Stop> {
        let results = &step.node.results;
        match &step.node.op {
            Op::Scalar(expr) => self.bind_scalar(results[0], expr.map(|operand| self.scalar(operand)).evaluate()),
            Op::Read { array, indices } => {
                let buffer = self.array(*array)?;
                self.bind_scalar(results[0], buffer.get(self.position(buffer, indices)?))
            }
            Op::Vector(elements) => {
                let mut buffer = Buffer::zeros(self.values[results[0]].element, vec![elements.len()])?;
                elements.iter().enumerate().for_each(|(at, &element)| buffer.set(at, self.scalar(element)));
                self.bind_buffer(results[0], buffer)
            }
            Op::Update { array, indices, value } => {
                let shared = self.array(*array)?.clone();
                self.release(&step.taken);
                let mut buffer = Buffer::unshared(shared)?;
                buffer.set(self.position(&buffer, indices)?, self.scalar(*value));
                self.bind_buffer(results[0], buffer)
            }
            Op::Loop(parallel) => self.parallel(parallel, step),
            Op::Emit { sink, indices, values } => self.emit(*sink, indices, values, results),
            Op::If { condition, .. } => {
                self.block(&step.blocks[usize::from(!self.holds(*condition))])?;
                self.receive(results)
            }
            Op::Repeat(repeat) => self.repeat(repeat, step),
            Op::Check { condition, .. } if self.holds(*condition) => Ok(()),
            Op::Check { site, values, .. } => Err(Stop::Fault { site: *site, values: self.words(values)? }),
            Op::Print { site, values } => {
                let words = self.words(values)?;
                self.host.print(*site, &words).continue_value().ok_or(Stop::Interrupted)
            }
            Op::Extern { function, arguments } => {
                let arguments = self.scalars_of(arguments);
                let result = self.host.call_extern(*function, &arguments);
                self.bind_scalar(results[0], result)
            }
            Op::Offers { feature, margin } => self.bind_scalar(
                results[0],
                (matches!(feature, Feature::Routine(_) | Feature::Any) && self.integer(*margin) >= 0).into(),
            ),
            Op::Native { routine, arguments, shapes } => {
                let arguments =
                    arguments.iter().map(|&array| self.array(array).cloned()).collect::<Result<Vec<_>, _>>()?;
                let empty =
                    |(&result, shape): (_, &Vec<_>)| Buffer::zeros(self.values[result].element, self.sizes(shape)?);
                let mut buffers = results.iter().zip(shapes).map(empty).collect::<Result<Vec<_>, _>>()?;
                super::native::call(
                    self.host,
                    *routine,
                    &Vec::from_iter(arguments.iter().map(Rc::as_ref)),
                    &mut buffers,
                )?;
                results.iter().zip(buffers).try_for_each(|(&result, buffer)| self.bind_buffer(result, buffer))
            }
            Op::Copy(array) => self.bind(results[0], Datum::Array(self.array(*array)?.clone())),
            Op::Free(_) => Ok(()),
        }
    }

    fn start_round(&mut self, index: Value, round: i64) -> Result<(), Stop> {
        if self.host.wants_to_stop() { Err(Stop::Interrupted) } else { self.bind_scalar(index, round.into()) }
    }

    fn repeat(&mut self, repeat: &Repeat, step: &'a Step) -> Result<(), Stop> {
        self.pass(&repeat.initial)?;
        self.release(&step.taken);
        for round in 0..self.integer(repeat.count) {
            self.start_round(repeat.index, round)?;
            self.receive(&repeat.state)?;
            let flag = self.passing.len();
            self.block(&step.blocks[0])?;
            if matches!(self.passing.remove(flag), Datum::Scalar(stop) if stop == true.into()) {
                break;
            }
        }
        self.receive(&step.node.results)
    }

    fn parallel(&mut self, parallel: &'a Loop, step: &'a Step) -> Result<(), Stop> {
        let bases = parallel.sinks.iter().filter_map(Sink::base).map(|base| self.array(base).cloned());
        let mut bases = bases.collect::<Result<Vec<_>, _>>()?.into_iter();
        self.release(&step.taken);
        let mut operators = step.blocks[1..].iter();
        for sink in &parallel.sinks {
            let open = match &sink.kind {
                SinkKind::Write { base } => match base.and_then(|_| bases.next()) {
                    Some(base) => OpenSink::patch(Buffer::unshared(base)?),
                    None => self.open_write(sink, parallel)?,
                },
                SinkKind::Reduce { operator, identity } => {
                    let (shape, in_order) =
                        (self.sizes(&sink.shape)?, self.values[parallel.index].role == Role::InOrder);
                    OpenSink::reduce(operator, self.scalars_of(identity), &shape, in_order, &mut operators)?
                }
            };
            self.sinks.resize_with(self.sinks.len().max(sink.id.index() + 1), || None);
            self.sinks[sink.id.index()] = Some(open);
        }
        for index in 0..self.size(parallel.extent)? {
            self.start_round(parallel.index, index as i64)?;
            self.block(&step.blocks[0])?;
        }
        for sink in &parallel.sinks {
            let mut open = self.sinks[sink.id.index()].take().ok_or_else(closed_sink)?;
            // Rows of no elements leave no trace, so the count has the last word.
            if let Some(&rows) = sink.shape.first() {
                open.reach(self.integer(rows) - 1)?;
            }
            for (&result, buffer) in sink.results.iter().zip(open.finish()?) {
                self.bind_buffer(result, buffer)?;
            }
        }
        Ok(())
    }

    fn open_write(&self, sink: &Sink, parallel: &Loop) -> Result<OpenSink<'a>, Stop> {
        let grows = parallel.is_filtered(sink);
        let mut shape = self.sizes(&sink.shape[usize::from(grows)..])?;
        if grows {
            shape.insert(0, 0);
        }
        OpenSink::fill(self.values[sink.results[0]].element, shape, grows)
    }

    fn emit(&mut self, id: SinkId, indices: &[Value], values: &[Value], totals: &[Value]) -> Result<(), Stop> {
        if let Some(row) = indices.first().map(|&row| self.integer(row)) {
            self.sink_mut(id)?.reach(row)?;
        }
        let cell = self.position(&self.sink(id)?.cells[0], indices)?;
        for (component, &total) in totals.iter().enumerate() {
            self.bind_scalar(total, self.sink(id)?.total(component, cell))?;
        }
        let Rule::Custom(lambda, body) = self.sink(id)?.rule else {
            let (value, position) = (self.scalar(values[0]), values.get(1).map(|&position| self.scalar(position)));
            return self.sink_mut(id)?.feed(cell, value, position);
        };
        for (component, &value) in values.iter().enumerate() {
            self.bind_scalar(lambda.left[component], self.sink(id)?.total(component, cell))?;
            self.bind_scalar(lambda.right[component], self.scalar(value))?;
        }
        self.block(body)?;
        for component in (0..values.len()).rev() {
            if let Some(Datum::Scalar(combined)) = self.passing.pop() {
                self.sink_mut(id)?.cells[component].set(cell, combined);
            }
        }
        Ok(())
    }

    // Moving values.

    fn pass(&mut self, values: &[Value]) -> Result<(), Stop> {
        values.iter().try_for_each(|&value| self.datum(value).map(|datum| self.passing.push(datum)))
    }

    fn receive(&mut self, values: &[Value]) -> Result<(), Stop> {
        let first = self.passing.len() - values.len();
        for (at, &value) in values.iter().enumerate() {
            self.bind(value, self.passing[first + at].clone())?;
        }
        self.passing.truncate(first);
        Ok(())
    }

    fn release(&mut self, arrays: &[Value]) {
        arrays.iter().for_each(|array| self.arrays[array.index()] = None);
    }

    fn bind_buffer(&mut self, value: Value, buffer: Buffer) -> Result<(), Stop> {
        let info = &self.values[value];
        if (buffer.element, buffer.shape.len()) != (info.element, info.shape.len()) {
            let (found, expected) = (format!("{}{:?}", buffer.element, buffer.shape), info.element);
            return Err(Stop::Internal(format!("{found} is given for {expected} of rank {}", info.shape.len())));
        }
        self.bind(
            value,
            if buffer.shape.is_empty() { Datum::Scalar(buffer.get(0)) } else { Datum::Array(buffer.into()) },
        )
    }

    fn bind(&mut self, value: Value, datum: Datum) -> Result<(), Stop> {
        let buffer = match datum {
            Datum::Scalar(scalar) => return self.bind_scalar(value, scalar),
            Datum::Array(buffer) => buffer,
        };
        for (axis, (&size, &found)) in self.values[value].shape.iter().zip(&buffer.shape).enumerate() {
            if self.values[size].def == (Def::Size { array: value, axis }) {
                self.scalars[size.index()] = (found as i64).into();
            } else if self.size(size)? != found {
                let (shape, size) = (&buffer.shape, self.integer(size));
                return Err(Stop::Internal(format!("axis {axis} of the shape {shape:?} is declared as {size}")));
            }
        }
        self.arrays[value.index()] = Some(buffer);
        Ok(())
    }

    fn bind_scalar(&mut self, value: Value, scalar: Scalar) -> Result<(), Stop> {
        // Passes drop checks on the strength of these ranges, so tests hold them to account.
        if cfg!(debug_assertions)
            && let (Some(integer), (least, greatest)) = (scalar.integer(), self.values[value].range)
            && !(least..=greatest).contains(&integer)
        {
            return Err(Stop::Internal(format!("{integer} is outside its proved range, {least} to {greatest}")));
        }
        self.scalars[value.index()] = scalar;
        Ok(())
    }

    // Reading values.

    fn datum(&self, value: Value) -> Result<Datum, Stop> {
        let is_array = self.values.is_array(value);
        Ok(if is_array { Datum::Array(self.array(value)?.clone()) } else { Datum::Scalar(self.scalar(value)) })
    }

    fn words(&self, values: &[Value]) -> Result<Vec<u64>, Stop> {
        let mut words = Vec::new();
        for &value in values {
            match self.datum(value)? {
                Datum::Scalar(scalar) => words.push(scalar.word()),
                Datum::Array(buffer) => {
                    words
                        .extend(buffer.shape.iter().map(|&size| size as u64).chain(buffer.scalars().map(Scalar::word)));
                }
            }
        }
        Ok(words)
    }

    fn scalar(&self, value: Value) -> Scalar {
        self.scalars[value.index()]
    }

    fn scalars_of(&self, values: &[Value]) -> Vec<Scalar> {
        values.iter().map(|&value| self.scalar(value)).collect()
    }

    fn holds(&self, condition: Value) -> bool {
        self.scalar(condition).word() != 0
    }

    fn integer(&self, value: Value) -> i64 {
        self.scalar(value).word() as i64
    }

    fn size(&self, value: Value) -> Result<usize, Stop> {
        let size = self.integer(value);
        size.try_into().map_err(|_| Stop::Internal(format!("a size is {size}")))
    }

    fn sizes(&self, shape: &[Value]) -> Result<Vec<usize>, Stop> {
        shape.iter().map(|&size| self.size(size)).collect()
    }

    fn position(&self, buffer: &Buffer, indices: &[Value]) -> Result<usize, Stop> {
        let indices = || indices.iter().map(|&index| self.integer(index));
        buffer.position(indices()).ok_or_else(|| {
            let indices: Vec<_> = indices().collect();
            Stop::Internal(format!("the unchecked index {indices:?} is outside the shape {:?}", buffer.shape))
        })
    }

    fn array(&self, value: Value) -> Result<&Rc<Buffer>, Stop> {
        self.arrays[value.index()].as_ref().ok_or_else(|| Stop::Internal("an array is used outside its life".into()))
    }

    fn sink(&self, id: SinkId) -> Result<&OpenSink<'a>, Stop> {
        self.sinks.get(id.index()).and_then(Option::as_ref).ok_or_else(closed_sink)
    }

    fn sink_mut(&mut self, id: SinkId) -> Result<&mut OpenSink<'a>, Stop> {
        self.sinks.get_mut(id.index()).and_then(Option::as_mut).ok_or_else(closed_sink)
    }
}

fn closed_sink() -> Stop {
    Stop::Internal("a sink is used outside its loop".into())
}
