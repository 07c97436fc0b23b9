//! A caller's words to arrays, and a machine's results to words.

use std::ffi::{CStr, CString, c_char};
use std::{ptr, slice};

use raddle_host::{Machine, Place};
use raddle_value::{Array, Dictionary, Scalar, ScalarType, Storage};

use crate::call::{Setback, classify};
use crate::loaded::Loaded;
use crate::manifest::Leaf;
use crate::{Failure, Request, Status};

/// Keeps a result's memory until the caller frees it.
#[derive(Default)]
pub struct Owner {
    arrays: Vec<Array>,
    strings: Vec<CString>,
    string_lists: Vec<Vec<*const c_char>>,
}

/// Memory of the caller's, which lives until the call returns.
struct Region {
    place: Place,
    shape: Vec<usize>,
    bytes: usize,
}

// SAFETY: a call only reads an argument, and the header asks that the caller not write to it meanwhile.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Storage for Region {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the caller's promise to `Region::new`.
        if let Place::Host(start) = self.place { unsafe { slice::from_raw_parts(start, self.bytes) } } else { &[] }
    }

    fn gpu_address(&self) -> Option<u64> {
        if let Place::Gpu(address) = self.place { Some(address) } else { None }
    }
}

impl Region {
    /// # Safety
    /// `words` is an address and then sizes, and that many elements lie there.
    unsafe fn new(loaded: &Loaded, leaf: &Leaf, words: &[u64]) -> Result<Self, Failure> {
        let (address, sizes) = (words[0], words[1..].iter().map(|&size| size as i64));
        let wrong = |why: &str| misuse(leaf, why);
        let shape: Result<Vec<usize>, _> = sizes.clone().map(usize::try_from).collect();
        let bytes = sizes.clone().filter(|&size| size != 0).try_fold(width(leaf.element) as i64, i64::checked_mul);
        let (Ok(shape), Some(bytes)) = (shape, bytes) else {
            return Err(wrong(&format!("cannot have the shape {:?}", sizes.collect::<Vec<_>>())));
        };
        let holder = loaded.gpu.as_ref().filter(|_| address != 0).map(|(_, gpu)| gpu.holder_of(address));
        let place = match holder.transpose().map_err(classify)?.flatten() {
            Some(_) if leaf.element == ScalarType::Str => {
                return Err(wrong("holds strings, so it must be on the host"));
            }
            Some(0) => Place::Gpu(address),
            Some(other) => return Err(wrong(&format!("is on GPU {other}, and Raddle uses the first that is visible"))),
            None if shape.contains(&0) => Place::Host(ptr::dangling_mut::<u64>().cast()),
            None if address == 0 => return Err(wrong("is null")),
            None => Place::Host(ptr::with_exposed_provenance_mut(address as usize)),
        };
        let bytes = if shape.contains(&0) { 0 } else { bytes as usize };
        if bytes > 0 && !address.is_multiple_of(width(leaf.element) as u64) {
            return Err(wrong("is not aligned for its type"));
        }
        Ok(Self { place, shape, bytes })
    }
}

/// # Safety
/// `words` holds the manifest's arguments, whose memory outlives the arrays.
pub unsafe fn arguments(loaded: &Loaded, words: *const u64) -> Result<Vec<Array>, Failure> {
    let leaves = &loaded.manifest.arguments;
    // SAFETY: the caller's promise, here and below.
    let mut words = unsafe { slice::from_raw_parts(words, word_count(leaves)) };
    let arrays = leaves.iter().map(|leaf| {
        let own = words.split_off(..=leaf.rank).unwrap_or_default();
        match (leaf.element, leaf.rank) {
            // SAFETY: as above.
            (ScalarType::Str, 0) => unsafe { strings(leaf, Vec::new(), own) },
            (element, 0) => Ok(Scalar::from_word(element, own[0]).into()),
            (element, _) => {
                // SAFETY: as above.
                let region = unsafe { Region::new(loaded, leaf, own) }?;
                match element {
                    // SAFETY: as above.
                    ScalarType::Str => unsafe { strings(leaf, region.shape.clone(), region.bytes().align_to().1) },
                    _ => Ok(Array::new(element, region.shape.clone(), region)),
                }
            }
        }
    });
    arrays.collect()
}

/// # Safety
/// Each address is null, or that of a C string.
unsafe fn strings(leaf: &Leaf, shape: Vec<usize>, addresses: &[u64]) -> Result<Array, Failure> {
    let texts = addresses.iter().map(|&address| {
        // SAFETY: the caller's promise.
        let text = (address != 0).then(|| unsafe { CStr::from_ptr(ptr::with_exposed_provenance(address as usize)) });
        text.and_then(|text| text.to_str().ok()).ok_or_else(|| misuse(leaf, "has a string that is null or not UTF-8"))
    });
    Ok(Array::from_strings(shape, texts.collect::<Result<Vec<_>, _>>()?))
}

pub struct Results<'a> {
    leaves: &'a [Leaf],
    words: &'a mut [u64],
    /// For each leaf, the caller's memory for it, if there is any.
    rooms: Vec<Option<Region>>,
    owner: Owner,
}

impl<'a> Results<'a> {
    /// # Safety
    /// The request has a word for each of the manifest's, and they outlive this.
    pub unsafe fn new(loaded: &'a Loaded, request: &Request) -> Result<Self, Failure> {
        let leaves = &loaded.manifest.results;
        // SAFETY: the caller's promise.
        let words = unsafe { slice::from_raw_parts_mut(request.results, word_count(leaves)) };
        let mut rest = &*words;
        let rooms = leaves.iter().map(|leaf| {
            let own = rest.split_off(..=leaf.rank).unwrap_or_default();
            // SAFETY: the header asks for that much room.
            (request.has_rooms && leaf.rank > 0).then(|| unsafe { Region::new(loaded, leaf, own) }).transpose()
        });
        Ok(Self { leaves, rooms: rooms.collect::<Result<_, _>>()?, words, owner: Owner::default() })
    }

    pub fn has_room_on_gpu(&self) -> bool {
        self.rooms.iter().flatten().any(|room| room.gpu_address().is_some())
    }

    /// Where a room is too small, it gives every shape and writes to no room.
    pub fn receive(&mut self, machine: &mut Machine, dictionary: &Dictionary) -> Result<(), Setback> {
        let (mut starts, mut cramped) = (vec![0], None);
        for (position, leaf) in self.leaves.iter().enumerate() {
            let (shape, start) = (machine.result_shape(position)?, starts[position]);
            self.words[start + 1..].iter_mut().zip(shape).for_each(|(word, &size)| *word = size as u64);
            starts.push(start + 1 + leaf.rank);
            let bytes = shape.iter().fold(width(leaf.element), |bytes, &size| bytes.saturating_mul(size));
            if let Some(room) = self.rooms[position].as_ref().filter(|room| room.bytes < bytes) {
                let why = format!("has room for the shape {:?}, and needs {shape:?}", room.shape);
                cramped.get_or_insert(misuse(leaf, &why));
            }
        }
        cramped.map_or(Ok(()), |failure| Err(Setback::Failed(failure)))?;

        self.owner = Owner::default();
        for (position, leaf) in self.leaves.iter().enumerate() {
            let (word, room) =
                (&mut self.words[starts[position]], self.rooms[position].as_ref().map(|room| room.place));
            match (leaf.element, room) {
                (ScalarType::Str, _) => {
                    let list = self.owner.spell(&dictionary.attach(machine.take_result(position)?));
                    match room {
                        // SAFETY: the room was measured.
                        Some(Place::Host(to)) => unsafe { list.as_ptr().copy_to(to.cast(), list.len()) },
                        _ if leaf.rank == 0 => *word = list[0].expose_provenance() as u64,
                        _ => *word = list.as_ptr().expose_provenance() as u64,
                    }
                }
                // SAFETY: the room was measured, and the call has done with its inputs.
                (_, Some(place)) => unsafe { machine.copy_result(position, place) }?,
                (_, None) if leaf.rank == 0 => *word = machine.take_result(position)?.get(0).word(),
                (_, None) => {
                    let array = machine.take_result(position)?;
                    *word = array.gpu_address().unwrap_or(array.bytes().as_ptr().expose_provenance() as u64);
                    self.owner.arrays.push(array);
                }
            }
        }
        Ok(())
    }

    /// Whether arrays are on the GPU, and what the caller must free.
    pub fn finish(self) -> (bool, Option<Box<Owner>>) {
        let on_device = self.has_room_on_gpu() || self.owner.arrays.iter().any(|array| array.gpu_address().is_some());
        let owns_any = !self.owner.arrays.is_empty() || !self.owner.string_lists.is_empty();
        (on_device, owns_any.then(|| Box::new(self.owner)))
    }
}

impl Owner {
    /// The address of a C string for each element.
    fn spell(&mut self, array: &Array) -> &[*const c_char] {
        if self.strings.is_empty() {
            let all = array.dictionary().into_iter().flat_map(|strings| strings.iter());
            self.strings = all.map(|text| CString::new(text.replace('\0', "")).unwrap_or_default()).collect();
        }
        self.string_lists.push(array.scalars().map(|code| self.strings[code.word() as usize].as_ptr()).collect());
        &self.string_lists[self.string_lists.len() - 1]
    }
}

/// The bytes of an element in C, where a string is a pointer.
fn width(element: ScalarType) -> usize {
    if element == ScalarType::Str { size_of::<*const c_char>() } else { element.bytes() }
}

fn word_count(leaves: &[Leaf]) -> usize {
    leaves.iter().map(|leaf| 1 + leaf.rank).sum()
}

fn misuse(leaf: &Leaf, why: &str) -> Failure {
    (Status::Misuse, format!("`{}` {why}", leaf.name))
}
