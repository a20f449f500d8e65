//! What a directory lake has on disk at each moment, by the order of its calls to sync.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ticklake_context::FileSizes;
use ticklake_core::Stage;
use ticklake_core::store::synced::SyncedDirectory;

use crate::support::{Tick, World, longs};

/// What would be left after a power cut.
#[derive(Default)]
struct Disk {
    /// The files whose bytes are synced, by inode.
    contents: HashSet<u64>,
    /// The names that were in a folder when it was synced.
    names: HashSet<PathBuf>,
    faults: Vec<String>,
    checked_files: usize,
}

impl Disk {
    fn sync(&mut self, root: &Path, file: &File, path: &Path) {
        let about = file.metadata().unwrap();
        if about.is_dir() {
            self.names.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            return;
        }
        self.contents.insert(about.ino());
        // A journal's entry, or a Delta commit, is about to get its name.
        let text = fs::read_to_string(path).unwrap_or_default();
        for name in text.split('"').filter(|word| word.starts_with("part-")) {
            let file = files(root).into_iter().find(|file| file.ends_with(name)).unwrap();
            self.checked_files += 1;
            if !self.keeps(root, &file) {
                self.faults.push(format!("{} names {name}, which is not on disk", path.display()));
            }
        }
    }

    fn keeps(&self, root: &Path, file: &Path) -> bool {
        self.contents.contains(&fs::metadata(file).unwrap().ino())
            && file
                .ancestors()
                .take_while(|path| *path != root)
                .all(|path| self.names.contains(path))
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tick_is_on_disk_before_its_answer_and_data_files_before_their_commit() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let disk = Arc::new(Mutex::new(Disk::default()));
    let recorder = disk.clone();
    let recorded_root = root.clone();
    let record = move |file: &File, path: &Path| {
        recorder.lock().unwrap().sync(&recorded_root, file, path);
        Ok(())
    };
    let store = SyncedDirectory::with_sync(&root, Box::new(record)).unwrap();
    let world = World::over(Arc::new(store), FileSizes::default());
    let gold = "table_name: g\nsources: [{origem: a, sql: select id from silver.t}]";
    let definition =
        [("contracts/t.yml", "table_name: t\nprimary_key: [id]"), ("gold/g.yml", gold)];
    world.deploy(&definition).await.unwrap();
    let not_on_disk = || {
        let disk = disk.lock().unwrap();
        Vec::from_iter(files(&root).into_iter().filter(|file| !disk.keeps(&root, file)))
    };

    world.admit(&Tick::delta(1).with("t", [("id", longs([1]))])).await.unwrap();
    assert!(files(&root).iter().any(|file| file.extension() == Some("zip".as_ref())));
    assert_eq!(not_on_disk(), [] as [PathBuf; 0]);

    world.run(&Stage::ALL).await;
    assert_eq!(not_on_disk(), [] as [PathBuf; 0]);
    let disk = disk.lock().unwrap();
    assert_eq!(disk.faults, [""; 0]);
    assert!(disk.checked_files >= 6, "each layer's file is named by its entry and its commit");
}
