//! Dense arrays in row-major order.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::{Scalar, ScalarType, Texts};

/// Memory that holds an array's elements, little-endian and aligned for their type.
pub trait Storage: Send + Sync {
    /// None of them, if they are on a GPU.
    fn bytes(&self) -> &[u8];

    /// Where the elements start, if they are on a GPU. Only CUDA code for that GPU may be given such an array.
    fn gpu_address(&self) -> Option<u64> {
        None
    }
}

impl<T: bytemuck::Pod + Send + Sync> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

/// An immutable array; cloning shares its memory.
#[derive(Clone)]
pub struct Array {
    element: ScalarType,
    shape: Vec<usize>,
    storage: Arc<dyn Storage>,
    dictionary: Option<Texts>,
}

impl Array {
    /// `storage` must hold exactly the elements that `shape` counts.
    pub fn new(element: ScalarType, shape: Vec<usize>, storage: impl Storage + 'static) -> Self {
        if storage.gpu_address().is_none() {
            assert_eq!(storage.bytes().len(), shape.iter().product::<usize>() * element.bytes());
        }
        Self { element, shape, storage: Arc::new(storage), dictionary: None }
    }

    pub fn from_scalars(element: ScalarType, shape: Vec<usize>, scalars: impl IntoIterator<Item = Scalar>) -> Self {
        let words = scalars.into_iter().map(Scalar::word);
        match element.bytes() {
            1 => Self::new(element, shape, words.map(|word| word as u8).collect::<Vec<_>>()),
            4 => Self::new(element, shape, words.map(|word| word as u32).collect::<Vec<_>>()),
            _ => Self::new(element, shape, words.collect::<Vec<_>>()),
        }
    }

    /// An array of `str`, with a dictionary of its own.
    pub fn from_strings<'a>(shape: Vec<usize>, strings: impl IntoIterator<Item = &'a str>) -> Self {
        let mut numbers = HashMap::new();
        let number = |text| {
            let next = numbers.len() as u32;
            *numbers.entry(text).or_insert(next)
        };
        let mut codes: Vec<_> = strings.into_iter().map(number).collect();
        let mut distinct: Vec<_> = numbers.into_iter().collect();
        distinct.sort_unstable();
        let mut ranks = vec![0; distinct.len()];
        distinct.iter().zip(0..).for_each(|(&(_, number), rank)| ranks[number as usize] = rank);
        codes.iter_mut().for_each(|code| *code = ranks[*code as usize]);
        Self::new(ScalarType::Str, shape, codes).with_dictionary(distinct.iter().map(|entry| entry.0).collect())
    }

    /// Gives an array of `str` the strings that its codes stand for.
    pub fn with_dictionary(self, dictionary: Texts) -> Self {
        Self { dictionary: Some(dictionary), ..self }
    }

    pub fn element(&self) -> ScalarType {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// How many bytes the elements take, on the host or a GPU.
    pub fn byte_count(&self) -> usize {
        self.len() * self.element.bytes()
    }

    pub fn gpu_address(&self) -> Option<u64> {
        self.storage.gpu_address()
    }

    /// The same elements, in memory of its own. They must be on the host.
    pub fn copied(&self) -> Self {
        Self {
            dictionary: self.dictionary.clone(),
            ..Self::from_scalars(self.element, self.shape.clone(), self.scalars())
        }
    }

    /// Whether another array has the same memory.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.storage) > 1
    }

    pub fn dictionary(&self) -> Option<&Texts> {
        self.dictionary.as_ref()
    }

    /// The element at a row-major position.
    pub fn get(&self, position: usize) -> Scalar {
        let (width, mut word) = (self.element.bytes(), [0; 8]);
        word[..width].copy_from_slice(&self.bytes()[position * width..][..width]);
        Scalar::from_word(self.element, u64::from_le_bytes(word))
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len()).map(|position| self.get(position))
    }
}

impl From<Scalar> for Array {
    fn from(scalar: Scalar) -> Self {
        Self::from_scalars(scalar.ty(), Vec::new(), [scalar])
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.element, self.shape)
    }
}
