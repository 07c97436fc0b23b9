//! Arrays of a given shape, and those whose length only a run shows.

use raddle_value::ScalarType::{self, Bool, I32, I64, U8, U32, U64};

use super::scalar::summed;
use super::{Generator, Size, TAME, Term, cells};

impl Generator<'_> {
    pub fn array(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let name = self.name_where(|name| name.term.shape == shape);
        let inner = match (depth.checked_sub(1), name, self.rng.u8(..8)) {
            (None, Some(name), 1..) | (_, Some(name), 0) => return name.cast(element),
            (None, _, 0..4) => return self.read(element, shape, 0),
            (None, ..) => return self.map(element, shape, 0),
            (Some(inner), ..) => inner,
        };
        let (first, row) = (&shape[0], &shape[1..]);
        let array = match self.rng.u8(..25) {
            0..=4 => self.elementwise(element, shape, inner),
            5 => self.choice(element, shape, inner),
            6 => self.block(element, shape, inner),
            7 | 8 => self.reduction(element, shape, inner),
            9 => self.rearranged(element, shape, inner),
            10 | 11 => self.scanned(element, shape, inner),
            12 | 13 => self.buckets(element, shape, inner),
            14 => self.gather(element, shape, inner),
            15 if shape.len() <= 2 && !matches!(element, Bool | U8) => self.product(element, shape, inner),
            16 if (1..6).contains(&first.most) && first.text == first.most.to_string() => {
                let rows: Vec<_> = (0..first.most).map(|_| self.term(element, row, inner).tame().text).collect();
                Term::scalar(format!("[{}]", rows.join(", ")), element, TAME)
            }
            16..=20 if *first == self.inputs.segments && self.affords(&self.inputs.n.over(row)) => {
                self.segmented(element, row, inner)
            }
            _ => self.map(element, shape, depth),
        };
        array.shaped(shape).cast(element)
    }

    pub fn filled(&mut self, element: ScalarType, shape: &[Size]) -> Term {
        let value = self.literal(element);
        let sizes: String = shape.iter().map(|size| format!(", {}", size.text)).collect();
        value.with(format!("full({value}{sizes})")).shaped(shape)
    }

    pub fn map(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let Some((size, row)) = shape.split_first() else { return self.literal(element) };
        self.repeating(size, |generator| {
            let (clause, row) = (generator.clause(size), generator.term(element, row, depth));
            row.with(format!("[{row} for {clause}]")).shaped(shape)
        })
    }

    /// Rows of the shape `row`. The first size has no text until the array has a name.
    pub fn ragged(&mut self, element: ScalarType, row: &[Size], depth: u32) -> Term {
        let size = self.beside(row);
        let (shape, end) = (size.over(row), &size.text);
        let (array, most) = match self.rng.u8(..12) {
            0 | 1 => {
                let (xs, mask) = (self.array(element, &shape, depth), self.array(Bool, &shape[..1], depth));
                (xs.with(format!("{xs}[{mask}]")), size.most)
            }
            2 | 3 => {
                let (xs, cut) = (self.array(element, &shape, depth), self.scalar(I64, 0));
                let slice = self.pick(&[":@", "@:", "@ // 2:@"]).replace('@', &format!("({cut} % ({end} + 1))"));
                (xs.with(format!("{xs}[{slice}]")), size.most)
            }
            4 => {
                let (a, b) = (self.array(element, &shape, depth), self.ragged(element, row, 0));
                (a.with(format!("concat({a}, {b})")).bounded(a.bound.max(b.bound)), size.most + b.shape[0].most)
            }
            5 if self.runs < 10 => (self.groups(element, &shape, depth), size.most),
            _ => self.repeating(&size, |generator| {
                let (mut clauses, runs) = (format!("for {}", generator.clause(&size)), generator.runs);
                for _ in 0..generator.rng.u8(1..3) {
                    clauses += &generator.further_clause(row, depth);
                }
                let value = generator.term(element, row, depth);
                (value.with(format!("[{value} {clauses}]")), size.most * (generator.runs / runs))
            }),
        };
        array.shaped(&[&[Size { text: String::new(), most }], row].concat())
    }

    /// Something for each distinct key of the rows of `shape`.
    fn groups(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let types = [Bool, U8, I32, I64, U32, U64];
        let [first, second] = [self.pick(&types), self.pick(&types)].map(|key| self.array(key, &shape[..1], depth));
        let (keys, field) =
            if self.rng.bool() { (format!("zip({first}, {second})"), ".0") } else { (first.text.clone(), "") };
        let most = shape[0].most.max(1) as f64;
        let xs = self.array(element, shape, depth).room_for(most);
        let groups = match self.rng.u8(..if shape.len() == 1 { 5 } else { 2 }) {
            0 => Term::scalar(format!("group_sum({keys}, {xs}).1"), summed(element), xs.bound * most),
            1 => self.folded(&format!("(|rows, init, op| group_reduce({keys}, rows, init, op).1)($"), &xs, true),
            2 => first.with(format!("group_count({keys}).0{field}")),
            3 => first.with(format!("unique({keys}){field}")),
            _ => Term::scalar(format!("group_count({keys}).1"), I64, 0.0),
        };
        groups.cast(element)
    }

    fn further_clause(&mut self, row: &[Size], depth: u32) -> String {
        let size = match self.rng.u8(..5) {
            0 => self.beside(row),
            1 => Size { text: format!("({} % 4)", self.scalar(I64, 0)), most: 3 },
            _ => return format!(" if {}", self.scalar(Bool, depth)),
        };
        self.runs *= size.most.max(1);
        format!(" for {}", self.clause(&size))
    }

    fn rearranged(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let reversed: Vec<_> = shape.iter().rev().cloned().collect();
        let sizes: String = shape.iter().map(|size| format!(", {}", size.text)).collect();
        let (form, from) = self.pick(&[("reverse(@)", shape), ("transpose(@)", &reversed), ("reshape(@#)", &reversed)]);
        if self.runs * cells(shape) * 8 <= self.inputs.work && self.rng.u8(..3) == 0 {
            let xs = self.array(element, shape, depth);
            let order = Term::scalar(format!("argsort({xs})"), I64, 0.0);
            return self.pick(&[xs.with(format!("sort({xs})")), order]);
        }
        let xs = self.array(element, from, depth);
        xs.with(form.replace('#', &sizes).replace('@', &xs.text))
    }

    fn scanned(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let (xs, axis) = (self.array(element, shape, depth), self.rng.usize(..shape.len()));
        match self.rng.u8(..5) {
            0 | 1 => self.folded("scan($", &xs, false),
            2 if shape[0] == self.inputs.n => self.folded("segmented_scan($, offsets", &xs, false),
            _ => {
                let count = shape[axis].most.max(1) as f64;
                let xs = xs.room_for(count);
                Term::scalar(format!("cumsum({xs}, axis = {axis})"), summed(element), xs.bound * count)
            }
        }
    }

    fn segmented(&mut self, element: ScalarType, row: &[Size], depth: u32) -> Term {
        let xs = self.array(element, &self.inputs.n.over(row), depth);
        self.folded("segmented_reduce($, offsets", &xs, false)
    }

    /// Indices into `size`, which the caller must find not to be empty.
    pub fn keys(&mut self, count: &Size, size: &Size, depth: u32) -> String {
        if (count, size) == (&self.inputs.n, &self.inputs.k) && self.rng.bool() {
            return "keys".into();
        }
        let (element, end) = (self.pick(&[I32, I64]), &size.text);
        if self.rng.bool() || !self.affords(&[count.clone(), size.clone()]) {
            return format!("({} % {end})", self.array(element, &count.over(&[]), depth));
        }
        let element = self.element();
        format!("argmin({}, axis = 1)", self.array(element, &[count.clone(), size.clone()], depth))
    }

    fn unless_empty(&mut self, size: &Size, array: Term, shape: &[Size]) -> Term {
        if *size == self.inputs.k {
            return array;
        }
        let otherwise = self.filled(array.element, shape);
        array
            .with(format!("(if {} > 0 {{ {array} }} else {{ {otherwise} }})", size.text))
            .bounded(array.bound.max(TAME))
    }

    fn buckets(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let (size, count, end) = (&shape[0], self.beside(&shape[1..]), &shape[0].text);
        let (keys, most) = (self.keys(&count, size, depth), count.most.max(1) as f64);
        let xs = self.array(element, &count.over(&shape[1..]), depth).room_for(most);
        let sum = |text| Term::scalar(text, summed(element), xs.bound * most);
        let array = match self.rng.u8(..6) {
            0 if shape.len() == 1 => Term::scalar(format!("bucket_count({end}, {keys})"), I64, 0.0),
            1 if self.affords(&[shape, &[count]].concat()) => {
                let sums = format!("[sum([x for (x, key) in rows if key == j], axis = 0) for j in 0..{end}]");
                sum(format!("({{ let rows = zip({xs}, {keys}); {sums} }})"))
            }
            2 | 3 if cells(shape) < 300 => self.folded(&format!("bucket_reduce({end}, {keys}, $"), &xs, true),
            _ => sum(format!("bucket_sum({end}, {keys}, {xs})")),
        };
        self.unless_empty(size, array, shape)
    }

    fn gather(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let size = self.beside(&shape[1..]);
        let (xs, keys) = (self.array(element, &size.over(&shape[1..]), depth), self.keys(&shape[0], &size, depth));
        self.unless_empty(&size, xs.with(format!("{xs}[{keys}]")), shape)
    }

    fn product(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        let (inner, split) = (self.beside(shape), if shape.len() == 2 { 1 } else { self.rng.usize(..2) });
        let count = inner.most.max(1) as f64;
        let a = self.array(element, &[&shape[..split], &inner.over(&[])].concat(), depth).tame();
        let b = self.array(element, &inner.over(&shape[split..]), depth).tame();
        let b = if element.is_float() && count > 2000.0 { b.with(format!("sign({b})")).bounded(1.0) } else { b };
        a.with(format!("({a} @ {b})")).bounded(a.bound * b.bound * count)
    }
}
