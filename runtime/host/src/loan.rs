//! The memory of results that have been given away. It comes back for the next call when its holder has done with it,
//! since fresh pages can cost more than the work that fills them.
//!
//! Nothing here waits for a lock: a block that cannot come back at once is freed.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use crate::pool::Lease;

pub struct Lender<B>(Arc<Mutex<Returns<B>>>);

struct Returns<B> {
    blocks: Vec<Lease<B>>,
    /// How many more bytes may come back: as many as the last call gave away.
    room: usize,
}

/// Owns a block, and may outlive its lender.
pub struct Loan<B> {
    lease: Option<Lease<B>>,
    lender: Weak<Mutex<Returns<B>>>,
}

impl<B> Lender<B> {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Returns { blocks: Vec::new(), room: 0 })))
    }

    pub fn lend(&self, lease: Lease<B>) -> Loan<B> {
        if let Ok(mut returns) = self.0.try_lock() {
            returns.room += lease.capacity();
        }
        Loan { lease: Some(lease), lender: Arc::downgrade(&self.0) }
    }

    /// What has come back. It starts the account of a new call.
    pub fn collect(&self) -> Vec<Lease<B>> {
        let Ok(mut returns) = self.0.try_lock() else { return Vec::new() };
        returns.room = 0;
        mem::take(&mut returns.blocks)
    }
}

impl<B> Drop for Loan<B> {
    fn drop(&mut self) {
        if let Some(lender) = self.lender.upgrade()
            && let Ok(mut returns) = lender.try_lock()
            && let Some(lease) = self.lease.take_if(|lease| lease.capacity() <= returns.room)
        {
            returns.room -= lease.capacity();
            returns.blocks.push(lease);
        }
    }
}
