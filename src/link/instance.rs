//! An instance as control lends it to the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Report, Reporter};
use crate::admission::Slots;
use crate::model::{Address, FunctionName, InstanceId};

/// The right to send requests to an instance.
///
/// Every worker's table holds it, and so does each exchange in flight. When the last holder drops
/// it, control gets [`Report::Returned`]: from then on nothing can reach the instance through it.
/// Control therefore keeps no copy.
#[derive(Debug)]
pub struct Loan {
    pub function: FunctionName,
    pub instance: InstanceId,
    pub address: Address,
    /// What a request names it by, if not by the client's `Host`.
    pub authority: Box<str>,
    /// `None` for a function without a `concurrency` limit.
    pub slots: Option<Arc<Slots>>,
    /// Higher than that of every earlier loan.
    pub serial: u64,
    lender: Reporter,
}

impl Loan {
    pub fn new(
        function: FunctionName,
        instance: InstanceId,
        address: Address,
        slots: Option<Arc<Slots>>,
        lender: Reporter,
    ) -> Arc<Self> {
        let authority = match &address {
            Address::Tcp(address) => address.to_string(),
            Address::Unix(_) => "localhost".to_owned(),
        };
        Self::named(&authority, function, instance, address, slots, lender)
    }

    /// For an instance that is known by a name, which `address` is the resolution of.
    pub fn named(
        authority: &str,
        function: FunctionName,
        instance: InstanceId,
        address: Address,
        slots: Option<Arc<Slots>>,
        lender: Reporter,
    ) -> Arc<Self> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            function,
            instance,
            address,
            authority: authority.into(),
            slots,
            serial,
            lender,
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let function = self.function.clone();
        self.lender.send(Report::Returned { function, instance: self.instance });
    }
}
