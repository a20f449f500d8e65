//! Where a session's plans read their files, and where they spill.

use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use object_store::ObjectStore;
use ticklake_core::Scratch;
use url::Url;

use crate::Result;

/// A runtime owns its spill folder through this, since a plan may still run when its session has gone.
#[derive(Debug)]
struct Storage {
    lake: Arc<dyn ObjectStore>,
    /// In DataFusion's own folder, a killed process's rows would stay and fill the disk.
    spills: Scratch,
}

pub(crate) fn runtime_over(lake: Arc<dyn ObjectStore>) -> Result<RuntimeEnvBuilder> {
    let storage = Storage { lake, spills: Scratch::new()? };
    Ok(RuntimeEnvBuilder::new()
        .with_temp_file_path(storage.spills.path())
        .with_object_store_registry(Arc::new(storage)))
}

/// The lake is the only store.
impl ObjectStoreRegistry for Storage {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.lake.clone())
    }
}
