//! Keeps `min` and `max` from skipping files that hold their answer.
//!
//! ```text
//! before  Aggregate max(year), max(price * nights)
//!           Scan, skipping the files where not year > <the greatest so far>
//! after   Aggregate max(year), max(price * nights)
//!           Scan
//! ```
//!
//! DataFusion builds that filter from only some of the aggregates, and gets it wrong after a file
//! that lacks the column.

use datafusion::common::config::ConfigOptions;

pub(super) fn distrust(options: &mut ConfigOptions) {
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}
