//! Sends a job, if there is a cluster and the work is large enough for it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use ticklake_context::{Context, Error, Result};
use ticklake_core::Stage;
use ticklake_journal::Staging;
use ticklake_tables::DataFile;

use crate::{Answer, FileLists, Job, location_of, release};

/// Whether work that reads these files is the cluster's.
pub fn is_large<'f>(cx: &Context, files: impl IntoIterator<Item = &'f DataFile>) -> bool {
    let Some(cluster) = &cx.settings.cluster else { return false };
    let bytes: u64 = files.into_iter().map(|file| file.bytes).sum();
    bytes > 0 && bytes >= cluster.min_bytes()
}

/// What each of the job's sinks returned. `None` where the caller has to do the work itself.
pub async fn run<T: DeserializeOwned>(
    staging: &Staging,
    stage: Stage,
    order: &impl Serialize,
    files: FileLists,
) -> Result<Option<Vec<T>>> {
    let cx = &staging.cx;
    let Some((cluster, lake)) = cx.settings.cluster.as_ref().zip(location_of(cx.lake())) else {
        return Ok(None);
    };
    let job = Job {
        release: release(),
        lake,
        scope: cx.scope.clone(),
        stage,
        entry: staging.entry(),
        sizes: cx.settings.sizes,
        step_bytes: cx.settings.step_bytes,
        order: serde_json::to_value(order).map_err(Error::of_cluster)?,
        files,
    };
    let answer = cluster.run(serde_json::to_vec(&job).map_err(Error::of_cluster)?).await?;
    // The parser's own words may quote a key.
    let garbled = |_| Error::of_cluster("its answer is none that this release of ticklake knows");
    match serde_json::from_slice(&answer).map_err(garbled)? {
        Answer::Done(results) => {
            let results = results.into_iter().map(serde_json::from_value);
            results.collect::<Result<_, _>>().map(Some).map_err(garbled)
        }
        Answer::Declined(reason) => {
            let text = format!("a part of {stage} runs on this machine, since {reason}");
            tracing::warn!(org = %cx.scope.org, pipeline = %cx.scope.pipeline, "{text}");
            cx.settings.observer.warn(&text);
            Ok(None)
        }
        Answer::Failed(failure) => Err(failure.into()),
    }
}
