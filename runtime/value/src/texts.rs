//! The strings that codes stand for.

use std::fmt;
use std::sync::Arc;

/// Strings that ascend, with none repeated.
pub trait Ascending: Send + Sync {
    fn count(&self) -> usize;
    fn get(&self, position: usize) -> &str;
}

/// Cloning shares the strings.
#[derive(Clone)]
pub struct Texts(Arc<dyn Ascending>);

impl Texts {
    pub fn new(strings: impl Ascending + 'static) -> Self {
        Self(Arc::new(strings))
    }

    pub fn get(&self, code: usize) -> &str {
        self.0.get(code)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.0.count()).map(|code| self.get(code))
    }

    pub fn code(&self, text: &str) -> Option<u32> {
        let (mut low, mut high) = (0, self.0.count());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.get(middle) < text { (middle + 1, high) } else { (low, middle) };
        }
        (low < self.0.count() && self.get(low) == text).then_some(low as u32)
    }
}

impl PartialEq for Texts {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.count() == other.0.count() && self.iter().eq(other.iter()))
    }
}

impl fmt::Debug for Texts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Takes strings in any order, and with repeats.
impl<'a> FromIterator<&'a str> for Texts {
    fn from_iter<I: IntoIterator<Item = &'a str>>(strings: I) -> Self {
        let mut strings: Vec<_> = strings.into_iter().collect();
        strings.sort();
        strings.dedup();
        let ends = strings.iter().scan(0, |end, text| {
            *end += text.len();
            Some(*end)
        });
        Self::new(Joined { text: strings.concat(), borders: [0].into_iter().chain(ends).collect() })
    }
}

struct Joined {
    text: String,
    borders: Vec<usize>,
}

impl Ascending for Joined {
    fn count(&self) -> usize {
        self.borders.len() - 1
    }

    fn get(&self, position: usize) -> &str {
        &self.text[self.borders[position]..self.borders[position + 1]]
    }
}
