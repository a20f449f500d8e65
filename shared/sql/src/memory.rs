//! A memory pool for the second try at a query, in which no operator can starve another.
//!
//! In a shared pool the merge that ends a spilled sort takes all that is free, and the next operator
//! then fails for lack of one batch. Here each has a share of its own, and spills beyond that.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::common::resources_err;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::Result;

/// A join of two sorted inputs and the aggregate above it are four operators that hold much.
const SHARES: usize = 4;

#[derive(Debug)]
pub(crate) struct Shares {
    total: usize,
    /// By consumer.
    held: Mutex<HashMap<usize, usize>>,
}

impl Shares {
    pub fn new(total: usize) -> Self {
        Self { total, held: Mutex::default() }
    }

    fn held(&self) -> MutexGuard<'_, HashMap<usize, usize>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SHARES} shares of {} bytes", self.total)
    }
}

impl MemoryPool for Shares {
    fn name(&self) -> &str {
        "shares"
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.held().remove(&consumer.id());
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        *self.held().entry(reservation.consumer().id()).or_default() += additional;
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.held()
            .entry(reservation.consumer().id())
            .and_modify(|own| *own = own.saturating_sub(shrink));
    }

    /// The whole may pass `total` by half, since a query of many joins has more than four operators.
    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let mut held = self.held();
        let consumer = reservation.consumer();
        let all: usize = held.values().sum();
        let own = held.entry(consumer.id()).or_default();
        let spills = consumer.can_spill() || consumer.name().starts_with("ExternalSorterMerge");
        let share = if spills { self.total / SHARES } else { self.total };
        // However full the pool is, an operator gets enough to work on a few batches.
        let is_modest = *own + additional <= share / SHARES;
        if !is_modest
            && (*own + additional > share || all + additional > self.total + self.total / 2)
        {
            return resources_err!("{} needs more than its share of memory", consumer.name());
        }
        *own += additional;
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.held().values().sum()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.total)
    }
}
