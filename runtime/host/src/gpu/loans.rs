//! Results that stay on the GPU, for the caller to use there.

use std::sync::Arc;

use raddle_value::Storage;

use super::{Block, Gpu};
use crate::loan::Loan;
use crate::pool::{Lease, SMALLEST};
use crate::{Error, SharedContext};

/// A block outside the pool, which frees itself unless the pool has taken it back.
pub struct Detached {
    address: u64,
    context: Option<Arc<dyn SharedContext>>,
}

impl Drop for Detached {
    fn drop(&mut self) {
        self.context.iter().for_each(|context| context.free(self.address));
    }
}

struct Lent {
    address: u64,
    _loan: Loan<Detached>,
}

impl Storage for Lent {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn gpu_address(&self) -> Option<u64> {
        Some(self.address)
    }
}

impl Gpu {
    /// The smallest blocks may be cells of a page, which cannot be freed alone. This copies one to a block that can.
    pub fn make_lendable(&mut self, lease: &mut Lease<Block>, bytes: usize) -> Result<(), Error> {
        if lease.capacity() == SMALLEST {
            let own = self.lease(2 * SMALLEST)?;
            self.start_node(None);
            self.copy(own.block, lease.block, bytes)?;
            self.release(std::mem::replace(lease, own));
        }
        Ok(())
    }

    /// Gives away a block, whose first `bytes` are complete when this returns.
    pub fn lend(&mut self, mut lease: Lease<Block>, bytes: usize) -> Result<impl Storage + use<>, Error> {
        self.make_lendable(&mut lease, bytes)?;
        self.finish()?;
        let (address, context) = (lease.block.address, Some(self.shared_context()?));
        self.forget(lease.block);
        self.pool.detach(&lease);
        Ok(Lent { address, _loan: self.lender.lend(lease.map(|_| Detached { address, context })) })
    }

    /// A block's last holder may have left work queued that still reads it, on any stream.
    pub fn collect_loans(&mut self) -> Result<(), Error> {
        let returned = self.lender.collect();
        if !returned.is_empty() {
            self.shared_context()?.wait_for_all()?;
        }
        for mut lease in returned {
            lease.block.context = None;
            let lease = lease.map(|detached| self.track(detached.address));
            self.pool.adopt(lease);
        }
        Ok(())
    }

    fn shared_context(&mut self) -> Result<Arc<dyn SharedContext>, Error> {
        self.queue().shared_context().ok_or(Error::Contract("left a result on a device that cannot share it"))
    }
}
