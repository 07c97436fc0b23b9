//! Identifiers for generated code, valid in C++, CUDA and Scala alike.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lir::{Module, Var};

const CPP_KEYWORDS: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t \
    char16_t char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit \
    continue decltype default delete do double dynamic_cast else enum explicit export extern false float for friend \
    goto if inline int long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private \
    protected public register reinterpret_cast requires return short signed sizeof static static_assert static_cast \
    struct switch template this thread_local throw true try typedef typeid typename typeof union unsigned using \
    virtual void volatile wchar_t while xor xor_eq";

/// What C++ and CUDA compilers and their headers define in lower case.
const CPP_PREDEFINED: &str = "assert blockDim blockIdx errno gridDim i386 linux math_errhandling stderr stdin stdout \
    threadIdx unix warpSize";

pub const SCALA_KEYWORDS: &str = "abstract def enum extends final finally forSome given implicit import lazy macro match \
    null object override package sealed super then trait type val var with yield";

/// Names that start like this belong to the support code.
const SUPPORT_PREFIXES: [&str; 2] = ["rd_", "raddle_"];

const MAX_LENGTH: usize = 48;

/// A different identifier for each variable and kernel of a module. None starts with a capital.
pub struct Names {
    variables: Vec<String>,
    kernels: Vec<String>,
}

impl Names {
    pub fn new(module: &Module, reserved: &[&str]) -> Self {
        let wanted = module.names.iter().chain(module.kernels.iter().map(|kernel| &kernel.name));
        let mut names = distinct(wanted, SCALA_KEYWORDS.split_whitespace().chain(reserved.iter().copied()));
        Self { kernels: names.split_off(module.names.len()), variables: names }
    }

    pub fn get(&self, var: Var) -> &str {
        &self.variables[var.id as usize]
    }

    pub fn kernel(&self, index: usize) -> &str {
        &self.kernels[index]
    }
}

/// A different identifier for each name, which is free in C and C++ and is not `reserved`.
pub fn distinct<'a>(wanted: impl Iterator<Item = &'a String>, reserved: impl Iterator<Item = &'a str>) -> Vec<String> {
    let keywords = [CPP_KEYWORDS, CPP_PREDEFINED].into_iter().flat_map(str::split_whitespace);
    let mut taken: FxHashSet<String> = keywords.map(str::to_owned).chain(reserved.map(str::to_owned)).collect();
    let mut names = wanted.map(|name| identifier(name)).collect_vec();

    // Every name's first use is settled before any suffix, which could otherwise take a user's `x_2`.
    let clashing = names.iter_mut().filter(|name| !taken.insert(name.to_string())).collect_vec();
    let mut last_suffix = FxHashMap::default();
    for name in clashing {
        let suffix = last_suffix.entry(name.clone()).or_insert(1_usize);
        *name = loop {
            *suffix += 1;
            let candidate = format!("{name}_{suffix}");
            if taken.insert(candidate.clone()) {
                break candidate;
            }
        };
    }
    names
}

/// Joins the ASCII words of `name` with single underscores. Capitalised names are left to macros and types.
fn identifier(name: &str) -> String {
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("_");
    if words.starts_with(|c: char| c.is_ascii_uppercase()) {
        words.make_ascii_lowercase();
    }
    let is_support = SUPPORT_PREFIXES.iter().any(|prefix| format!("{words}_").starts_with(prefix));
    if is_support || !words.starts_with(|c: char| c.is_ascii_alphabetic()) {
        words.insert(0, 'v');
    }
    words.truncate(MAX_LENGTH);
    words.trim_end_matches('_').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_kept_where_they_are_free() {
        let wanted = ["x", "x", "x_2", "NULL", "linux", "__a__b_", "größe", "", "2d", "rd_word", "val", "mine"];
        let module = Module { names: wanted.map(str::to_owned).into(), ..Module::default() };
        assert_eq!(
            Names::new(&module, &["mine"]).variables,
            ["x", "x_3", "x_2", "null_2", "linux_2", "a_b", "gr_e", "v", "v2d", "vrd_word", "val_2", "mine_2"]
        );
    }
}
