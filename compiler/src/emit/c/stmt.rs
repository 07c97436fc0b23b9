//! Statements.

use itertools::Itertools;
use raddle_value::ScalarType;

use super::Printer;
use super::expr::element_name;
use crate::lir::{Access, Expr, For, Intrinsic, Printed, Stmt, Type, Var};
use crate::work;

impl Printer<'_> {
    pub(super) fn block(&mut self, block: &[Stmt]) {
        for statement in block {
            let is_watched = self.begin_work(statement);
            match statement {
                Stmt::Source(span) => self.out.source(self.sources, *span),
                Stmt::If { condition, then, otherwise } => self.branch(condition, then, otherwise),
                Stmt::For(range) => self.range(range),
                _ => {
                    let line = self.simple(statement);
                    self.out.line(line);
                }
            }
            if is_watched {
                self.out.line("rd_end(rd_run);");
            }
        }
    }

    fn branch(&mut self, condition: &Expr, then: &[Stmt], otherwise: &[Stmt]) {
        let condition = self.expr(condition);
        self.out.open(format_args!("if ({condition})"));
        self.block(then);
        if !otherwise.is_empty() {
            self.out.reopen("else");
            self.block(otherwise);
        }
        self.out.close();
    }

    fn range(&mut self, range: &For) {
        let For { index, start, end, step, until, unroll, body } = range;
        let is_endless = end.as_integer() == Some(i64::MAX.into());
        let [start, end, step] = [start, end, step].map(|part| self.number(part));
        let index = self.names.get(*index);
        let mut tests = until.map(|done| format!("!{}", self.names.get(done))).into_iter().collect_vec();
        tests.extend((!is_endless || tests.is_empty()).then(|| format!("{index} < {end}")));
        let advance = if step == "1" { format!("{index}++") } else { format!("{index} += {step}") };
        // Clang refuses to unroll a loop of no rounds.
        if let Some(rounds @ 1..) = unroll {
            self.out.line(format_args!("#pragma {}unroll {rounds}", if self.is_cuda { "" } else { "GCC " }));
        }
        // At the end of a round, it does not keep invariant work from leaving the loop.
        let poll = if self.must_poll(range) { ", rd_poll(rd_run)" } else { "" };
        self.out.open(format_args!("for (i64 {index} = {start}; {}; {advance}{poll})", tests.join(" && ")));
        let is_outermost = std::mem::take(&mut self.is_outermost);
        let is_counted = is_outermost && work::has_long_rounds(body);
        if is_counted {
            self.out.line(format_args!("rd_round(rd_run, {index}, {end}, {});", until.is_some()));
        }
        self.block(body);
        self.is_outermost = is_outermost;
        self.out.close();
        if is_counted {
            self.out.line("rd_round(rd_run, 0, 0, false);");
        }
    }

    fn simple(&mut self, statement: &Stmt) -> String {
        let name = |this: &Self, var: &Var| this.names.get(*var).to_owned();
        let element = |var: &Var| element_name(var.ty.element());
        match statement {
            // A mask is as wide as the lanes that were compared.
            Stmt::Let(var @ Var { ty: Type::Vector(ScalarType::Bool, _), .. }, value) => {
                format!("const auto {} = {};", name(self, var), self.expr(value))
            }
            Stmt::Let(var @ Var { ty: Type::Pointer(_), .. }, value) => self.declaration(*var, Some(value)),
            Stmt::Let(var, value) => format!("const {}", self.declaration(*var, Some(value))),
            Stmt::Declare(var, value) => self.declaration(*var, value.as_ref()),
            Stmt::Assign(var, value) => format!("{} = {};", name(self, var), self.number(value)),
            Stmt::Store { to, at, value } => match (to.ty, value.ty) {
                (Type::Buffer(_), _) => {
                    format!("rd_poke(rd_run, {}, {}, {});", name(self, to), self.number(at), self.expr(value))
                }
                (_, Type::Vector(..)) => format!("rd_store({}, {});", self.address(*to, at), self.expr(value)),
                _ => format!("{}[{}] = {};", name(self, to), self.number(at), self.number(value)),
            },
            Stmt::Fault { site, order, values } => {
                let call = format!("rd_fault(rd_run, {}, {site}{})", self.number(order), self.more_arguments(values));
                if self.is_cuda { format!("return {call};") } else { format!("{call};") }
            }
            Stmt::Print { site, order, items } => {
                let items = items.iter().map(|item| format!(", {}", self.printed(item))).join("");
                format!("rd_print(rd_run, {}, {site}{items});", self.number(order))
            }
            Stmt::Do(Intrinsic::SyncBlock, _) => "if (!rd_sync_block()) return;".to_owned(),
            Stmt::Do(Intrinsic::Barrier, _) => "__syncthreads();".to_owned(),
            Stmt::Do(Intrinsic::SyncWarp, _) => "if (!rd_sync_warp()) return;".to_owned(),
            Stmt::Do(intrinsic, arguments) => format!("{};", self.intrinsic(*intrinsic, arguments[0].ty, arguments)),
            Stmt::Array { var, cells, shared: true } if self.shared_used.is_some() => {
                let offset = self.shared_used.unwrap_or(0);
                self.shared_used = Some(offset + super::shared_bytes(std::slice::from_ref(statement)));
                format!("RD_SHARED_AT({offset}, {}, {}, {cells});", element(var), name(self, var))
            }
            Stmt::Array { var, cells, shared } => {
                let storage = if *shared {
                    "alignas(16) __shared__ "
                } else if self.is_cuda {
                    ""
                } else {
                    "alignas(64) "
                };
                format!("{storage}{} {}[{cells}];", element(var), name(self, var))
            }
            Stmt::Allocate { var: var @ Var { ty: Type::Pointer(_), .. }, sizes } => {
                format!(
                    "const auto {} = rd_own.allocate<{}>({});",
                    name(self, var),
                    element(var),
                    self.arguments(sizes)
                )
            }
            Stmt::Release(var @ Var { ty: Type::Pointer(_), .. }) => format!("rd_own.release({});", name(self, var)),
            Stmt::Allocate { var, sizes } => {
                format!(
                    "const auto {} = rd_allocate<{}>(rd_run{});",
                    name(self, var),
                    element(var),
                    self.more_arguments(sizes)
                )
            }
            Stmt::Release(var) => format!("rd_release(rd_run, {});", name(self, var)),
            Stmt::Input { var: var @ Var { ty: Type::Buffer(_), .. }, word } => {
                format!("const {} {} = {{(rd_buffer*)rd_inputs[{word}]}};", self.type_name(var.ty), name(self, var))
            }
            Stmt::Input { var, word } => {
                format!("const {0} {1} = rd_from_word<{0}>(rd_inputs[{word}]);", element(var), name(self, var))
            }
            Stmt::Output { word, value } => format!("rd_results[{word}] = rd_to_word({});", self.expr(value)),
            Stmt::Duplicate { var, of } => {
                format!("const auto {} = rd_duplicate(rd_run, {});", name(self, var), name(self, of))
            }
            Stmt::Stream(stream) => format!("rd_stream(rd_run, {});", stream.map_or(-1, |stream| stream as i64)),
            Stmt::Open { var, buffer, on_gpu, access } => {
                let side = if *on_gpu { "device" } else { "host" };
                let access = match access {
                    Access::Read => "RD_READ",
                    Access::Overwrite => "RD_OVERWRITE",
                    Access::Update => "RD_UPDATE",
                };
                format!(
                    "{}* const {} = rd_on_{side}(rd_run, {}, {access});",
                    element(var),
                    name(self, var),
                    name(self, buffer)
                )
            }
            Stmt::Native { routine, operands, results } => {
                let words = operands.iter().map(|(pointer, sizes)| {
                    let (pointer, element) = (name(self, pointer), pointer.ty.element());
                    format!(
                        "{pointer}, {} /* {element} */, {}{}",
                        element as u8,
                        sizes.len(),
                        self.more_arguments(sizes)
                    )
                });
                let (words, arguments) = (words.collect_vec().join(", "), operands.len() - results);
                format!(
                    "rd_native(rd_run, {} /* {} */, {arguments}, {results}, {words});",
                    *routine as u8,
                    routine.name()
                )
            }
            Stmt::Run { kernel, chunks } => self.run(*kernel, chunks),
            Stmt::Source(_) | Stmt::If { .. } | Stmt::For(_) => unreachable!("`block` prints these"),
        }
    }

    fn declaration(&mut self, var: Var, value: Option<&Expr>) -> String {
        let value = value.map_or("{}".to_owned(), |value| self.number(value));
        format!("{} {} = {value};", self.type_name(var.ty), self.names.get(var))
    }

    fn run(&mut self, number: usize, chunks: &Expr) -> String {
        let (kernel, is_single, chunks) =
            (&self.module.kernels[number], chunks.as_integer() == Some(1), self.number(chunks));
        let (name, arguments) = (
            self.names.kernel(number),
            kernel.parameters.iter().map(|&var| format!(", {}", self.names.get(var))).join(""),
        );
        match kernel.threads {
            Some(threads) => {
                let on_gpu = self.module.kernels[..number].iter().filter(|kernel| kernel.threads.is_some()).count();
                format!("rd_launch(rd_run, {on_gpu} /* {name} */, {chunks}, {threads}, {}{arguments});", kernel.prints)
            }
            None if is_single => format!("{name}(rd_run, 0{arguments});"),
            None => format!(
                "rd_parallel(rd_run, {chunks}, [=](i64 rd_number) {{ {name}(rd_run, rd_number{arguments}); }});"
            ),
        }
    }

    fn printed(&mut self, item: &Printed) -> String {
        match item {
            Printed::Scalar(value) => self.expr(value),
            Printed::Array { pointer, sizes } => {
                let (element, rank, sizes) = (element_name(pointer.ty.element()), sizes.len(), self.arguments(sizes));
                format!("rd_printed<{element}, {rank}>{{{}, {{{sizes}}}}}", self.names.get(*pointer))
            }
        }
    }

    fn more_arguments(&mut self, arguments: &[Expr]) -> String {
        arguments.iter().map(|argument| format!(", {}", self.expr(argument))).join("")
    }
}
