//! The memory of the arrays that are read.

use std::io;
use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions};
use raddle_value::{ScalarType, Storage};

/// From this size on, memory comes in huge pages: faults on small ones would take longer than parsing does.
const LARGE: usize = 2 << 20;
/// The system is asked what it has left once for this many bytes.
const CHECKED_STEP: usize = 32 << 20;

/// Bytes, aligned for any element, that can grow without being copied.
#[derive(Default)]
pub struct Memory {
    small: Vec<u64>,
    large: Option<MmapMut>,
    len: usize,
}

/// The system promises memory that it does not have, and kills whoever touches it.
pub fn require(bytes: usize) -> Result<(), String> {
    if bytes < CHECKED_STEP {
        return Ok(());
    }
    match raddle_host::spare_memory() {
        spare if spare >= bytes => Ok(()),
        spare => Err(format!("it needs {} MB more memory, and {} MB is left", bytes / 1_000_000, spare / 1_000_000)),
    }
}

pub fn byte_count(element: ScalarType, shape: &[usize]) -> Result<usize, String> {
    let bytes = shape.iter().try_fold(element.bytes(), |bytes, len| bytes.checked_mul(*len));
    bytes.ok_or_else(|| format!("no array has shape {shape:?}"))
}

impl Memory {
    /// Zeros. Pages that are never touched cost nothing.
    pub fn for_cells(element: ScalarType, shape: &[usize]) -> Result<Self, String> {
        let (mut memory, bytes) = (Self::default(), byte_count(element, shape)?);
        require(bytes)?;
        memory.grow(bytes, bytes)?;
        Ok(memory)
    }

    /// Gives the page after the end, if that has just changed.
    pub fn extend(&mut self, more: &[u8]) -> Result<Option<Page>, String> {
        let (start, end) = (self.len, self.len + more.len());
        if start / CHECKED_STEP != end / CHECKED_STEP {
            require(more.len() + 8 * CHECKED_STEP)?;
        }
        self.grow(end, (2 * end).max(CHECKED_STEP))?;
        self[start..].copy_from_slice(more);
        let next = self.large.as_ref().and_then(|pages| pages.get(end.next_multiple_of(LARGE)..)?.first());
        Ok(next.filter(|_| start / LARGE != end / LARGE).map(|first| Page(std::ptr::from_ref(first).addr())))
    }

    /// It must not grow afterwards.
    pub fn truncate(&mut self, len: usize) {
        self.len = len;
        #[cfg(target_os = "linux")]
        if let Some(pages) = &mut self.large {
            // SAFETY: the mapping is anonymous, and nothing borrows it. If it cannot shrink, it stays as it is.
            let _ = unsafe { pages.remap(len.max(1).next_multiple_of(LARGE), memmap2::RemapOptions::new()) };
        }
    }

    pub fn cells_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(self)
    }

    fn grow(&mut self, len: usize, room: usize) -> Result<(), String> {
        if len < LARGE {
            self.small.resize(len.div_ceil(8), 0);
        } else if self.large.as_ref().is_none_or(|pages| pages.len() < len) {
            self.map(room.next_multiple_of(LARGE)).map_err(|why| format!("there is no memory for it: {why}"))?;
        }
        self.len = len;
        Ok(())
    }

    fn map(&mut self, room: usize) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(pages) = &mut self.large {
            // SAFETY: the mapping is anonymous, and nothing borrows it.
            return unsafe { pages.remap(room, memmap2::RemapOptions::new().may_move(true)) };
        }
        let mut pages = MmapOptions::new().len(room).no_reserve_swap().map_anon()?;
        // Only advice: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        pages[..self.len].copy_from_slice(self);
        (self.small, self.large) = (Vec::new(), Some(pages));
        Ok(())
    }
}

/// The address of a huge page that will soon be written.
pub struct Page(usize);

impl Page {
    /// Has the system clear it now, so that this need not happen while other threads wait.
    pub fn prepare(self) {
        #[cfg(target_os = "linux")]
        // SAFETY: this advice changes no contents, whatever is at the address by now. An old kernel refuses it.
        unsafe {
            libc::madvise(self.0 as _, LARGE, libc::MADV_POPULATE_WRITE);
        }
    }
}

impl Deref for Memory {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.large {
            Some(pages) => &pages[..self.len],
            None => &bytemuck::cast_slice(&self.small)[..self.len],
        }
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.large.as_deref_mut().unwrap_or(bytemuck::cast_slice_mut(&mut self.small))[..self.len]
    }
}

impl Storage for Memory {
    fn bytes(&self) -> &[u8] {
        self
    }
}
