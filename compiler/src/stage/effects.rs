//! Checks, asserts and prints.

use itertools::Itertools;

use super::value::{Id, Value};
use super::{Printing, Result, StageError, Stager};
use crate::Span;
use crate::ir::{FaultSite, PrintSite};

impl<'m> Stager<'m> {
    /// Stops the run unless `condition` holds. Each `{}` in `message` stands for the next of `values`.
    pub fn check(&mut self, condition: Id, message: &str, values: &[Id]) -> Result<()> {
        // A fault that every run would meet before doing anything visible can be reported without running.
        if self.build.known(condition) == Some(false)
            && self.build.depth() == 0
            && self.effects == 0
            && let Some(known) = values.iter().map(|&value| self.show_known(value)).collect::<Option<Vec<_>>>()
        {
            let message = known.iter().fold(message.to_owned(), |text, value| text.replacen("{}", value, 1));
            return self.fail(StageError::Certain(message));
        }
        self.fault_unless(condition, message, values, false);
        Ok(())
    }

    fn show_known(&self, value: Id) -> Option<String> {
        let text = self.texts.get(&value).map(ToString::to_string);
        text.or_else(|| self.build.values.constant(value).map(|scalar| scalar.to_string()))
    }

    pub fn assert(&mut self, condition: &Value, why: &Value) -> Result<()> {
        let condition = self.as_condition(condition, "assert")?;
        let Some(why) = self.known_text(why) else {
            return self.expected("a string that is known at compile time", why);
        };
        let why = why.replace('{', "{{").replace('}', "}}");
        let message = if why.is_empty() { "assertion failed".to_owned() } else { format!("assertion failed: {why}") };
        self.effects += 1;
        self.fault_unless(condition, &message, &[], true);
        Ok(())
    }

    pub fn print(&mut self, arguments: &[Value<'m>]) -> Result<()> {
        self.effects += 1;
        if let Printing::Refused(place) = &self.printing {
            return self.fail(StageError::PrintRefused(place.to_string()));
        }
        self.write_line(arguments, None)
    }

    /// Writes nothing where printing is not allowed.
    pub fn write_line(&mut self, arguments: &[Value<'m>], warns_at: Option<Span>) -> Result<()> {
        if !matches!(self.printing, Printing::Allowed) {
            return Ok(());
        }
        let arguments: Vec<_> =
            arguments.iter().map(|argument| self.map_leaves(argument, 0, Self::storable)).try_collect()?;
        let types = arguments.iter().map(|argument| argument.tree(0, &|leaf| (leaf.element.ty(), self.rank(leaf))));
        let site = PrintSite { arguments: types.collect(), warns_at };
        let leaves = arguments.iter().flat_map(Value::leaves).map(|leaf| leaf.id).collect();
        self.build.print(self.build.interface.prints.len(), leaves);
        self.build.interface.prints.push(site);
        Ok(())
    }

    pub fn with_printing<T>(&mut self, printing: Printing, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.printing, printing);
        let result = body(self);
        self.printing = outer;
        result
    }

    fn fault_unless(&mut self, condition: Id, message: &str, values: &[Id], is_assert: bool) {
        if self.build.known(condition) == Some(true) && !is_assert {
            return;
        }
        self.steps += self.calls.len();
        let types = values.iter().map(|&value| self.build.element(value)).collect();
        let site = FaultSite { message: message.to_owned(), types, chain: self.chain(), is_assert };
        self.build.check(condition, values.to_vec(), |interface| {
            interface.faults.push(site);
            interface.faults.len() - 1
        });
    }
}
