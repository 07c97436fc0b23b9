//! Statements. A variable keeps its shape and stays tame, so that a loop may assign it any number of times.

use raddle_value::ScalarType::{self, Bool, I64, U8};

use super::{Generator, Size, TAME, Term};

impl Generator<'_> {
    /// A block whose value is often a variable that its statements have changed.
    pub fn block(&mut self, element: ScalarType, shape: &[Size], depth: u32) -> Term {
        self.scoped(|generator| {
            (generator.frozen, generator.in_loop) = (generator.names.len(), false);
            let start = generator.term(element, shape, depth);
            let (declaration, variable) = generator.declare(start);
            let statements = generator.statements(depth);
            let value = if generator.rng.bool() { variable } else { generator.term(element, shape, depth) };
            value.with(format!("({{ {declaration}; {statements}; {value} }})"))
        })
    }

    fn statements(&mut self, depth: u32) -> String {
        let statements: Vec<_> = (0..self.rng.u8(1..4)).map(|_| self.statement(depth)).collect();
        statements.join("; ")
    }

    fn declare(&mut self, start: Term) -> (String, Term) {
        let start = start.tame().bounded(TAME);
        let variable = self.bind(&start, None, true);
        (format!("var {variable} = {start}"), variable)
    }

    pub fn statement(&mut self, depth: u32) -> String {
        let variables = self.names[self.frozen..]
            .iter()
            .filter(|name| name.is_variable && self.affords(&name.term.shape[name.term.shape.len().min(1)..]));
        let variables: Vec<_> = variables.map(|name| name.term.clone()).collect();
        let (element, inner) = (self.element(), depth.saturating_sub(1));
        match self.rng.u8(..if variables.is_empty() { 13 } else { 27 }) {
            0..=2 => {
                let shape = self.shape(0);
                let start = self.term(element, &shape, inner);
                self.declare(start).0
            }
            3 | 4 => self.bind_ragged(element, inner),
            5 => self.table(inner),
            6 if self.runs < 600 => self.print(element),
            8 if self.rng.bool() => self.running_totals(inner),
            7 if self.rng.bool() => self.running_best(element, inner),
            7 if self.rng.bool() => self.changing_size(element, inner),
            7 if self.rng.bool() => self.queue(element, inner),
            13..=16 if depth > 0 => self.sequential_loop(&variables, inner),
            17 | 18 if depth > 0 => {
                let condition = self.scalar(Bool, inner);
                let [a, b] = [(); 2].map(|()| self.scoped(|generator| generator.assignments(&variables, inner)));
                if self.rng.bool() {
                    format!("if {condition} {{ {a} }}")
                } else {
                    format!("if {condition} {{ {a} }} else {{ {b} }}")
                }
            }
            19 | 20 if self.in_loop => {
                format!("if {} {{ {} }}", self.scalar(Bool, inner), self.pick(&["break", "continue"]))
            }
            13.. => self.assignment(&variables, depth),
            _ => {
                let shape = self.shape(0);
                let value = self.term(element, &shape, depth);
                format!("let {} = {value}", self.bind(&value, None, false))
            }
        }
    }

    /// Statements with at least one effect.
    fn assignments(&mut self, variables: &[Term], depth: u32) -> String {
        let first = if self.rng.bool() { self.statements(depth) + "; " } else { String::new() };
        first + &self.assignment(variables, depth)
    }

    fn assignment(&mut self, variables: &[Term], depth: u32) -> String {
        let variable = self.pick(variables);
        let (element, shape, mut guards) = (variable.element, &variable.shape[..], vec!["true".to_owned()]);
        let choice = if self.affords(shape) { self.rng.usize(..9) } else { 8 };
        let (target, shape) = match choice {
            _ if shape.is_empty() => (variable.text.clone(), shape),
            0..=2 => (variable.text.clone(), shape),
            3 => (format!("{variable}[{}]", self.array(Bool, &shape[..1], depth)), &shape[1..]),
            4 => {
                let (count, end) = (self.beside(&shape[1..]), &shape[0].text);
                let keys = self.keys(&count, &shape[0], 0);
                let repeated = if self.rng.bool() { count.over(&shape[1..]) } else { shape[1..].to_vec() };
                let rows = self.term(element, &repeated, depth).tame();
                return format!("if {end} > 0 {{ {variable}[{keys}] = {rows} }}");
            }
            5 => {
                let (other, end) = (self.term(element, shape, depth).tame(), &shape[0].text);
                let (to, from) = self.pick(&[("1:", ":@ - 1"), (":@ - 1", "1:"), ("1:@ - 1", "2:"), ("1:", "1:")]);
                let (to, from) = (to.replace('@', end), from.replace('@', end));
                return format!("if {end} > 1 {{ {variable}[{to}] = {other}[{from}] }}");
            }
            _ => {
                let axes = self.rng.usize(1..=shape.len());
                let indices: Vec<_> = shape[..axes].iter().map(|size| self.index(size, &mut guards, 0)).collect();
                (format!("{variable}[{}]", indices.join(", ")), &shape[axes..])
            }
        };
        let (value, old) = (self.term(element, shape, depth).tame(), variable.with(target.clone()));
        let value = match self.rng.u8(..5) {
            0 => old.with(format!("{}({old}, {value})", self.pick(&["minimum", "maximum"]))),
            1 | 2 if element != Bool => old.with(format!("({old} + {value})")).bounded(2.0 * TAME).narrowed().tame(),
            _ => value,
        };
        format!("if {} {{ {target} = {value} }}", guards.join(" and "))
    }

    fn sequential_loop(&mut self, variables: &[Term], depth: u32) -> String {
        let size = self.size();
        self.repeating(&size, |generator| {
            generator.in_loop = true;
            if generator.rng.u8(..3) > 0 {
                return format!("for {} {{ {} }}", generator.clause(&size), generator.assignments(variables, depth));
            }
            let (condition, index) = (generator.scalar(Bool, 1), generator.bind_index(&size));
            let (body, next, end) = (generator.assignments(variables, depth), format!("next_{index}"), &size.text);
            format!("var {next} = 0; while {next} < {end} and ({next} < 2 or {condition}) {{ let {index} = {next}; {next} += 1; {body} }}")
        })
    }

    /// A search written by hand.
    fn running_best(&mut self, element: ScalarType, depth: u32) -> String {
        let (size, start, first) = (self.size(), self.scalar(element, 0), self.rng.u8(..2));
        let (index, value) =
            self.repeating(&size, |generator| (generator.bind_index(&size), generator.scalar(element, depth + 1)));
        let best = self.bind(&start.clone().bounded(start.bound.max(value.bound)), None, false);
        let (label, none) = (self.bind(&Term::scalar(String::new(), I64, 0.0), None, false), self.rng.i8(-1..1));
        let test = self.pick(&["x < @", "x < @", "x > @", "@ > x", "x <= @"]).replace('@', &best.text);
        let round = format!("let x = {value}; if {test} {{ {best} = x; {label} = {index} }}");
        format!("var ({best}, {label}) = ({start}, {none}); for {index} in {first}..{} {{ {round} }}", size.text)
    }

    /// A loop whose integers each take terms, or start again, under conditions that may need the others.
    fn running_totals(&mut self, depth: u32) -> String {
        let (size, start) = (self.size(), self.scalar(I64, 0).tame());
        let (index, term, test) = self.repeating(&size, |generator| {
            (generator.bind_index(&size), generator.scalar(I64, depth + 1).tame(), generator.scalar(Bool, depth))
        });
        let steps = [
            "@ += x",
            "if ? { @ = x }",
            "if ? { @ = 0 } else { @ += 1 }",
            "if ? { @ -= [x, #][! % 2] } else if # > x { @ += 2 }",
            "if # > @ { @ = # }",
            "@ = minimum(@, x - #)",
            "if x > @ { @ = x }; if ? { @ = # }",
        ];
        let [a, b, c, trail] = ["a", "b", "c", "trail"].map(|role| format!("{role}_{index}"));
        let round =
            [(&a, "x"), (&b, &a), (&c, &b)].map(|(own, other)| self.pick(&steps).replace('@', own).replace('#', other));
        let round = round.join("; ").replace('!', &index.text).replace('?', "is_on");
        let (end, kept) = (&size.text, self.pick(&["x", &a, &c]));
        let total = self.bind(&Term::scalar(String::new(), I64, TAME), None, false);
        format!(
            "var ({a}, {b}, {c}, {trail}) = ({start}, 0, 3, zeros(i64, {end})); for {index} in 0..{end} {{ \
             let (x, is_on) = ({term}, {test}); {round}; {trail}[{index}] = {kept} }}; \
             let {total} = ({a} + 3 * {b} + 5 * {c} + sum({trail} * (0..{end}))) % 7"
        )
    }

    /// A vector that a loop grows and filters, or makes anew with a length that is bounded.
    fn changing_size(&mut self, element: ScalarType, depth: u32) -> String {
        let (size, rounds) = (self.size(), self.rng.usize(..4));
        let (start, more) = (self.array(element, &size.over(&[]), depth).tame(), self.scalar(element, 0).tame());
        let (kept, most) = (self.bind_sized(&start.clone().bounded(TAME), size.most + rounds), self.rng.u8(..9));
        let round = match self.rng.bool() {
            true => format!("{kept} = concat([x for x in {kept} if i64(x) != {most} - round], [{more}])"),
            false => format!(
                "{kept} = [if j < len({kept}) {{ reverse({kept})[j] }} else {{ {more} }} for j in 0..{rounds} - round]"
            ),
        };
        format!("var {kept} = {start}; for round in 0..{rounds} {{ {round} }}")
    }

    /// A vector that a loop slices, writes and extends.
    fn queue(&mut self, element: ScalarType, depth: u32) -> String {
        let (size, rounds) = (self.size(), self.rng.usize(..4));
        let (start, more) = (self.array(element, &size.over(&[]), depth).tame(), self.scalar(element, 0).tame());
        let queue = self.bind_sized(&start.clone().bounded(TAME), size.most + 3 * rounds);
        let steps = [
            "@ = @[1:]",
            "@ = @[:len(@) - 1]",
            "if round % 2 == 0 { @ = @[len(@) // 2:] } else { @ = @[:len(@) // 2 + 1] }",
            "@[0] = @[len(@) - 1]",
            "while len(@) > 1 and @[0] < @[1] { @ = @[1:] }",
            "@ = concat(@[1:], @[:1])",
            "if @[0] < $ { @ = concat(@, [$]) }",
            "if @[0] == $ { break }",
        ];
        let round = [(); 3].map(|()| format!("if len(@) > 0 {{ {} }}", self.pick(&steps))).join("; ");
        let round = round.replace('@', &queue.text).replace('$', &more.text);
        format!("var {queue} = {start}; for round in 0..{rounds} {{ {round} }}")
    }

    fn bind_ragged(&mut self, element: ScalarType, depth: u32) -> String {
        let row = if self.rng.u8(..4) == 0 { vec![self.size()] } else { Vec::new() };
        let value = self.ragged(element, &row, depth);
        format!("let {} = {value}", self.bind_sized(&value, value.shape[0].most))
    }

    /// Names an array whose first size is its own.
    fn bind_sized(&mut self, array: &Term, most: usize) -> Term {
        let mut array = array.clone();
        array.shape[0] = Size { text: format!("len(v{})", self.made + 1), most };
        self.bind(&array, None, false)
    }

    /// One comprehension that makes two columns.
    fn table(&mut self, depth: u32) -> String {
        let (size, is_filtered) = (self.size(), self.rng.bool());
        let (clauses, columns) = self.repeating(&size, |generator| {
            let clause = generator.clause(&size);
            let filter = if is_filtered { format!(" if {}", generator.scalar(Bool, depth)) } else { String::new() };
            let columns = [(); 2].map(|()| {
                let (element, row) = (generator.element(), generator.shape(0));
                generator.term(element, &row, depth)
            });
            (clause + &filter, columns)
        });
        let size = if is_filtered { Size { text: format!("len(v{})", self.made + 1), ..size } } else { size };
        let [p, q] =
            columns.each_ref().map(|column| self.bind(&column.clone().shaped(&size.over(&column.shape)), None, false));
        let [a, b] = columns;
        format!("let ({p}, {q}) = {{ let table = [(p = {a}, q = {b}) for {clauses}]; (table.p, table.q) }}")
    }

    /// Neither the sign of a zero nor the bits of a NaN are promised.
    fn print(&mut self, element: ScalarType) -> String {
        let shape = if self.runs < 20 && self.rng.bool() { vec![self.size()] } else { Vec::new() };
        let (value, byte) = (self.term(element, &shape, 1), self.scalar(U8, 0));
        let shown = if element.is_float() { "where(isnan(shown), 0.5, shown + 0)" } else { "shown" };
        format!("if true {{ let shown = {value}; print({byte}, {shown}) }}")
    }
}
