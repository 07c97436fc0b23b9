//! The state of a sink while its loop runs.

use raddle_value::{Scalar, ScalarType};

use super::Stop;
use super::buffer::Buffer;
use super::lifetimes::Plan;
use crate::ir::{BinaryOp, Expr, Lambda, Operator};

pub struct OpenSink<'a> {
    /// One for each component.
    pub cells: Vec<Buffer>,
    pub rule: Rule<'a>,
}

pub enum Rule<'a> {
    /// `emitted` marks the cells written so far. The first axis of a filter's array grows as rows come.
    Fill {
        emitted: Buffer,
        grows: bool,
    },
    /// A write over a base. It lists the cells written and their values, since marking them would cost the size of the base.
    Patch {
        emitted: Vec<(usize, Scalar)>,
    },
    /// A compensated sum in `f64`. The second buffer of `cells` holds what the first has lost to rounding.
    FloatSum(ScalarType),
    Binary(BinaryOp),
    Best {
        greatest: bool,
        nan_wins: bool,
    },
    /// The machine applies this one.
    Custom(&'a Lambda, &'a Plan<'a>),
}

impl<'a> OpenSink<'a> {
    pub fn fill(element: ScalarType, shape: Vec<usize>, grows: bool) -> Result<Self, Stop> {
        let cells = vec![Buffer::zeros(element, shape.clone())?];
        Ok(Self { cells, rule: Rule::Fill { emitted: Buffer::zeros(ScalarType::Bool, shape)?, grows } })
    }

    pub fn patch(base: Buffer) -> Self {
        Self { cells: vec![base], rule: Rule::Patch { emitted: Vec::new() } }
    }

    /// `bodies` gives the plan of the next custom operator. A sum that is `in_order` rounds as a `for` loop does.
    pub fn reduce(
        operator: &'a Operator,
        mut identity: Vec<Scalar>,
        shape: &[usize],
        in_order: bool,
        bodies: &mut impl Iterator<Item = &'a Plan<'a>>,
    ) -> Result<Self, Stop> {
        let rule = match operator {
            Operator::Binary(BinaryOp::Add) if identity[0].ty().is_float() && !in_order => {
                let element = identity[0].ty();
                identity = vec![wide(identity[0].float()), wide(0.0)];
                Rule::FloatSum(element)
            }
            Operator::Binary(op) => Rule::Binary(*op),
            &Operator::Best { greatest, nan_wins } => Rule::Best { greatest, nan_wins },
            Operator::Custom(lambda) => Rule::Custom(lambda, bodies.next().expect("each operator has a plan")),
        };
        let cells = identity.into_iter().map(|start| Buffer::filled(start, shape.to_vec()));
        Ok(Self { cells: cells.collect::<Result<_, _>>()?, rule })
    }

    /// Makes a filter's array long enough to have the given row.
    pub fn reach(&mut self, row: i64) -> Result<(), Stop> {
        if let (Rule::Fill { emitted, grows: true }, Ok(row)) = (&mut self.rule, usize::try_from(row)) {
            emitted.grow(row + 1)?;
            self.cells[0].grow(row + 1)?;
        }
        Ok(())
    }

    /// Feeds one cell under a built-in rule. Only `Best` has a second component.
    pub fn feed(&mut self, cell: usize, value: Scalar, position: Option<Scalar>) -> Result<(), Stop> {
        let held = self.cells[0].get(cell);
        let next = match &mut self.rule {
            Rule::Fill { emitted, .. } if emitted.get(cell) == true.into() => return Err(miswritten(cell, "twice")),
            Rule::Fill { emitted, .. } => {
                emitted.set(cell, true.into());
                value
            }
            Rule::Patch { emitted } => {
                emitted.push((cell, value));
                value
            }
            Rule::FloatSum(_) => {
                let (a, b) = (held.float(), value.float());
                let lost = if a.abs() >= b.abs() { a - (a + b) + b } else { b - (a + b) + a };
                let lost = self.cells[1].get(cell).float() + lost;
                self.cells[1].set(cell, wide(lost));
                wide(a + b)
            }
            Rule::Binary(op) => Expr::Binary(*op, held, value).evaluate(),
            Rule::Best { greatest, nan_wins } => {
                let (low, high) = if *greatest { (held, value) } else { (value, held) };
                let is_better = Expr::Binary(BinaryOp::Lt, low, high).evaluate() == true.into();
                let is_first_nan = *nan_wins && value.float().is_nan() && !held.float().is_nan();
                let Some(position) = position.filter(|_| is_better || is_first_nan) else { return Ok(()) };
                self.cells[1].set(cell, position);
                value
            }
            Rule::Custom(..) => unreachable!("the machine applies a custom operator"),
        };
        self.cells[0].set(cell, next);
        Ok(())
    }

    /// One component of a cell, as it stands.
    pub fn total(&self, component: usize, cell: usize) -> Scalar {
        let held = self.cells[component].get(cell);
        let Rule::FloatSum(element) = self.rule else { return held };
        // The loss is NaN once the sum is not finite, and adding a zero could change the sign of a zero.
        let lost = self.cells[1].get(cell).float();
        Scalar::from_float(element, if lost.is_normal() { held.float() + lost } else { held.float() })
    }

    pub fn finish(mut self) -> Result<Vec<Buffer>, Stop> {
        match &mut self.rule {
            Rule::Fill { emitted, .. } => {
                if let Some(cell) = emitted.scalars().position(|mark| mark == false.into()) {
                    return Err(miswritten(cell, "by no iteration"));
                }
            }
            Rule::Patch { emitted } => {
                emitted.sort_unstable_by_key(|&(cell, _)| cell);
                if let Some(pair) = emitted.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].1 != pair[1].1) {
                    return Err(miswritten(pair[0].0, "with two values"));
                }
            }
            Rule::FloatSum(element) => {
                let mut totals = Buffer::zeros(*element, self.cells[0].shape.clone())?;
                (0..totals.len()).for_each(|cell| totals.set(cell, self.total(0, cell)));
                return Ok(vec![totals]);
            }
            _ => {}
        }
        Ok(self.cells)
    }
}

fn wide(value: f64) -> Scalar {
    Scalar::from_word(ScalarType::F64, value.to_bits())
}

fn miswritten(cell: usize, how: &str) -> Stop {
    Stop::Internal(format!("cell {cell} of a write is emitted {how}"))
}
