//! The jobs that this machine has open. The scheduler and every executor make the same of each.

use std::collections::HashMap;
use std::path::{Component, Path};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use datafusion::logical_expr::LogicalPlan;
use sha2::{Digest, Sha256};
use ticklake_context::{Context, Error, Result, Settings};
use ticklake_core::Stage;
use ticklake_core::model::message::Message;
use ticklake_core::ports::{Mailbox, Services, SystemClock};
use ticklake_jobs::{Job, Source, Work, location_of, release};
use ticklake_journal::Staging;
use uuid::Uuid;

use crate::plan::Functions;

/// DataFusion leaves a few orders to chance, such as that of the columns which only `ORDER BY` reads.
const PLANNINGS: usize = 32;

pub struct OpenJob {
    pub id: Uuid,
    pub cx: Context,
    /// Its query, if it has one, is prepared.
    pub work: Work,
    pub functions: Functions,
    entry: u64,
}

impl OpenJob {
    pub fn query(&self) -> Option<&LogicalPlan> {
        query_of(&self.work)
    }

    /// Equal on two machines only if a position in [`Self::functions`] means the same on both.
    pub fn digest(&self) -> String {
        let plan = self.query().map(|plan| plan.display_indent().to_string());
        hex::encode(Sha256::digest(plan.unwrap_or_default()))
    }

    /// For one task, with threads of its own.
    pub fn staging(&self) -> Staging {
        let Context { services, settings, scope, .. } = &self.cx;
        let cx = Context::new(services.clone(), settings.clone(), Arc::default(), scope.clone());
        Staging::new(&cx, self.entry)
    }
}

async fn work_of(cx: &Context, job: &Job) -> Result<Option<Work>> {
    let work = match job.stage {
        Stage::Silver => Some(Box::pin(ticklake_silver::work_of(cx, job)).await?),
        Stage::Gold => Box::pin(ticklake_gold::work_of(cx, job)).await?,
        Stage::Bronze => return Err(Error::of_cluster("it has no work for bronze")),
    };
    let Some(mut work) = work else { return Ok(None) };
    if let Source::Query(plan) = work.source {
        work.source = Source::Query(Box::new(cx.session()?.prepare(*plan)?));
    }
    Ok(Some(work))
}

fn query_of(work: &Work) -> Option<&LogicalPlan> {
    match &work.source {
        Source::Query(plan) => Some(plan),
        Source::Files | Source::Shuffle(_) => None,
    }
}

/// A job is open for as long as somebody holds it.
#[derive(Debug)]
pub struct Jobs {
    /// No job works outside it.
    root: String,
    /// For one task.
    memory_bytes: usize,
    open: Mutex<HashMap<Uuid, Weak<OpenJob>>>,
}

impl Jobs {
    pub fn new(lake: &str, memory_bytes: usize) -> Result<Arc<Self>> {
        let refused = |reason: String| Error::Data(format!("--lake: {reason}"));
        if !lake.contains("://") && !Path::new(lake).is_dir() {
            return Err(refused(format!("there is no directory {lake} on this machine")));
        }
        let opened = ticklake_aws::open_lake(lake).map_err(|error| refused(error.to_string()))?;
        let root = location_of(&opened).unwrap_or_else(|| lake.to_owned());
        Ok(Arc::new(Self { root, memory_bytes, open: Mutex::default() }))
    }

    pub fn root(&self) -> &str {
        &self.root
    }

    pub fn get(&self, id: Uuid) -> Option<Arc<OpenJob>> {
        self.lock().get(&id)?.upgrade()
    }

    pub fn all(&self) -> Vec<Arc<OpenJob>> {
        self.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// `None` if the plan does not come out as the coordinator's, or with this `digest` if there is one.
    pub async fn open(
        &self,
        id: Uuid,
        job: &Job,
        digest: Option<&str>,
    ) -> Result<Option<Arc<OpenJob>>> {
        let cx = self.context(job)?;
        for _ in 0..PLANNINGS {
            let Some(work) = work_of(&cx, job).await? else { continue };
            let functions = query_of(&work).map(Functions::of).transpose()?.unwrap_or_default();
            let opened =
                Arc::new(OpenJob { id, cx: cx.clone(), work, functions, entry: job.entry });
            if digest.is_none_or(|digest| digest == opened.digest()) {
                let mut open = self.lock();
                open.retain(|_, job| job.strong_count() > 0);
                open.insert(id, Arc::downgrade(&opened));
                return Ok(Some(opened));
            }
        }
        Ok(None)
    }

    fn context(&self, job: &Job) -> Result<Context> {
        if job.release != release() {
            return Err(Error::of_cluster(format!(
                "it runs ticklake {}, and its coordinator {}; run one release on both",
                release(),
                job.release
            )));
        }
        if !lies_in(&job.lake, &self.root) {
            return Err(Error::of_cluster(format!(
                "it works on {}, and not on {}; start it with that --lake",
                self.root, job.lake
            )));
        }
        let services = Services {
            lake: ticklake_aws::open_lake(&job.lake).map_err(Error::of_cluster)?,
            queue: Arc::new(Mailbox::<Message>::default()),
            clock: Arc::new(SystemClock),
        };
        let settings = Settings {
            memory_bytes: self.memory_bytes,
            threads: 1,
            sizes: job.sizes,
            step_bytes: job.step_bytes,
            ..Settings::default()
        };
        Ok(Context::new(services, Arc::new(settings), Arc::default(), job.scope.clone()))
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Uuid, Weak<OpenJob>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn lies_in(lake: &str, root: &str) -> bool {
    let lake = Path::new(lake);
    lake.starts_with(root) && lake.components().all(|part| part != Component::ParentDir)
}

#[cfg(test)]
mod tests {
    use super::lies_in;

    #[test]
    fn a_job_works_only_within_the_clusters_lake() {
        assert!(lies_in("s3://bucket/lake", "s3://bucket/lake"));
        assert!(lies_in("/data/lakes/one", "/data/lakes"));
        assert!(!lies_in("s3://bucket/lake-2", "s3://bucket/lake"));
        assert!(!lies_in("s3://bucket-2/lake", "s3://bucket"));
        assert!(!lies_in("/data/lakes/../other", "/data/lakes"));
    }
}
