//! Prints the typed API of a built program: a class for each record, and a method that checks and passes its arguments.

use std::iter;

use itertools::Itertools;
use raddle_value::ScalarType::{self, *};
use raddle_value::{ArrayType, InputSource, Size, Tree};

use super::expr::{Code, constant, from_word, scalar_name, type_name};
use super::sites::{literal, sites};
use super::{INHERITED, MAX_PARAMETERS};
use crate::emit::names::SCALA_KEYWORDS;
use crate::emit::writer::Writer;
use crate::ir::{Program, Value};
use crate::lir::Type;
use crate::pipeline::Known;
use crate::{Parameter, Signature, Sources};

const SHARED_KEYWORDS: &str =
    "case catch class do else false for if new private protected return this throw true try while";
const JAVA_KEYWORDS: &str = "_ assert boolean break byte char const continue default double float goto implements \
    instanceof int interface long native public short static strictfp switch synchronized throws transient void volatile";

/// What a case class has besides its fields, and the terms that generated methods name.
const MEMBERS: &str = "canEqual copy productArity productElement productElementName productElementNames productIterator \
    productPrefix Double Float Hardware Rd";

/// The types and objects that the API's own file names.
const CLASSES: &str = "Array Boolean Byte Call Check Double Float Form Hardware Int Long Math Print Program Rd Seq \
    Settings Sites String Tensor Unit RaddleException Result";

pub struct Library<'a> {
    pub package: &'a str,
    /// The program's file name, without its ending.
    pub stem: &'a str,
    pub signature: &'a Signature,
    pub program: &'a Program,
    /// One for each of the program's inputs.
    pub known: &'a [Known],
    /// The bits in a vector, for each version of the program besides the scalar one.
    pub widths: &'a [usize],
    /// For each parameter, a program that gives its default from those before it.
    pub defaults: &'a [Option<Program>],
    pub sources: &'a Sources,
}

/// The package, within the library's, of one version of the program.
pub fn version_package(bits: Option<usize>) -> String {
    bits.map_or("scalar".into(), |bits| format!("lanes{bits}"))
}

pub fn default_package(position: usize) -> String {
    format!("default{position}")
}

/// A name that is free in both Scala and Java.
pub fn free_name(name: &str) -> String {
    let plain: String = name.chars().map(|c| if c.is_alphanumeric() { c } else { '_' }).collect();
    let mut taken = [SHARED_KEYWORDS, JAVA_KEYWORDS, SCALA_KEYWORDS, INHERITED, MEMBERS]
        .into_iter()
        .flat_map(str::split_whitespace);
    match plain {
        _ if plain.starts_with("rd_") || !plain.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
            format!("_{plain}")
        }
        _ if taken.any(|word| word == plain.trim_end_matches('_')) => plain + "_",
        _ => plain,
    }
}

/// The default of a scalar parameter as Scala, if it is a constant.
pub fn constant_default(default: &Program) -> Option<String> {
    let (Tree::Leaf(()), &[result]) = (&default.result, &default.body.results[..]) else { return None };
    match default.interface.inputs.iter().find(|input| input.value == result).map(|input| &input.source) {
        Some(InputSource::Literal(text)) => Some(literal(text)),
        _ => default.values.constant(result).map(|scalar| constant(scalar).to_string()),
    }
}

/// Fails if a record or the entry point has more parts than a method can take.
pub fn api(library: &Library) -> Result<String, String> {
    let name = class_name(library.stem);
    let name = if is_reserved(&name) { name + "Program" } else { name };
    let mut printer = Printer { library, out: Writer::default(), records: Vec::new(), name };
    printer.runner();
    let Printer { mut out, records, .. } = printer;
    for (name, fields) in &records {
        let fields = fields.iter().map(|(field, ty)| format!("{}: {ty}", quoted(field)));
        out.line(format_args!("\nfinal case class {name}({})", fields.format(", ")));
    }
    let widest = records.iter().map(|record| record.1.len()).chain([library.signature.parameters.len()]).max();
    match widest {
        Some(count) if count > MAX_PARAMETERS => Err(format!(
            "a JVM class or method takes at most {MAX_PARAMETERS} fields or parameters, and this needs {count}: \
             group them in records"
        )),
        _ => Ok(out.finish()),
    }
}

struct Printer<'a> {
    library: &'a Library<'a>,
    out: Writer,
    /// That of the API's object.
    name: String,
    /// Each class, with the name and type of each field.
    records: Vec<(String, Vec<(String, String)>)>,
}

/// A parameter that the caller gives.
struct Given<'a> {
    position: usize,
    declared: &'a Parameter,
    name: String,
    ty: String,
}

/// A leaf of an argument.
struct Leaf<'a> {
    /// As the program spells it.
    path: String,
    /// Scala for its value, unless the build has fixed the whole parameter.
    code: Option<String>,
    ty: &'a ArrayType,
    known: &'a Known,
}

impl<'a> Printer<'a> {
    fn runner(&mut self) {
        let Library { package, signature, program, widths, defaults, .. } = *self.library;
        let (given, leaves) = self.parameters();
        let (name, method) = (self.name.clone(), quoted(&free_name(&signature.name)));
        let result = self.type_of(&result_leaves(program), "Result");
        self.out.comment(&format!("Generated by Raddle from `{}`.", signature.name));
        self.out.line(format_args!("package {package}\n\nimport _root_.raddle._\n"));
        self.out.line(format_args!("object {name} extends {name}Runner(Settings.standard)\n"));
        self.out
            .line("/** Any number of threads may call one runner at once. A call does not change its arguments. */");
        self.out.open(format_args!("class {name}Runner(rd_settings: Settings)"));
        signature.doc.lines().for_each(|line| self.out.comment(line));
        let with_default = |given: &Given| {
            let default = defaults[given.position].as_ref().and_then(constant_default);
            format!("{}: {}{}", given.name, given.ty, default.map(|code| format!(" = {code}")).unwrap_or_default())
        };
        self.out.open(format_args!("def {method}({}): {result} =", given.iter().map(with_default).format(", ")));
        let version = |bits| format!("new _root_.{package}.{}.Main", version_package(bits));
        let choices = widths.iter().map(|&bits| format!("      case {bits} => {}\n", version(Some(bits))));
        let chosen =
            format!("Hardware.vectorBits match {{\n{}      case _ => {}\n    }}", choices.format(""), version(None));
        self.call(program, "rd_sites", &leaves, &chosen);

        let mut tables = vec![("rd_sites".to_owned(), program)];
        for (count, last) in given.iter().enumerate().rev() {
            let Some(default) = &defaults[last.position] else { break };
            let typed = given[..count].iter().map(|given| format!("{}: {}", given.name, given.ty)).join(", ");
            let names = given[..count].iter().map(|given| given.name.clone());
            let helper = format!("rd_default_{}", last.position);
            let value =
                constant_default(default).unwrap_or_else(|| format!("{helper}({})", names.clone().format(", ")));
            self.out.line("");
            self.out.comment(&format!("With the default for `{}`.", last.declared.name));
            self.out.line(format_args!(
                "def {method}({typed}): {result} = {method}({})",
                names.chain([value]).format(", ")
            ));
            if constant_default(default).is_none() {
                let (table, class) = (format!("{helper}_sites"), default_package(last.position));
                self.out.line("");
                self.out.open(format_args!("private def {helper}({typed}): {} =", last.ty));
                let open = leaves.iter().filter(|leaf| leaf.code.is_some());
                self.call(default, &table, open, &format!("new _root_.{package}.{class}.Main"));
                tables.push((table, default));
            }
        }
        for (name, program) in tables {
            self.out.line("");
            self.out
                .line(format_args!("private[this] val {name} = {}", sites(&program.interface, self.library.sources)));
        }
        self.out.close();
    }

    fn parameters(&mut self) -> (Vec<Given<'a>>, Vec<Leaf<'a>>) {
        let Library { signature, program, known, .. } = *self.library;
        let arguments =
            iter::zip(&program.interface.inputs, known).filter(|pair| pair.0.source == InputSource::Argument);
        let (mut known, mut given, mut leaves) = (arguments.map(|pair| pair.1), Vec::new(), Vec::new());
        for (position, declared) in signature.parameters.iter().enumerate().filter(|pair| !pair.1.is_static) {
            let (name, mut own) = (quoted(&free_name(&declared.name)), Vec::new());
            find_leaves(&declared.ty, declared.name.clone(), name.clone(), &mut |path, code, ty| {
                own.push(Leaf { path, code: Some(code), ty, known: known.next().unwrap_or(&Known::Nothing) });
            });
            if !own.is_empty() && own.iter().all(|leaf| matches!(leaf.known, Known::Scalar(_))) {
                own.iter_mut().for_each(|leaf| leaf.code = None);
            } else {
                let ty = self.type_of(
                    &declared.ty.map(&mut |leaf| (leaf.element, leaf.sizes.len())),
                    &class_name(&declared.name),
                );
                given.push(Given { position, declared, name, ty });
            }
            leaves.extend(own);
        }
        (given, leaves)
    }

    /// The body of a method that runs `program`, and its closing brace.
    fn call<'l>(
        &mut self,
        program: &Program,
        sites: &str,
        leaves: impl IntoIterator<Item = &'l Leaf<'l>>,
        instance: &str,
    ) {
        self.out.line(format_args!("val rd_call = new Call({sites}, rd_settings)"));
        let (mut leaves, mut labels) = (leaves.into_iter(), Vec::new());
        for input in &program.interface.inputs {
            let passed = match &input.source {
                InputSource::Argument => leaves.next().map(|leaf| pass(leaf, program, input.value, &mut labels)),
                InputSource::Literal(text) => Some(format!("text(\"\", {})", literal(text))),
                InputSource::DictionaryBytes => Some("dictionaryBytes()".into()),
                InputSource::DictionaryOffsets => Some("dictionaryOffsets()".into()),
            };
            passed.into_iter().for_each(|passed| self.out.line(format_args!("rd_call.{passed}")));
        }
        self.out.line(format_args!("rd_call.run({instance})"));
        let result = self.read(&result_leaves(program));
        self.out.line(result);
        self.out.close();
    }

    /// Scala that takes a value from the call's results.
    fn read(&mut self, tree: &Tree<(ScalarType, usize)>) -> String {
        match *tree {
            Tree::Leaf((Str, 0)) => "rd_call.nextText()".into(),
            Tree::Leaf((element, 0)) => from_word(element, Code::atom("rd_call.nextWord()")).to_string(),
            Tree::Leaf((element, rank)) => {
                let data = if rank == 1 { ".data" } else { "" };
                format!("rd_call.nextTensor[{}]({rank}, {}){data}", array_type(element), element == Str)
            }
            _ if tree.fields().is_empty() => "()".into(),
            _ => {
                let class = self.type_of(tree, "Part");
                format!("new {class}({})", tree.fields().into_iter().map(|(_, part)| self.read(part)).join(", "))
            }
        }
    }

    /// Records with the same fields share a class, which has the first name that was `wanted` for it.
    fn type_of(&mut self, tree: &Tree<(ScalarType, usize)>, wanted: &str) -> String {
        let fields = match *tree {
            Tree::Leaf((Str, 0)) => return "String".into(),
            Tree::Leaf((element, 0)) => return scalar_name(element).into(),
            Tree::Leaf((element, 1)) => return array_type(element),
            Tree::Leaf((element, _)) => return format!("Tensor[{}]", array_type(element)),
            _ if tree.fields().is_empty() => return "Unit".into(),
            _ => tree.fields().into_iter(),
        };
        let typed = |(field, part): (String, _)| {
            (free_name(&field), self.type_of(part, &class_name(&format!("{wanted}_{field}"))))
        };
        let fields = fields.map(typed).collect_vec();
        if let Some((name, _)) = self.records.iter().find(|record| record.1 == fields) {
            return name.clone();
        }
        let mut name = wanted.to_owned();
        let own = [self.name.clone(), format!("{}Runner", self.name)];
        let taken = own.iter().chain(self.records.iter().map(|record| &record.0)).collect_vec();
        while (name != "Result" && is_reserved(&name)) || taken.iter().any(|taken| taken.eq_ignore_ascii_case(&name)) {
            name += "Record";
        }
        self.records.push((name.clone(), fields));
        name
    }
}

/// The method of `raddle.Call` that takes a leaf, with its arguments. `labels` names the sizes that have been met.
fn pass(leaf: &Leaf, program: &Program, input: Value, labels: &mut Vec<(Value, String)>) -> String {
    let (name, element) = (literal(&leaf.path), leaf.ty.element);
    let word = |code: &str| if matches!(element, I64 | U64) { code.to_owned() } else { format!("Rd.word({code})") };
    let (code, known) = match (leaf.code.as_deref(), leaf.known) {
        (Some(code), Known::Scalar(built)) => {
            return format!("fixed({name}, {}, {}L, \"{built}\")", word(code), built.word() as i64);
        }
        (None, _) => return "word(0L)".into(),
        (Some(code), _) if leaf.ty.sizes.is_empty() => {
            return match element {
                Str => format!("text({name}, {code})"),
                U8 => format!("byte({name}, {code})"),
                _ => format!("word({})", word(code)),
            };
        }
        (Some(code), known) => (code, known),
    };
    let sizes = iter::zip(&program.values[input].shape, &leaf.ty.sizes).enumerate().map(|(axis, (&size, declared))| {
        let built = if let Known::Shape(shape) = known { shape[axis].map(|size| size as i128) } else { None };
        if let Some(size) = program.values.integer(size).or(built) {
            return size.min(i32::MAX.into()).to_string();
        }
        if labels.iter().all(|label| label.0 != size) {
            let label = if let Size::Named(name) = declared {
                format!("`{name}`")
            } else {
                format!("axis {axis} of `{}`", leaf.path)
            };
            labels.push((size, label));
        }
        labels.iter().filter(|label| label.0 == size).map(|label| literal(&label.1)).collect()
    });
    format!("array({name}, {code}, {})", sizes.format(", "))
}

fn find_leaves<'t>(
    tree: &'t Tree<ArrayType>,
    path: String,
    code: String,
    found: &mut impl FnMut(String, String, &'t ArrayType),
) {
    match tree {
        Tree::Leaf(ty) => found(path, code, ty),
        _ => tree.fields().into_iter().for_each(|(field, part)| {
            find_leaves(part, format!("{path}.{field}"), format!("{code}.{}", quoted(&free_name(&field))), found);
        }),
    }
}

fn result_leaves(program: &Program) -> Tree<(ScalarType, usize)> {
    let mut leaves = program.body.results.iter().map(|&result| &program.values[result]);
    program.result.map(&mut |()| leaves.next().map_or((I64, 0), |leaf| (leaf.element, leaf.shape.len())))
}

fn array_type(element: ScalarType) -> String {
    if element == Str { "Array[String]".into() } else { type_name(Type::Pointer(element)) }
}

/// Scala would read a colon after a last underscore as more of the name.
fn quoted(name: &str) -> String {
    if name.ends_with('_') || !name.is_ascii() { format!("`{name}`") } else { name.into() }
}

/// `tpch_q1` gives `TpchQ1`.
pub fn class_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined: String = words.map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    if joined.starts_with(|c: char| c.is_ascii_alphabetic()) { joined } else { format!("R{joined}") }
}

/// The classes of the support code are imported too, but those of the same file win over them.
fn is_reserved(class: &str) -> bool {
    CLASSES.split_whitespace().contains(&class)
}
