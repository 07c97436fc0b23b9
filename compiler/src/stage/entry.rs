//! An entry point: its inputs, and the finished program.

use itertools::Itertools;
use raddle_value::{Array, ArrayType, ScalarType, Size, Tree};
use rustc_hash::{FxHashMap, FxHashSet};

use super::value::{Id, Leaf, Value};
use super::{Argument, Result, StageError, Stager, Stop};
use crate::ir::{InputSource, Program};
use crate::{Diagnostic, Signature};

impl<'m> Stager<'m> {
    pub fn entry(mut self, entry: &str, arguments: &[Argument], wanted: Option<usize>) -> Result<Program, Diagnostic> {
        let signature = self.module.signature(entry)?;
        let (name, function) = self.module.find_entry(entry)?;
        let staged = self.at(name.span, |stager| {
            let arguments = stager.arguments(&signature, arguments)?;
            let result = match wanted {
                Some(position) => stager.bind_parameters(function, arguments)?.swap_remove(position),
                None => stager.enter(function, arguments)?,
            };
            stager.map_leaves(&result, 0, |stager, leaf| {
                stager.at(leaf.origin, |stager| stager.harden(&leaf.into()).and_then(|firm| stager.as_leaf(&firm)))
            })
        });
        let result = staged.map_err(|stop| match stop {
            Stop::Error(diagnostic) => *diagnostic,
            Stop::Exit => StageError::NothingToLeave("return").diagnostic(vec![name.span], None),
        })?;

        let (values, mut interface, body) = self.build.finish(result.leaves().iter().map(|leaf| leaf.id).collect());
        let mut used = FxHashSet::default();
        body.uses(&mut |value| used.extend([values.owner(value)]));
        interface.inputs.retain(|input| input.source == InputSource::Argument || used.contains(&input.value));
        Ok(Program { name: signature.name, values, interface, body, result: result.tree(0, &|_| ()) })
    }

    fn arguments(&mut self, signature: &Signature, arguments: &[Argument]) -> Result<Vec<Option<Value<'m>>>> {
        let (takes, given) = (signature.parameters.len(), arguments.len());
        if takes != given {
            return self.fail(StageError::Arity { callee: format!("`{}`", signature.name), takes, given });
        }
        let mut named_sizes = FxHashMap::default();
        let arguments = signature.parameters.iter().zip(arguments).map(|(parameter, argument)| match argument {
            Argument::Default => Ok(None),
            Argument::Static(value) => {
                self.assemble(value, 0, &mut Vec::new(), &mut |stager, array, _| stager.known_array(array)).map(Some)
            }
            Argument::Input => {
                let mut input =
                    |stager: &mut Self, ty: &ArrayType, table: &[Id]| Ok(stager.input(ty, table, &mut named_sizes));
                self.assemble(&parameter.ty, 0, &mut Vec::new(), &mut input).map(Some)
            }
        });
        arguments.collect()
    }

    /// Builds the value of `tree`, inside tables of `rank` axes. `table` holds their sizes, once a column has them.
    fn assemble<L>(
        &mut self,
        tree: &Tree<L>,
        rank: usize,
        table: &mut Vec<Id>,
        make: &mut impl FnMut(&mut Self, &L, &[Id]) -> Result<Leaf>,
    ) -> Result<Value<'m>> {
        let (names, parts): (Vec<_>, Vec<_>) = match tree {
            Tree::Leaf(description) => {
                let leaf = make(self, description, table)?;
                *table = self.sizes(leaf)[..rank].to_vec();
                return Ok(leaf.into());
            }
            Tree::Table { rank: own, row } => {
                let value = self.assemble(row, rank + own, table, make)?;
                table.truncate(rank);
                return Ok(value);
            }
            Tree::Tuple(items) => (Vec::new(), items.iter().collect()),
            Tree::Record(fields) => fields.iter().map(|(name, field)| (name.clone(), field)).unzip(),
        };
        let fields = parts.into_iter().map(|part| self.assemble(part, rank, table, make)).try_collect()?;
        Ok(Value::group(names.into(), fields, rank))
    }

    fn input(&mut self, ty: &ArrayType, table: &[Id], named_sizes: &mut FxHashMap<String, Id>) -> Leaf {
        let sizes = ty.sizes.iter().enumerate().map(|(axis, size)| match size {
            Size::Fixed(size) => Some(self.build.integer(i64::try_from(*size).unwrap_or(i64::MAX))),
            Size::Named(name) => named_sizes.get(name).copied(),
            Size::Any => table.get(axis).copied(),
        });
        let sizes = sizes.collect_vec();
        let input = self.build.input(InputSource::Argument, ty.element, &sizes);
        // A name may repeat within one input, as in `f32[n, n]`.
        for (size, id) in ty.sizes.iter().zip(&mut self.build.values[input].shape) {
            if let Size::Named(name) = size {
                *id = *named_sizes.entry(name.clone()).or_insert(*id);
            }
        }
        self.typed(input)
    }

    fn known_array(&mut self, array: &Array) -> Result<Leaf> {
        self.spend(array.len())?;
        let strings = array.dictionary().filter(|_| array.element() == ScalarType::Str);
        let elements = array.scalars().map(|scalar| match strings {
            Some(strings) => self.text(strings.get(scalar.word() as usize)).id,
            None => self.build.constant(scalar),
        });
        let elements = elements.collect_vec();
        let shape = array.shape().iter().map(|&size| self.build.integer(size as i64)).collect_vec();
        match (&*shape, &*elements) {
            ([], &[scalar]) => Ok(self.typed(scalar)),
            (_, []) => {
                let zero = self.build.constant(raddle_value::Scalar::from_word(array.element(), 0));
                self.tabulate(&shape, |stager, _| Ok(stager.typed(zero)))
            }
            _ => {
                let flat = self.build.vector(elements);
                let flat = self.typed(flat);
                if shape.len() == 1 {
                    return Ok(flat);
                }
                self.tabulate(&shape, |stager, indices| {
                    let position = stager.flat_position(indices, &shape);
                    Ok(stager.read(flat, &[position]))
                })
            }
        }
    }
}
