//! Keeps costly things between calls, for any thread to take.

use std::sync::Mutex;

const PLACES: usize = 64;

/// It never waits for a lock, so it works in a child that was forked while another thread held one.
pub struct Shelf<T>([Mutex<Option<T>>; PLACES]);

impl<T> Shelf<T> {
    pub const fn new() -> Self {
        Self([const { Mutex::new(None) }; PLACES])
    }

    pub fn take(&self, suits: impl Fn(&T) -> bool) -> Option<T> {
        self.0.iter().find_map(|place| place.try_lock().ok()?.take_if(|thing| suits(thing)))
    }

    /// Drops it if the shelf is full.
    pub fn put(&self, thing: T) {
        if let Some(mut place) = self.0.iter().find_map(|place| place.try_lock().ok().filter(|place| place.is_none())) {
            *place = Some(thing);
        }
    }
}

impl<T> Default for Shelf<T> {
    fn default() -> Self {
        Self::new()
    }
}
