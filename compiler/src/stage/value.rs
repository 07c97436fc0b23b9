//! What expressions give at staging: IR values, in a structure that is known.

use std::rc::Rc;

use itertools::Itertools;
use raddle_value::{Scalar, ScalarType, Tree};

use super::call::Function;
use super::element::Element;
use super::{Result, StageError, Stager};
use crate::Span;
use crate::ir::{self, InputSource};
use crate::signature::{MAX_PARTS, NamedType};

pub type Id = ir::Value;

#[derive(Clone)]
pub enum Value<'m> {
    Leaf(Leaf),
    Group(Rc<Group<'m>>),
    Function(Function<'m>),
    Type(NamedType<'m>),
    None,
}

/// A scalar, or an array of scalars.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub id: Id,
    pub element: Element,
    /// A bit for each axis that `None` made, the last axis lowest.
    pub stretching: u64,
    /// Where it got its element type.
    pub origin: Span,
}

/// A tuple, a record, or a table of either.
pub struct Group<'m> {
    /// Empty for a tuple.
    pub names: Rc<[String]>,
    pub fields: Vec<Value<'m>>,
    /// Not 0 for a table, whose fields are its columns: they all start with this many axes, of equal sizes.
    pub rank: usize,
    parts: usize,
}

impl From<Leaf> for Value<'_> {
    fn from(leaf: Leaf) -> Self {
        Self::Leaf(leaf)
    }
}

impl Leaf {
    pub fn stretches(self, axis_from_last: usize) -> bool {
        self.stretching.unbounded_shr(axis_from_last as u32) & 1 == 1
    }
}

impl<'m> Value<'m> {
    pub fn group(names: Rc<[String]>, fields: Vec<Self>, rank: usize) -> Self {
        let parts = 1 + fields.iter().map(Self::parts).sum::<usize>();
        Self::Group(Rc::new(Group { names, fields, rank, parts }))
    }

    pub fn tuple(fields: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::group(Rc::default(), fields.into_iter().map(Into::into).collect(), 0)
    }

    pub fn unit() -> Self {
        Self::group(Rc::default(), Vec::new(), 0)
    }

    pub fn is_unit(&self) -> bool {
        self.as_tuple().is_some_and(<[_]>::is_empty)
    }

    pub fn as_tuple(&self) -> Option<&[Self]> {
        match self {
            Self::Group(group) if group.names.is_empty() && group.rank == 0 => Some(&group.fields),
            _ => None,
        }
    }

    /// Its leaves, from left to right.
    pub fn leaves(&self) -> Vec<Leaf> {
        match self {
            Self::Leaf(leaf) => vec![*leaf],
            Self::Group(group) => group.fields.iter().flat_map(Self::leaves).collect(),
            _ => Vec::new(),
        }
    }

    /// The same structure over other leaves, which have `more_axes` more leading axes.
    pub fn with_leaves(&self, more_axes: isize, leaves: &mut impl Iterator<Item = Leaf>) -> Self {
        match self {
            Self::Leaf(old) => Self::Leaf(leaves.next().unwrap_or(*old)),
            Self::Group(group) => {
                let fields = group.fields.iter().map(|field| field.with_leaves(more_axes, leaves)).collect();
                Self::group(group.names.clone(), fields, group.rank.saturating_add_signed(more_axes))
            }
            other => other.clone(),
        }
    }

    /// Whether it is made of leaves alone, and so can exist at run time.
    pub fn is_data(&self) -> bool {
        match self {
            Self::Leaf(_) => true,
            Self::Group(group) => group.fields.iter().all(Self::is_data),
            _ => false,
        }
    }

    /// The structure of data inside tables of `outer_rank` axes.
    pub fn tree<L>(&self, outer_rank: usize, leaf: &impl Fn(Leaf) -> L) -> Tree<L> {
        let group = match self {
            Self::Leaf(own) => return Tree::Leaf(leaf(*own)),
            Self::Group(group) => group,
            _ => return Tree::Tuple(Vec::new()),
        };
        let fields = group.fields.iter().map(|field| field.tree(group.rank, leaf));
        let row = match *group.names {
            [] => Tree::Tuple(fields.collect()),
            _ => Tree::Record(group.names.iter().cloned().zip(fields).collect()),
        };
        if group.rank > outer_rank { Tree::Table { rank: group.rank - outer_rank, row: row.into() } } else { row }
    }

    fn parts(&self) -> usize {
        if let Self::Group(group) = self { group.parts } else { 1 }
    }

    /// Its leaves in the order of `model`'s, if the structures agree but for `more_axes` in the model's tables.
    fn align(&self, model: &Self, more_axes: isize, leaves: &mut Vec<Leaf>) -> Option<()> {
        match (self, model) {
            (Self::Leaf(leaf), Self::Leaf(_)) => leaves.push(*leaf),
            (Self::Group(own), Self::Group(model)) if own.rank as isize + more_axes == model.rank as isize => {
                for (field, model) in own.fields_as(&model.names, model.fields.len())?.iter().zip(&model.fields) {
                    field.align(model, more_axes, leaves)?;
                }
            }
            _ => return None,
        }
        Some(())
    }
}

impl<'m> Group<'m> {
    /// The place of a field, given by name or in digits.
    pub fn position(&self, field: &str) -> Option<usize> {
        let by_name = self.names.iter().position(|name| name == field);
        by_name.or_else(|| field.parse().ok().filter(|&position| position < self.fields.len()))
    }

    /// Its fields in the order of `names`, if it has just those; with no names, if it is a tuple of `count`.
    pub fn fields_as(&self, names: &[String], count: usize) -> Option<Vec<&Value<'m>>> {
        if self.fields.len() != count || self.names.len() != names.len() {
            return None;
        }
        if *self.names == *names {
            return Some(self.fields.iter().collect());
        }
        names.iter().map(|name| Some(&self.fields[self.position(name)?])).collect()
    }
}

impl<'m> Stager<'m> {
    pub fn leaf(&self, id: Id, element: Element) -> Leaf {
        let element = match (element, self.build.values.integer(id)) {
            (Element::Literal { low, high }, Some(exact)) if low < high => Element::Literal { low: exact, high: exact },
            _ => element,
        };
        Leaf { id, element, stretching: 0, origin: self.build.span }
    }

    pub fn typed(&self, id: Id) -> Leaf {
        self.leaf(id, Element::Typed(self.build.element(id)))
    }

    /// Another value with the element type of `model`.
    pub fn like(&self, model: Leaf, id: Id) -> Leaf {
        Leaf { origin: model.origin, ..self.leaf(id, model.element) }
    }

    pub fn integer_literal(&mut self, value: i128) -> Leaf {
        let id = self.build.integer(value as i64);
        self.leaf(id, Element::Literal { low: value, high: value })
    }

    pub fn float_literal(&mut self, value: f64) -> Leaf {
        let id = self.build.constant(Scalar::from_float(ScalarType::F64, value));
        self.leaf(id, Element::Weak)
    }

    pub fn boolean(&mut self, value: bool) -> Leaf {
        let id = self.build.boolean(value);
        self.typed(id)
    }

    /// A known string. Its code is an input, which is dropped in the end if the program does not use it.
    pub fn text(&mut self, text: &str) -> Leaf {
        if let Some(&code) = self.text_codes.get(text) {
            return self.typed(code);
        }
        let code = self.build.input(InputSource::Literal(text.to_owned()), ScalarType::Str, &[]);
        self.text_codes.insert(text.into(), code);
        self.texts.insert(code, text.into());
        self.typed(code)
    }

    /// A tuple or a record that the program builds.
    pub fn bounded_group(&mut self, names: Rc<[String]>, fields: Vec<Value<'m>>) -> Result<Value<'m>> {
        let group = Value::group(names, fields, 0);
        self.spend(group.parts())?;
        if group.parts() > MAX_PARTS { self.fail(StageError::TooManyParts) } else { Ok(group) }
    }

    pub fn known_text(&self, value: &Value) -> Option<Rc<str>> {
        if let Value::Leaf(leaf) = value { self.texts.get(&leaf.id).cloned() } else { None }
    }

    pub fn known_integer(&self, value: &Value) -> Option<i128> {
        match value {
            Value::Leaf(leaf) if leaf.element.ty().is_integer() => self.build.values.integer(leaf.id),
            _ => None,
        }
    }

    /// Whether every scalar in it is known.
    pub fn is_known(&self, value: &Value) -> bool {
        let values = &self.build.values;
        let is_known = |id| values.is_array(id) || values.constant(id).is_some() || self.texts.contains_key(&id);
        value.leaves().iter().all(|leaf| is_known(leaf.id))
    }

    pub fn sizes(&self, leaf: Leaf) -> Vec<Id> {
        self.build.shape(leaf.id).to_vec()
    }

    pub fn rank(&self, leaf: Leaf) -> usize {
        self.build.shape(leaf.id).len()
    }

    /// The sizes of an array or a table. Anything else has none.
    pub fn shape(&self, value: &Value) -> Vec<Id> {
        match value {
            Value::Leaf(leaf) => self.sizes(*leaf),
            Value::Group(group) => {
                let first_column = group.fields.iter().map(|column| self.shape(column)).find(|sizes| !sizes.is_empty());
                first_column.into_iter().flatten().take(group.rank).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The leaves of a value that must exist at run time.
    pub fn data(&mut self, value: &Value) -> Result<Vec<Leaf>> {
        self.spend(value.parts())?;
        if value.is_data() { Ok(value.leaves()) } else { self.fail(StageError::NotData(self.describe(value))) }
    }

    pub fn map_leaves(
        &mut self,
        value: &Value<'m>,
        more_axes: isize,
        mut change: impl FnMut(&mut Self, Leaf) -> Result<Leaf>,
    ) -> Result<Value<'m>> {
        let leaves: Vec<_> = self.data(value)?.into_iter().map(|leaf| change(self, leaf)).try_collect()?;
        Ok(value.with_leaves(more_axes, &mut leaves.into_iter()))
    }

    /// The leaves of `value` in the order of `model`'s, whatever their ranks.
    pub fn align_fields(&mut self, value: &Value<'m>, model: &Value<'m>) -> Result<Vec<Leaf>> {
        let mut leaves = Vec::with_capacity(self.data(value)?.len().min(self.data(model)?.len()));
        let more_axes = self.shape(model).len() as isize - self.shape(value).len() as isize;
        match value.align(model, more_axes, &mut leaves) {
            Some(()) => Ok(leaves),
            None => self.mismatch(value, model),
        }
    }

    /// The leaves of `value` in the order of `model`'s, which have the same ranks.
    pub fn align(&mut self, value: &Value<'m>, model: &Value<'m>) -> Result<Vec<Leaf>> {
        let leaves = self.align_fields(value, model)?;
        let same_ranks = leaves.iter().zip(model.leaves()).all(|(&a, b)| self.rank(a) == self.rank(b));
        if same_ranks && self.shape(value).len() == self.shape(model).len() {
            Ok(leaves)
        } else {
            self.mismatch(value, model)
        }
    }

    pub fn mismatch<T>(&self, value: &Value, model: &Value) -> Result<T> {
        self.fail(StageError::Mismatch { expected: self.describe(model), found: self.describe(value) })
    }

    pub fn expected<T>(&self, expected: &'static str, found: &Value) -> Result<T> {
        self.fail(StageError::Expected { expected, found: self.describe(found) })
    }

    /// Its type, for a message.
    pub fn describe(&self, value: &Value) -> String {
        match value {
            Value::Function(_) => "a function".to_owned(),
            Value::Type(_) => "a type".to_owned(),
            _ if value.is_unit() => "no value".to_owned(),
            _ => format!("`{}`", self.type_text(value, 0)),
        }
    }

    fn type_text(&self, value: &Value, outer_rank: usize) -> String {
        let element = match value {
            Value::Leaf(leaf) => leaf.element.ty().to_string(),
            Value::Group(group) => {
                let label = |position| group.names.get(position).map_or(String::new(), |name| format!("{name}: "));
                let fields = group.fields.iter().enumerate();
                format!("({})", fields.map(|(at, field)| label(at) + &self.type_text(field, group.rank)).join(", "))
            }
            Value::Function(_) => "fn".to_owned(),
            Value::Type(_) => "type".to_owned(),
            Value::None => "None".to_owned(),
        };
        let size = |size: Id| match (self.build.values.integer(size), &self.build.values[size].name) {
            (Some(constant), _) => constant.to_string(),
            (_, name) => name.as_deref().unwrap_or("_").to_owned(),
        };
        match self.shape(value).into_iter().skip(outer_rank).map(size).join(", ") {
            sizes if sizes.is_empty() => element,
            sizes => format!("{element}[{sizes}]"),
        }
    }
}
