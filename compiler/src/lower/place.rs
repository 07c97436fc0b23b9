//! Where arrays and accumulators live, and how a cell of one is read and written.

use raddle_value::ScalarType;

use super::Lowering;
use super::code::Range;
use crate::ir::Value;
use crate::lir::{Expr, Intrinsic, Stmt, Type, Var};
use crate::mapping::Spread;

/// Cell `c` is at `var[offset + c * scale]`. If `var` is not a pointer or a buffer, it is itself the only cell.
#[derive(Clone)]
pub struct Place {
    pub var: Var,
    pub offset: Expr,
    pub scale: usize,
    /// Each cell is a vector of so many lanes.
    pub lanes: Option<usize>,
    /// The lanes that were active when it was made. The others hold nothing of value.
    pub mask: Option<Expr>,
    /// Along this axis it holds only one cell in so many, and other GPU threads hold the rest.
    pub dealt: Option<(usize, usize)>,
    /// For a vector with spare cells up to a whole tile, its length.
    pub padded_from: Option<usize>,
    /// Whether the threads of a GPU warp all use this one copy.
    pub is_for_team: bool,
    /// Whether it has to be released.
    pub is_owned: bool,
}

/// A cell for each lane, by its position in row-major order.
#[derive(Clone)]
pub enum Cell {
    Same(Expr),
    /// The first lane's, with each other lane's following it.
    Adjacent(Expr),
    /// `base + indices * stride`
    Each {
        base: Expr,
        indices: Expr,
        stride: Expr,
    },
}

impl Place {
    pub fn at(var: Var, offset: impl Into<Expr>, scale: usize) -> Self {
        Self {
            var,
            offset: offset.into(),
            scale,
            lanes: var.ty.lanes(),
            mask: None,
            dealt: None,
            padded_from: None,
            is_for_team: false,
            is_owned: false,
        }
    }

    pub fn whole(var: Var) -> Self {
        Self::at(var, 0, 1)
    }

    pub fn owned(var: Var) -> Self {
        Self { is_owned: true, ..Self::whole(var) }
    }

    pub fn element(&self) -> ScalarType {
        self.var.ty.element()
    }

    pub fn is_register(&self) -> bool {
        matches!(self.var.ty, Type::Scalar(_) | Type::Vector(..))
    }

    pub fn position(&self, cell: Expr) -> Expr {
        self.offset.clone() + cell * self.scale
    }

    /// One lane of each cell.
    pub fn lane(&self, lane: Expr) -> Self {
        Self { offset: self.offset.clone() + lane, lanes: None, mask: None, ..self.clone() }
    }

    pub fn read(&self, cell: Expr) -> Expr {
        match self.is_register() {
            true => self.var.into(),
            false => Expr::load(Type::with_lanes(self.element(), self.lanes), self.var, self.position(cell)),
        }
    }
}

impl Lowering<'_> {
    pub(super) fn cells(&self, shape: &[Value]) -> Expr {
        Expr::product(shape.iter().map(|&size| self.get(size)))
    }

    pub(super) fn cell(&self, shape: &[Value], indices: &[Value]) -> Cell {
        let is_adjacent = self.tile.as_ref().is_some_and(|tile| tile.lanes.spreads.are_adjacent(indices));
        let (mut base, mut varying) = (Expr::from(0), Vec::new());
        for (axis, &index) in indices.iter().enumerate() {
            // A filter's first size is not known until it ends.
            if axis > 0 {
                base = base * self.get(shape[axis]);
            }
            match is_adjacent || self.spread(index) == Spread::Uniform {
                true => base = base + self.first_lane(index),
                false => varying.push((self.narrowed(index), self.cells(&shape[axis + 1..]))),
            }
        }
        let scaled = |(indices, stride): (Expr, Expr)| indices.cast(ScalarType::I64) * stride;
        match varying.pop() {
            None if is_adjacent => Cell::Adjacent(base),
            None => Cell::Same(base),
            Some((indices, stride)) if varying.is_empty() => Cell::Each { base, indices, stride },
            Some(last) => {
                let indices = varying.into_iter().map(scaled).fold(scaled(last), |sum, term| sum + term);
                Cell::Each { base, indices, stride: 1.into() }
            }
        }
    }

    pub(super) fn load(&self, place: &Place, cell: Cell) -> Expr {
        let vector = self.lane_type(place.element());
        match (cell, self.mask()) {
            (Cell::Same(cell), _) => place.read(cell),
            (Cell::Adjacent(cell), None) if place.scale == 1 => Expr::load(vector, place.var, place.position(cell)),
            (Cell::Adjacent(cell), Some(mask)) if place.scale == 1 => Expr::intrinsic(
                vector,
                Intrinsic::LoadMasked,
                vec![Expr::offset(place.var, place.position(cell)), mask],
            ),
            (cell, mask) => Expr::intrinsic(vector, Intrinsic::Gather, self.scattered(place, cell, None, mask)),
        }
    }

    /// A late stage's read of a row of a large matrix.
    pub(super) fn load_by_halves(&self, array: Value, place: &Place, cell: &Cell) -> Option<Expr> {
        let kernel = self.kernel.as_ref().filter(|kernel| kernel.is_late && kernel.mapping.is_native_cpu())?;
        let (Cell::Adjacent(cell), None, 1) = (cell, self.mask(), place.scale) else { return None };
        let is_short = self.values.cells(&self.values[array].shape[1..]).is_some();
        (is_short && kernel.is_outer(array) && self.is_streamed(array) && place.element().bytes() >= 4).then(|| {
            let row = Expr::offset(place.var, place.position(cell.clone()));
            Expr::intrinsic(self.lane_type(place.element()), Intrinsic::LoadByHalves, vec![row])
        })
    }

    /// Loads from a row or a column of so few cells that it may fit in registers, or stay in cache.
    pub(super) fn look_up(&self, place: &Place, cell: Cell, cells: usize) -> Expr {
        Expr::intrinsic(
            self.lane_type(place.element()),
            Intrinsic::Lookup(cells),
            self.scattered(place, cell, None, self.mask()),
        )
    }

    /// Writes the lanes that are active.
    pub(super) fn store(&mut self, place: &Place, cell: Cell, value: Expr) {
        let vector = self.lane_type(place.element());
        let mask = self.mask().filter(|_| !self.spills_into_padding(place, &cell));
        match (cell, mask) {
            (Cell::Same(cell), _) if place.lanes.is_some() || self.tile.is_none() => {
                let kept = self.lanes_to_change(place).map(|mask| mask.select(value.clone(), place.read(cell.clone())));
                self.write(place, cell, kept.unwrap_or(value));
            }
            (Cell::Adjacent(cell), None) if place.scale == 1 => self.write(place, cell, value.spread(vector)),
            (Cell::Adjacent(cell), Some(mask)) if place.scale == 1 => {
                let pointer = Expr::offset(place.var, place.position(cell));
                self.perform(Intrinsic::StoreMasked, vec![pointer, value.spread(vector), mask]);
            }
            (cell, mask) => {
                self.perform(Intrinsic::Scatter, self.scattered(place, cell, Some(value.spread(vector)), mask))
            }
        }
    }

    pub(super) fn mark(&mut self, place: &Place, cell: Cell, value: Expr) {
        self.perform(Intrinsic::Mark, self.scattered(place, cell, Some(value), self.mask()))
    }

    /// Writes every lane.
    pub(super) fn write(&mut self, place: &Place, cell: Expr, value: Expr) {
        let value = value.spread(Type::with_lanes(place.element(), place.lanes));
        match place.is_register() {
            true => self.assign(place.var, value),
            false => self.push(Stmt::Store { to: place.var, at: place.position(cell), value }),
        }
    }

    /// The active lanes, if some others hold values that must be kept.
    pub(super) fn lanes_to_change(&self, place: &Place) -> Option<Expr> {
        self.mask().filter(|mask| place.mask.as_ref() != Some(mask))
    }

    pub(super) fn registers(&mut self, name: &str, element: ScalarType, cells: usize) -> Place {
        let var = self.var(name, Type::Pointer(element));
        self.push(Stmt::Array { var, cells, shared: false });
        Place::whole(var)
    }

    pub(super) fn fill(&mut self, place: &Place, cells: Expr, value: Expr) {
        self.each("cell", Range::cells(cells), |this, cell| this.write(place, cell, value));
    }

    pub(super) fn copy(&mut self, to: &Place, from: &Place, cells: Expr) {
        if to.is_for_team {
            return self.copy_for_team(to, from, cells);
        }
        self.each("cell", Range::cells(cells), |this, cell| {
            this.store(to, Cell::Same(cell.clone()), from.read(cell).cast(to.element()));
        });
    }

    /// Binds a value to where another stage has left it.
    pub(super) fn take_over(&mut self, value: Value, place: Place) {
        match self.values.is_array(value) {
            true => _ = self.arrays.insert(value, place),
            false => self.define(value, place.read(0.into())),
        }
    }

    pub(super) fn release(&mut self, place: &Place) {
        self.code.extend(place.is_owned.then_some(Stmt::Release(place.var)));
    }

    /// The arguments of a gather, or with a value those of a scatter.
    fn scattered(&self, place: &Place, cell: Cell, value: Option<Expr>, mask: Option<Expr>) -> Vec<Expr> {
        let narrow = self.lane_type(ScalarType::I32);
        let (base, indices, stride) = match cell {
            Cell::Same(base) => (base, Expr::iota(narrow), 0.into()),
            Cell::Adjacent(base) => (base, Expr::iota(narrow), 1.into()),
            // A varying index may have been folded to a constant.
            Cell::Each { base, indices, stride } => {
                (base, indices.clone().spread(self.lane_type(indices.ty.element())), stride)
            }
        };
        let (pointer, stride) = (Expr::offset(place.var, place.position(base)), stride * place.scale);
        let (indices, stride) = match place.lanes {
            Some(_) => (indices.cast(ScalarType::I32) * stride.cast(ScalarType::I32) + Expr::iota(narrow), 1.into()),
            None => (indices, stride),
        };
        let mask = mask.unwrap_or_else(|| Expr::truth(true).spread(narrow));
        [pointer, indices, stride].into_iter().chain(value).chain([mask]).collect()
    }
}
