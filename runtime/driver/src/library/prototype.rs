//! An entry point as C sees it: flat parameters, each size once, and a struct for the result.

use std::collections::HashMap;

use itertools::Itertools;
use raddle_compiler::emit::names;
use raddle_compiler::ir::{InputSource, Value};
use raddle_compiler::pipeline::Known;
use raddle_library::manifest::Leaf;
use raddle_value::{Scalar, ScalarType, Size};

use crate::Request;
use crate::staging::Staged;

/// The types that the header uses, and the words that C keeps and C++ does not.
const RESERVED: &str = "restrict complex imaginary noreturn uint8_t int32_t int64_t uint32_t uint64_t";

/// What every header declares after its prefix.
const LIBRARY_FUNCTIONS: [&str; 3] = ["error", "target", "release"];

pub struct Prototype {
    /// What follows `-l`.
    pub library: String,
    /// The start of the names that belong to the whole library.
    pub prefix: String,
    pub function: String,
    pub parameters: Vec<Parameter>,
    /// Each leaf of the arguments: its parameter, and the sizes of an array.
    pub arguments: Vec<(usize, Vec<Extent>)>,
    pub fields: Vec<Field>,
}

pub struct Parameter {
    pub name: String,
    pub element: ScalarType,
    pub is_array: bool,
    /// The only value that the library takes.
    pub fixed: Option<Scalar>,
    /// The program's default, as source text.
    pub default: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Extent {
    Constant(i128),
    Parameter(usize),
}

pub struct Field {
    pub leaf: Leaf,
    /// The field that holds an array's sizes.
    pub shape: String,
}

impl Prototype {
    pub fn new(request: Request, staged: &Staged) -> Self {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        let library = request.source.stem.replace(|letter| !is_plain(letter), "_");
        let start = if library.starts_with(|first: char| first.is_ascii_alphabetic()) { "" } else { "lib" };
        let prefix = format!("{start}{}", library.replace('-', "_"));
        let entry = &request.entry.name;
        let mark = if LIBRARY_FUNCTIONS.contains(&entry.as_str()) { "_2" } else { "" };
        let (function, fields) = (format!("{prefix}_{entry}{mark}"), fields(staged));
        let mut prototype = Self { library, prefix, function, parameters: Vec::new(), arguments: Vec::new(), fields };
        prototype.add_parameters(request, staged);
        let wanted = prototype.parameters.iter().map(|parameter| &parameter.name);
        let names = names::distinct(wanted, RESERVED.split_whitespace().chain(["result", "options"]));
        prototype.parameters.iter_mut().zip(names).for_each(|(parameter, name)| parameter.name = name);
        prototype
    }

    /// The sizes that a parameter is the first to use follow it.
    fn add_parameters(&mut self, request: Request, staged: &Staged) {
        let (values, inputs) = (&staged.program.values, &staged.program.interface.inputs);
        let mut inputs = inputs.iter().zip(&staged.known).filter(|(input, _)| input.source == InputSource::Argument);
        let known = inputs.clone().map(|(_, known)| known).collect_vec();
        let mut positions: HashMap<Value, usize> = HashMap::new();
        for parameter in request.entry.parameters.iter().filter(|parameter| !parameter.is_static) {
            let (mut sizes, leaves) = (Vec::new(), parameter.ty.named_leaves());
            let first_size = self.parameters.len() + leaves.len();
            for ((field, ty), (input, known)) in leaves.into_iter().zip(inputs.by_ref()) {
                let name = format!("{}.{field}", parameter.name);
                let extents =
                    values[input.value].shape.iter().zip(&ty.sizes).enumerate().map(|(axis, (&size, declared))| {
                        if let Some(constant) = values.integer(size) {
                            return Extent::Constant(constant);
                        }
                        let position = *positions.entry(size).or_insert_with(|| {
                            sizes.push(Parameter::size(declared, &name, axis));
                            first_size + sizes.len() - 1
                        });
                        Extent::Parameter(position)
                    });
                let extents = extents.collect_vec();
                let (fixed, is_array) =
                    (if let Known::Scalar(value) = known { Some(*value) } else { None }, !extents.is_empty());
                let default = parameter.default.clone().filter(|_| field.is_empty());
                self.arguments.push((self.parameters.len(), extents));
                self.parameters.push(Parameter { name, element: ty.element, is_array, fixed, default });
            }
            self.parameters.extend(sizes);
        }
        for ((_, extents), known) in self.arguments.iter().zip(known) {
            let shape = if let Known::Shape(shape) = known { &shape[..] } else { &[] };
            for (extent, size) in extents.iter().zip(shape) {
                if let (&Extent::Parameter(position), &Some(size)) = (extent, size) {
                    self.parameters[position].fixed = Some((size as i64).into());
                }
            }
        }
    }

    /// Those of the arguments, and those of the result.
    pub fn leaves(&self) -> (Vec<Leaf>, Vec<Leaf>) {
        let arguments = self.arguments.iter().map(|(position, extents)| {
            let Parameter { name, element, .. } = &self.parameters[*position];
            Leaf { name: name.clone(), element: *element, rank: extents.len() }
        });
        (arguments.collect(), self.fields.iter().map(|field| field.leaf.clone()).collect())
    }

    /// The parameters of both functions that make a call, each with its type.
    pub fn declarations(&self, name_of: impl Fn(usize, &Parameter) -> String) -> Vec<String> {
        let own = self.parameters.iter().enumerate().map(|(position, parameter)| {
            let (element, name) = (c_type(parameter.element), name_of(position, parameter));
            match (parameter.is_array, parameter.element) {
                (true, ScalarType::Str) => format!("{element} const* {name}"),
                (true, _) => format!("const {element}* {name}"),
                (false, _) => format!("{element} {name}"),
            }
        });
        own.chain([format!("{}_result* result", self.function), "const raddle_options* options".into()]).collect()
    }
}

impl Parameter {
    fn size(declared: &Size, array: &str, axis: usize) -> Self {
        let name = if let Size::Named(name) = declared { name.clone() } else { format!("{array}.size{axis}") };
        Self { name, element: ScalarType::I64, is_array: false, fixed: None, default: None }
    }
}

pub fn c_type(element: ScalarType) -> &'static str {
    ["bool", "uint8_t", "int32_t", "int64_t", "uint32_t", "uint64_t", "float", "double", "const char*"]
        [element as usize]
}

fn fields(staged: &Staged) -> Vec<Field> {
    let wanted = staged.program.result.named_leaves().into_iter().map(|(name, ())| match name.chars().next() {
        None => "value".into(),
        Some('0'..='9') => format!("item{name}"),
        Some(_) => name,
    });
    let wanted = wanted.collect_vec();
    let shapes = wanted.iter().map(|name| format!("{name}.shape")).collect_vec();
    let reserved = RESERVED.split_whitespace().chain(["owner", "on_device"]);
    let mut names = names::distinct(wanted.iter().chain(&shapes), reserved);
    let shapes = names.split_off(wanted.len());
    let fields = names.into_iter().zip(staged.result_types()).zip(shapes);
    fields.map(|((name, (element, rank)), shape)| Field { leaf: Leaf { name, element, rank }, shape }).collect()
}
