//! The interpreter's arrays. Running out of memory for one is an error, not an abort.

use std::rc::Rc;

use raddle_value::{Array, Scalar, ScalarType};

use super::Stop;

/// Elements in row-major order. A scalar has rank 0.
pub struct Buffer {
    pub element: ScalarType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

impl Buffer {
    pub fn filled(scalar: Scalar, shape: Vec<usize>) -> Result<Self, Stop> {
        let mut buffer = Self { element: scalar.ty(), shape, bytes: Vec::new() };
        buffer.fit_shape()?;
        if scalar.word() != 0 {
            (0..buffer.len()).for_each(|position| buffer.set(position, scalar));
        }
        Ok(buffer)
    }

    pub fn zeros(element: ScalarType, shape: Vec<usize>) -> Result<Self, Stop> {
        Self::filled(Scalar::from_word(element, 0), shape)
    }

    pub fn from_array(array: &Array) -> Result<Self, Stop> {
        Self::from_bytes(array.element(), array.shape(), array.bytes())
    }

    /// The buffer itself if nothing else holds it, else a copy.
    pub fn unshared(buffer: Rc<Self>) -> Result<Self, Stop> {
        Rc::try_unwrap(buffer).or_else(|shared| Self::from_bytes(shared.element, &shared.shape, &shared.bytes))
    }

    pub fn to_array(&self) -> Array {
        Array::from_scalars(self.element, self.shape.clone(), self.scalars())
    }

    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        (0..self.len()).map(|position| self.get(position))
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.element.bytes()
    }

    /// The row-major position of an element, if every index is in range.
    pub fn position(&self, indices: impl Iterator<Item = i64>) -> Option<usize> {
        indices.zip(&self.shape).try_fold(0_usize, |position, (index, &size)| {
            let index = usize::try_from(index).ok().filter(|&index| index < size)?;
            position.checked_mul(size)?.checked_add(index)
        })
    }

    pub fn get(&self, position: usize) -> Scalar {
        let word = match self.element.bytes() {
            1 => self.bytes[position].into(),
            4 => u32::from_le_bytes(self.bytes.as_chunks().0[position]).into(),
            _ => u64::from_le_bytes(self.bytes.as_chunks().0[position]),
        };
        Scalar::from_word(self.element, word)
    }

    pub fn set(&mut self, position: usize, scalar: Scalar) {
        match self.element.bytes() {
            1 => self.bytes[position] = scalar.word() as u8,
            4 => self.bytes.as_chunks_mut().0[position] = (scalar.word() as u32).to_le_bytes(),
            _ => self.bytes.as_chunks_mut().0[position] = scalar.word().to_le_bytes(),
        }
    }

    /// Adds rows of zeros until there are `rows`.
    pub fn grow(&mut self, rows: usize) -> Result<(), Stop> {
        self.shape[0] = self.shape[0].max(rows);
        self.fit_shape()
    }

    fn from_bytes(element: ScalarType, shape: &[usize], bytes: &[u8]) -> Result<Self, Stop> {
        let mut buffer = Self::zeros(element, shape.to_vec())?;
        buffer.bytes.copy_from_slice(bytes);
        Ok(buffer)
    }

    fn fit_shape(&mut self) -> Result<(), Stop> {
        let bytes = self.shape.iter().fold(self.element.bytes(), |bytes, &size| bytes.saturating_mul(size));
        self.bytes.try_reserve(bytes - self.bytes.len()).map_err(|_| Stop::OutOfMemory { bytes: bytes as u64 })?;
        self.bytes.resize(bytes, 0);
        Ok(())
    }
}
