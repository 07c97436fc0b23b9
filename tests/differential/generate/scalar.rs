//! Scalars, and the operations that apply alike to arrays.

use raddle_value::ScalarType::{self, Bool, I32, I64, U8, U64};

use super::{Generator, Size, TAME, Term, cells};

impl Generator<'_> {
    pub fn scalar(&mut self, element: ScalarType, depth: u32) -> Term {
        let Some(inner) = depth.checked_sub(1) else { return self.leaf(element) };
        match self.rng.u8(..16) {
            0 => self.leaf(element),
            1 | 2 => self.read(element, &[], inner),
            3..=5 => self.reduction(element, &[], inner),
            6 => self.choice(element, &[], inner),
            7 => self.block(element, &[], inner),
            _ => self.elementwise(element, &[], inner),
        }
    }

    fn leaf(&mut self, element: ScalarType) -> Term {
        let any_type = self.rng.bool();
        let name = self.name_where(|name| name.term.shape.is_empty() && (any_type || name.term.element == element));
        match (name, self.rng.u8(..8)) {
            (_, 0) => self.literal(element),
            (Some(name), 3..) if element == Bool && name.element != Bool => {
                Term::scalar(format!("({name} {} {})", self.comparison(), self.rng.u8(..6)), Bool, 0.0)
            }
            (Some(name), 3..) => name.cast(element),
            _ => self.read(element, &[], 0),
        }
    }

    pub fn literal(&mut self, element: ScalarType) -> Term {
        let value = match (element.range(), self.rng.u8(..16)) {
            (Some((least, _)), 0) => least,
            (Some((_, greatest)), 1) => greatest.min(i64::MAX.into()),
            (Some((0, greatest)), _) => self.rng.i128(0..=greatest.min(8)),
            _ => self.rng.i128(-3..9),
        };
        Term::scalar(format!("{element}({value})"), element, 8.0)
    }

    fn comparison(&mut self) -> &'static str {
        self.pick(&["<", "<=", ">", ">=", "==", "!="])
    }

    /// An element, a row or a column of a named array.
    pub fn read(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let holds = |axes: &[Size]| axes.len() > shape.len() && (axes.ends_with(shape) || axes.starts_with(shape));
        let Some(array) = self.name_where(|name| holds(&name.term.shape)) else {
            return self.map(element, shape, depth);
        };
        let kept = if array.shape.ends_with(shape) { 0 } else { shape.len() };
        let (mut indices, mut guards) = (vec![":".to_owned(); kept], Vec::new());
        for size in &array.shape[kept..][..array.shape.len() - shape.len()] {
            indices.push(self.index(size, &mut guards, depth));
        }
        let read = array.with(format!("{array}[{}]", indices.join(", "))).shaped(shape).cast(element);
        if guards.is_empty() {
            return read;
        }
        let otherwise = self.filled(element, shape);
        read.with(format!("(if {} {{ {read} }} else {{ {otherwise} }})", guards.join(" and ")))
            .bounded(read.bound.max(TAME))
    }

    /// An index that is inside `size` wherever the conditions added to `guards` hold.
    pub fn index(&mut self, size: &Size, guards: &mut Vec<String>, depth: u32) -> String {
        let (own, end) = (self.name_where(|name| name.indexes.as_ref() == Some(size)), &size.text);
        let (index, guard) = match (own, self.rng.u8(..12)) {
            (Some(own), 0) => (format!("{own} - 1"), format!("{own} > 0")),
            (Some(own), 1) => (format!("{own} + 1"), format!("{own} + 1 < {end}")),
            (Some(own), 2) => return format!("{end} - 1 - {own}"),
            (Some(own), 3) => return format!("{own} // 2"),
            (Some(own), ..11) => return own.text,
            (_, choice) => {
                let value = match self.name_where(|name| name.term.shape.is_empty()) {
                    Some(name) if depth == 0 => name.cast(I64),
                    _ => self.scalar(I64, depth),
                };
                match choice {
                    0..3 => (value.text.clone(), format!("0 <= {value} and {value} < {end}")),
                    3..5 => (format!("clip({value}, 0, {end} - 1)"), format!("{end} > 0")),
                    _ => (format!("{value} % {end}"), format!("{end} > 0")),
                }
            }
        };
        guards.push(guard);
        index
    }

    pub fn choice(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let (condition, a, b) =
            (self.scalar(Bool, depth), self.term(element, shape, depth), self.term(element, shape, depth));
        a.with(format!("(if {condition} {{ {a} }} else {{ {b} }})")).bounded(a.bound.max(b.bound))
    }

    pub fn elementwise(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let operands =
            if element == Bool && self.rng.u8(..3) > 0 || self.rng.u8(..8) == 0 { self.element() } else { element };
        let (mut a, mut b) = (self.term(operands, shape, depth), self.operand(operands, shape, depth));
        if self.rng.bool() {
            std::mem::swap(&mut a, &mut b);
        }
        let result = match operands {
            _ if element == Bool && operands != Bool => {
                Term::scalar(format!("({a} {} {b})", self.comparison()), Bool, 0.0)
            }
            _ if self.rng.u8(..10) == 0 => {
                a.with(format!("where({}, {a}, {b})", self.term(Bool, shape, depth))).bounded(a.bound.max(b.bound))
            }
            Bool if shape.is_empty() => a.with(format!("({a} {} {b})", self.pick(&["and", "or", "and not", "!="]))),
            Bool => a.with(format!("({a} {} {b})", self.pick(&["&", "|", "^", "& ~"]))),
            _ if operands.is_float() => self.on_floats(a, b),
            _ => self.on_integers(&a, &b),
        };
        result.shaped(shape).cast(element)
    }

    /// Something that repeats to fill `shape`.
    pub fn operand(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        match self.rng.usize(..5) {
            0 if shape.len() == 2 => {
                let column = self.term(element, &shape[..1], depth);
                column.with(format!("{column}[:, None]"))
            }
            skipped @ (1 | 2) => self.term(element, &shape[skipped.min(shape.len())..], depth),
            _ => self.term(element, shape, depth),
        }
    }

    fn on_integers(&mut self, a: &Term, b: &Term) -> Term {
        let constant = self.pick(&[1, 2, 3, 4, 7, 8, 31, 32, 64, 100]);
        let text = match self.rng.u8(..16) {
            0 => format!("({a} {} ({b} | 1))", self.pick(&["//", "%"])),
            1..=3 => format!("({a} {} {constant} + {b})", self.pick(&["//", "%", "*"])),
            4 => format!("(({a} {} {constant}) ^ {b})", self.pick(&["<<", ">>", "&"])),
            5 => format!("({a} {} ({b} % 80))", self.pick(&["<<", ">>"])),
            6 => format!("{}({a}, {b})", self.pick(&["minimum", "maximum"])),
            7 => format!("({}({a}) - {b})", self.pick(&["abs", "sign", "popcount", "~", "-"])),
            8 => format!("({a} ** ({b} & 3))"),
            _ => format!("({a} {} {b})", self.pick(&["+", "+", "-", "-", "*", "&", "|", "^"])),
        };
        a.with(text).narrowed()
    }

    fn on_floats(&mut self, a: Term, b: Term) -> Term {
        let (mut a, mut b) = (a.room_for(2.0), b.room_for(2.0));
        let choice = self.rng.u8(..16);
        if choice < 4 {
            a = a.clone().room_for(a.bound.max(b.bound) * 2.0);
            b = b.room_for(a.bound * 2.0);
        }
        // On these few whole numbers, no function comes within 4 ulp of where `round` changes.
        let curve = self.pick(&[
            "sin(@)",
            "cos(@)",
            "tanh(@)",
            "erf(@)",
            "atan(@)",
            "exp(@ - 9)",
            "log(@ + 9)",
            "rsqrt(@ + 17)",
        ]);
        let curve = curve.replace('@', &format!("clip({a}, -8, 8)"));
        let (text, bound) = match choice {
            0..=2 => (format!("({a} * {b})"), a.bound * b.bound),
            3 => (format!("({a} ** 2 + {b})"), a.bound * a.bound + b.bound),
            4 => (format!("{}({a}, {b})", self.pick(&["minimum", "maximum"])), a.bound.max(b.bound)),
            5 => (format!("(round(13 * {curve}) + {b})"), b.bound + TAME),
            6 => (
                format!("({}({a} / {}) - {b})", self.pick(&["floor", "ceil", "round"]), self.rng.u8(2..5)),
                a.bound + b.bound,
            ),
            7 => (format!("(round(sqrt(abs({}))) + {b})", a.clone().tame()), b.bound + TAME),
            8 => (format!("({}({a}) + {b})", self.pick(&["abs", "sign", "-"])), a.bound + b.bound),
            9 => (format!("({a} // 3 + {b})"), a.bound + b.bound),
            _ => (format!("({a} {} {b})", self.pick(&["+", "-"])), a.bound + b.bound),
        };
        a.with(text).bounded(bound)
    }

    /// Reduces an array with one more axis than `shape`, or for a scalar, perhaps several.
    pub fn reduction(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let (axis, mut whole) = (self.rng.usize(..=shape.len()), shape.to_vec());
        let size = self.beside(shape);
        whole.insert(axis, size.clone());
        let is_total = shape.is_empty() && self.rng.bool();
        if is_total {
            whole = self.shape(1);
        }
        let operands = if self.rng.u8(..4) == 0 { self.element() } else { element };
        let is_ragged = shape.is_empty() && self.rng.u8(..3) == 0;
        let xs = if is_ragged { self.ragged(operands, &[], depth) } else { self.array(operands, &whole, depth) };
        let count = if shape.is_empty() { cells(&xs.shape) } else { size.most } as f64;
        let (xs, along) = (xs.room_for(count), if is_total { String::new() } else { format!(", axis = {axis}") });
        let result = match self.rng.u8(..10) {
            0 if operands == Bool => xs.with(format!("{}({xs}{along})", self.pick(&["any", "all"]))),
            0 if !operands.is_float() => {
                Term { element: summed(operands), ..xs.with(format!("prod({xs} | 1{along})")) }
            }
            1 => xs.with(format!("{}({xs}{along}, initial = {})", self.pick(&["min", "max"]), self.literal(operands))),
            2 | 3 if xs.shape.len() == shape.len() + 1 => {
                let (best, zeros) = (self.pick(&["argmin", "argmax"]), self.filled(I64, shape));
                let text =
                    format!("{{ let r = {xs}; if shape(r, {axis}) > 0 {{ {best}(r{along}) }} else {{ {zeros} }} }}");
                Term::scalar(format!("({text})"), I64, 0.0)
            }
            4 | 5 if axis == 0 && xs.shape.len() == shape.len() + 1 => self.folded("reduce($", &xs, false),
            _ => Term { element: summed(operands), bound: xs.bound * count, ..xs.with(format!("sum({xs}{along})")) },
        };
        let bound = result.bound.max(TAME);
        result.shaped(shape).bounded(bound).cast(element)
    }

    /// An axis that a loop inside loops over `shape` can afford.
    pub fn beside(&mut self, shape: &[Size]) -> Size {
        self.repeating(&Size { text: String::new(), most: cells(shape) }, Self::size)
    }

    /// `call`, such as `scan($`, with `xs` for its `$` and then an identity and an operator.
    pub fn folded(&mut self, call: &str, xs: &Term, commutative: bool) -> Term {
        let (element, count) = (xs.element, xs.shape[0].most as f64);
        let xs = xs.clone().room_for(count);
        let (zero, one) = (format!("{element}(0)"), format!("{element}(1)"));
        let (least, greatest) = match element.range() {
            Some((0, _)) => (zero.clone(), format!("~{zero}")),
            Some((least, greatest)) => (format!("{element}({least})"), format!("{element}({greatest})")),
            None => (format!("{element}(-inf)"), format!("{element}(inf)")),
        };
        let (plain, paired) = (call.replace('$', &xs.text), call.replace('$', &format!("[(x, {one}) for x in {xs}]")));
        let is_vector = xs.shape.len() == 1;
        let text = match self.rng.u8(..if commutative { 4 } else { 7 }) {
            0 => format!("{plain}, {greatest}, |x, y| minimum(x, y))"),
            1 if !element.is_float() => format!("{plain}, {zero}, |x, y| x ^ y)"),
            2 if is_vector => {
                format!("{paired}, ({least}, {greatest}), |x, y| (maximum(x.0, y.0), minimum(x.1, y.1))).0")
            }
            // The last that is not zero, and a hash: neither commutes.
            4 | 5 => format!("{plain}, {zero}, |x, y| where(y != {zero}, y, x))"),
            6 if is_vector && matches!(element, I32 | I64 | U64) => {
                let terms = call.replace('$', &format!("[(x, {element}(31)) for x in {xs}]"));
                format!("{terms}, ({zero}, {one}), |x, y| (x.0 * y.1 + y.0, x.1 * y.1)).0")
            }
            _ if matches!(element, Bool | U8) => format!("{plain}, {zero}, |x, y| x | y)"),
            _ => return xs.with(format!("{plain}, {zero}, |x, y| x + y)")).bounded(xs.bound * count.max(1.0)),
        };
        xs.with(text)
    }
}

/// The type of a sum.
pub fn summed(element: ScalarType) -> ScalarType {
    if element.is_float() || element == U64 { element } else { I64 }
}
