//! What an entry point takes, for those who call it from outside.

use raddle_value::{ArrayType, ScalarType, Size, Tree, Type};

use crate::diagnostic::nearest_spelling;
use crate::syntax::ast::{self, Definition, Expr, ExprKind, Function, Name, TypeKind};
use crate::{Diagnostic, Module, Span};

/// The most parts that one type or one value may have, counting every field at every depth.
pub(crate) const MAX_PARTS: usize = 4096;

const MAX_TYPE_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    /// The comment above the function, without its `#`s.
    pub doc: String,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub name: String,
    pub ty: Type,
    pub is_static: bool,
    /// As source text.
    pub default: Option<String>,
}

impl Parameter {
    /// As a program writes it, with its aliases expanded.
    pub fn declared_type(&self) -> String {
        format!("{}{}", if self.is_static { "static " } else { "" }, spelled(&self.ty, 0))
    }
}

/// The type as a program writes it. The first `outer` axes of each leaf belong to tables around it.
fn spelled(ty: &Type, outer: usize) -> String {
    let list = |parts: Vec<String>| format!("({})", parts.join(", "));
    match ty {
        Tree::Leaf(leaf) => format!("{}{}", leaf.element, axes(&leaf.sizes[outer..])),
        Tree::Tuple(items) => list(items.iter().map(|item| spelled(item, outer)).collect()),
        Tree::Record(fields) => {
            list(fields.iter().map(|(name, ty)| format!("{name}: {}", spelled(ty, outer))).collect())
        }
        Tree::Table { rank, row } => {
            let sizes = row.leaves().first().map_or(&[][..], |leaf| &leaf.sizes[outer..][..*rank]);
            spelled(row, outer + rank) + &axes(sizes)
        }
    }
}

fn axes(sizes: &[Size]) -> String {
    let spelled = sizes.iter().map(|size| match size {
        Size::Fixed(len) => len.to_string(),
        Size::Named(name) => name.clone(),
        Size::Any => "_".into(),
    });
    if sizes.is_empty() { String::new() } else { format!("[{}]", spelled.collect::<Vec<_>>().join(", ")) }
}

impl Module {
    pub fn signature(&self, name: &str) -> Result<Signature, Diagnostic> {
        let (name, function) = self.find_entry(name)?;
        let parameters = function.parameters.iter().map(|parameter| {
            let ast::Parameter { name, is_static, ty, default, .. } = parameter;
            let ty = ty.as_ref().ok_or_else(|| TypeError::Missing(name.clone()))?;
            let ty = Resolver { module: self, parts: 0 }.resolve(ty, &name.text, None, &[], 0)?;
            let default = default.as_ref().map(|(_, text)| text.clone());
            Ok(Parameter { name: name.text.clone(), ty, is_static: *is_static, default })
        });
        let parameters = parameters.collect::<Result<_, Diagnostic>>()?;
        Ok(Signature { name: name.text.clone(), doc: function.public.clone().unwrap_or_default(), parameters })
    }

    pub(crate) fn find_entry(&self, name: &str) -> Result<(&Name, &Function), Diagnostic> {
        self.entry(name).ok_or_else(|| {
            let hint = match self.entry_names().as_slice() {
                [] => "mark one with `pub`: `pub fn main(...)`".to_owned(),
                names => format!("the entry points are: {}", names.join(", ")),
            };
            Diagnostic::new(format!("there is no entry point named `{name}`"), []).with_hint(hint)
        })
    }

    /// What a name in a type stands for.
    pub(crate) fn named_type(&self, name: &str, span: Span) -> Result<NamedType<'_>, Diagnostic> {
        if let Some(Definition::Type(ty)) = self.resolve(name, span)?.map(|global| &global.definition) {
            return Ok(NamedType::Alias(ty));
        }
        scalar_type(name).map(NamedType::Scalar).ok_or_else(|| {
            let is_type = |name: &&str| {
                self.resolve(name, span)
                    .is_ok_and(|global| global.is_some_and(|global| matches!(global.definition, Definition::Type(_))))
            };
            let names = self.visible_names(span).filter(is_type).chain(ScalarType::ALL.map(ScalarType::name));
            let near = foreign_type(name).or_else(|| nearest_spelling(name, names));
            TypeError::Unknown(name.to_owned(), near.map(str::to_owned), span).into()
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum NamedType<'m> {
    Scalar(ScalarType),
    Alias(&'m ast::Type),
}

pub(crate) fn scalar_type(name: &str) -> Option<ScalarType> {
    ScalarType::ALL.into_iter().find(|ty| ty.name() == name)
}

/// Raddle's name for a type of Python, NumPy, C or Rust.
pub(crate) fn foreign_type(name: &str) -> Option<&'static str> {
    Some(match name {
        "int" | "int64" | "long" | "usize" | "isize" => "i64",
        "float" | "float64" | "double" => "f64",
        "float32" => "f32",
        "int32" => "i32",
        "uint8" => "u8",
        "uint32" => "u32",
        "uint64" => "u64",
        "string" | "String" => "str",
        _ => return None,
    })
}

struct Resolver<'m> {
    module: &'m Module,
    parts: usize,
}

impl Resolver<'_> {
    /// `path` leads from the parameter to `ty`; `alias` is the path at which the enclosing named type was used,
    /// which makes its size names fresh; `outer` holds the axes of the tables around `ty`.
    fn resolve(
        &mut self,
        ty: &ast::Type,
        path: &str,
        alias: Option<&str>,
        outer: &[Size],
        depth: usize,
    ) -> Result<Type, Diagnostic> {
        self.parts += 1;
        if self.parts > MAX_PARTS || depth > MAX_TYPE_DEPTH {
            return Err(TypeError::TooLarge(ty.span).into());
        }
        let mut part = |ty, name: &str| self.resolve(ty, &format!("{path}.{name}"), alias, outer, depth + 1);
        Ok(match &ty.kind {
            TypeKind::Named(name) => match self.module.named_type(name, ty.span)? {
                NamedType::Scalar(element) => Tree::Leaf(ArrayType { element, sizes: outer.to_vec() }),
                NamedType::Alias(ty) => self.resolve(ty, path, Some(path), outer, depth + 1)?,
            },
            TypeKind::Tuple(items) => {
                let items = items.iter().enumerate().map(|(position, item)| part(item, &position.to_string()));
                Tree::Tuple(items.collect::<Result<_, _>>()?)
            }
            TypeKind::Record(fields) => {
                let fields = fields.iter().map(|(name, field)| Ok((name.text.clone(), part(field, &name.text)?)));
                Tree::Record(fields.collect::<Result<_, Diagnostic>>()?)
            }
            TypeKind::Array(element, sizes) => {
                let mut axes = outer.to_vec();
                for size in sizes {
                    axes.push(self.size(size, alias)?);
                }
                match self.resolve(element, path, alias, &axes, depth + 1)? {
                    Tree::Leaf(leaf) => Tree::Leaf(leaf),
                    Tree::Table { rank, row } => Tree::Table { rank: sizes.len() + rank, row },
                    row => Tree::Table { rank: sizes.len(), row: row.into() },
                }
            }
        })
    }

    fn size(&self, size: &Expr, alias: Option<&str>) -> Result<Size, Diagnostic> {
        let fixed = |size: &Expr| match size.kind {
            ExprKind::Integer(size) => usize::try_from(size).map_or(Size::Any, Size::Fixed),
            _ => Size::Any,
        };
        Ok(match &size.kind {
            ExprKind::Name(name) if name != "_" => {
                match self.module.resolve(name, size.span)?.map(|global| &global.definition) {
                    Some(Definition::Const(value)) => fixed(value),
                    _ => Size::Named(alias.map_or_else(|| name.clone(), |path| format!("{path}.{name}"))),
                }
            }
            _ => fixed(size),
        })
    }
}

pub(crate) enum TypeError {
    Missing(Name),
    Unknown(String, Option<String>, Span),
    TooLarge(Span),
}

impl From<TypeError> for Diagnostic {
    fn from(error: TypeError) -> Self {
        match error {
            TypeError::Missing(Name { text, span }) => Self::new(format!("`{text}` needs a type"), [span])
                .with_hint(format!("every parameter of a `pub fn` has one, such as `{text}: f32[n]`")),
            TypeError::Unknown(name, near, span) => {
                let hint = match near {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("the scalar types are {}", ScalarType::ALL.map(ScalarType::name).join(" ")),
                };
                Self::new(format!("there is no type named `{name}`"), [span]).with_hint(hint)
            }
            TypeError::TooLarge(span) => Self::new("this type contains itself, or is too large", [span])
                .with_hint(format!("a type has at most {MAX_PARTS} parts, nested at most {MAX_TYPE_DEPTH} deep")),
        }
    }
}
