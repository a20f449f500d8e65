//! Work that a stage hands to a cluster, as both sides see it. Nothing here links the cluster's engine.
//!
//! A plan has ticklake's own functions in it, which are code and cannot be sent. So a [`Job`] says how
//! the plan is made, from a version of the definition, and every machine makes the same [`Work`] of it.
//! Tasks only stage files. The stage that sent the job, its *coordinator*, claims the entry.
//!
//! # Example
//!
//! Gold is to compute a source whole, from 40 GB of silver:
//!
//! | Where | What happens |
//! |---|---|
//! | Coordinator | [`run`] sends the source's name, the tables' schemas and the lists of their files |
//! | Scheduler | Makes a [`Source::Query`] of that, and has the engine cut it into tasks |
//! | Executors | Run the tasks. Each of the last gives its rows to the [`Sink`], which stages files |
//! | Coordinator | Gets each sink's list of files, and commits them as if it had written them |

mod coordinator;
mod job;
mod packed;
mod work;

pub use coordinator::{is_large, run};
pub use job::{
    Answer, Description, Failure, FileLists, JOBS_ROUTE, Job, NO_EXECUTOR, SCHEDULER_ROUTE,
    location_of, release,
};
pub use packed::{PackedRows, PackedSchema};
pub use work::{Reader, Rows, Shuffle, Sink, Source, Work, files_as_rows, files_in, result};
