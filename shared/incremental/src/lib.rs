//! The change in a query's rows, worked out from the changes in its tables.
//!
//! A query's plan is cut into *parts*. Each part's rows are stored, and each reads tables and earlier
//! parts. So no operator's old rows are ever computed a second time, which for a sum of floats or a
//! rank among ties might give other values. This crate only reads: gold stores the parts.
//!
//! # Example
//!
//! ```sql
//! select hotel, sum(total) as revenue from silver.stays join silver.rooms using (room)
//! group by hotel order by revenue desc limit 3
//! ```
//!
//! | Part | [`Way`] | After a tick that changes one stay |
//! |---|---|---|
//! | The sums | `Totals` | Looks up that stay's room, and adds the difference to its hotel's stored sum |
//! | The top three | `Whole` | Sorts the stored sums again |
//!
//! [`Cutter`] makes the parts, and [`derive`] gives the [`Change`] of one.

mod change;
mod clock;
mod cut;
mod derive;
mod forecast;
mod groups;
mod input;
mod joins;
mod lookup;
mod part;
mod queries;
mod rows;
mod totals;
mod value_set;

pub use change::Change;
pub use clock::Unrepeatable;
pub use cut::Cutter;
pub use derive::{MADE_AGAIN, Stop, derive};
pub use forecast::Forecast;
pub use input::{Changed, Input, Inputs, Ranges, SignedFiles, bind};
pub use part::{Part, Way};
pub use queries::Limits;
pub use rows::{bytes_in, conform};
pub use value_set::{ValueSet, is_plain};
