//! Change data capture: the slot says which keys have changed, and only their rows are read.
//!
//! The values come from the table, in the extract's snapshot, and not from the WAL. So a large value
//! that an update left alone, a generated column and a column's grant need no case of their own.
//! Whenever the slot may have missed something, the table gets a check instead.

use std::collections::{BTreeSet, HashMap};

use sha2::{Digest, Sha256};
use ticklake_core::Scope;
use ticklake_definition::{ChangeMethod, Contract, Definition};

use super::Ledger;
use super::choose::Source;
use super::delivered::Captured;
use super::key::Key;
use super::plan::{Job, Way};
use crate::Result;
use crate::postgres::{Address, Change, Database, HeldWal, Message, Published, Slot, Snapshot};

/// For more keys than this, a check costs less than looking each up.
const MAX_KEYS: usize = 250_000;

pub(super) struct Capture<'a> {
    /// A session of its own, since the snapshot's may write nothing.
    session: Database,
    name: String,
    /// All that want it, whether or not this extract reads them.
    contracts: Vec<&'a Contract>,
    /// Whether the slot was made just now, and so has nothing from before.
    is_new: bool,
    /// The oids of the tables that were published just now.
    added: Vec<u32>,
    /// Those of all in the publication.
    published: Vec<u32>,
}

/// The same for every run, so that none can leave a slot behind that the next does not know of.
async fn slot_name(database: &Database, scope: &Scope) -> Result<String> {
    let plain = scope.to_string().to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let digest = Sha256::digest(format!("{scope} {}", database.name().await?));
    Ok(format!("ticklake_{plain:.40}_{}", hex::encode(&digest[..4])))
}

/// Removes the scope's slot and publication. Returns what the slot held, if there was one.
pub async fn drop_slot(address: &Address, scope: &Scope) -> Result<Option<HeldWal>> {
    let database = Database::connect(address).await?;
    let slot = Slot { database: &database, name: &slot_name(&database, scope).await? };
    let held = slot.held_wal().await?;
    slot.remove().await?;
    Ok(held)
}

fn wants_it(contract: &Contract) -> bool {
    contract.incremental.method == Some(ChangeMethod::Cdc)
}

impl<'a> Capture<'a> {
    /// Before the snapshot, so that the slot has all that the snapshot does not.
    pub async fn prepare(
        address: &Address,
        database: &Database,
        scope: &Scope,
        definition: &'a Definition,
        sources: &[Source<'_>],
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let name = slot_name(database, scope).await?;
        let contracts: Vec<_> =
            definition.contracts.values().map(AsRef::as_ref).filter(|it| wants_it(it)).collect();
        if contracts.is_empty() {
            remove_unwanted(Slot { database, name: &name }, notes).await?;
        }
        if !sources.iter().any(|source| wants_it(source.contract)) {
            return Ok(None);
        }
        let mut wanted = Vec::new();
        for Source { contract, relation } in
            sources.iter().filter(|source| wants_it(source.contract))
        {
            if !contract.primary_key.is_empty() && database.can_publish(relation).await? {
                wanted.push(Published { relation, only_key: contract.privacy.protects_any() });
            } else {
                notes.push(format!(
                    "{}: not published, and so checked every time: `method: cdc` needs a primary_key, and a logged table with a primary key or a replica identity",
                    contract.table
                ));
            }
        }
        let mut kept = Vec::new();
        for table in contracts.iter().filter_map(|contract| contract.source_table.as_ref()) {
            kept.extend(database.find(table).await?.map(|relation| relation.oid));
        }

        let session = Database::connect(address).await?;
        let slot = Slot { database: &session, name: &name };
        slot.prepare().await?;
        let added = slot.publish(&wanted, &kept).await?;
        let is_new = slot.start().await?.is_none();
        if is_new && wanted.is_empty() {
            return Ok(None);
        }
        if is_new && !slot.create().await? {
            notes.push("the slot could not be made while a transaction stays open, so the tables are checked; the next extract tries again".into());
            return Ok(None);
        }
        if is_new {
            notes.push(format!(
                "made the slot {name}. The server keeps its WAL from one extract to the next, up to max_slot_wal_keep_size; if extracts stop, run `ticklake extract --drop-slot`"
            ));
        }
        let published = slot.members().await?;
        Ok(Some(Self { session, name, contracts, is_new, added, published }))
    }

    fn slot(&self) -> Slot<'_> {
        Slot { database: &self.session, name: &self.name }
    }

    /// Gives each job that can do without a check the keys that have changed. `database` is in the
    /// snapshot.
    pub async fn narrow(
        &self,
        database: &Database,
        jobs: &mut [Job<'_>],
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let snapshot = database.snapshot().await?;
        let mut followers = Vec::new();
        for job in jobs {
            followers.extend(self.follow(database, &snapshot, job).await?);
        }
        let mut reader = SlotReader::new(followers, &snapshot);
        let Some(end) = self.slot().peek(|message| reader.see(message)).await? else {
            notes.push(
                "the slot has text that the server cannot send, so the tables are checked".into(),
            );
            return Ok(());
        };
        // Asked afterwards, in case another reader has moved it meanwhile.
        let start = self.slot().start().await?.unwrap_or(u64::MAX);
        let position = reader.first_unseen.unwrap_or(end);
        for Follower { job, basis, since, keys, lacks_key, .. } in reader.followers {
            if let Some(keys) = keys.filter(|_| (start..=end).contains(&since)) {
                job.way = Way::Captured(keys);
            }
            if lacks_key {
                notes.push(format!(
                    "{}: checked, since the WAL does not have all columns of its primary_key: give the table REPLICA IDENTITY FULL",
                    job.table()
                ));
            }
            job.record.captured = Some(Captured { position, basis });
        }
        Ok(())
    }

    /// `None` for a table of which the slot may lack changes that this snapshot does not see either.
    async fn follow<'j, 'c>(
        &self,
        database: &Database,
        snapshot: &Snapshot,
        job: &'j mut Job<'c>,
    ) -> Result<Option<Follower<'j, 'c>>> {
        let before = job.record.captured.take();
        let relation = &job.source.relation;
        if !wants_it(job.source.contract) || job.selection.key.is_empty() {
            return Ok(None);
        }
        let Some(member) = Slot { database, name: &self.name }.membership(relation).await? else {
            return Ok(None);
        };
        let before = before.filter(|before| before.basis == member.basis && !self.is_new);
        // What a transaction wrote before its table was published is not in the slot. Making a slot
        // waits for such transactions to end, but publishing does not.
        let has_earlier_writers = !self.is_new
            && (self.added.contains(&relation.oid) || !snapshot.sees_all_before(member.added_by));
        if before.is_none() && has_earlier_writers {
            return Ok(None);
        }
        let before = before.filter(|_| job.may_skip_check);
        Ok(Some(Follower {
            leaves: database.leaves(relation).await?,
            basis: member.basis,
            since: before.as_ref().map_or(0, |before| before.position),
            keys: before.map(|_| BTreeSet::new()),
            lacks_key: false,
            job,
        }))
    }

    /// Once the ledger is claimed, it knows the keys of any tick that is then lost, and the slot can
    /// let go of them. A failure here costs only WAL, until the next extract.
    pub async fn finish(
        self,
        ledger: &Ledger,
        identity: &str,
        notes: &mut Vec<String>,
    ) -> Option<HeldWal> {
        let mut positions = Vec::new();
        for contract in &self.contracts {
            let table = ledger.delivered(contract).filter(|table| {
                table.database == identity && self.published.contains(&table.relation)
            });
            let captured = table.and_then(|table| table.captured.as_ref());
            positions.extend(captured.map(|it| (it.position, &contract.table)));
        }
        let (position, oldest) = positions.iter().min().copied().unzip();
        if let Some(table) = oldest.filter(|_| positions.iter().any(|(it, _)| Some(*it) > position))
        {
            notes.push(format!("the slot keeps its WAL until {table} is extracted too"));
        }
        let slot = self.slot();
        let advance = async {
            slot.advance(position).await?;
            slot.held_wal().await
        };
        advance.await.unwrap_or_else(|error| {
            notes.push(format!("the slot {} was not advanced: {error}", self.name));
            None
        })
    }
}

/// A slot that no contract reads any more would fill the server's disk.
async fn remove_unwanted(slot: Slot<'_>, notes: &mut Vec<String>) -> Result<()> {
    if let Some(HeldWal { name, wal_bytes }) = slot.held_wal().await? {
        notes.push(match slot.remove().await {
            Ok(()) => format!("removed the slot {name}, since no contract has `method: cdc`"),
            Err(error) => format!(
                "the slot {name} holds {wal_bytes} bytes of WAL, and no contract reads it: run `ticklake extract --drop-slot` as a role that may ({error})"
            ),
        });
    }
    Ok(())
}

/// One table's share of the slot.
struct Follower<'j, 'c> {
    job: &'j mut Job<'c>,
    basis: String,
    /// The oids of the table, or of its partitions.
    leaves: Vec<u32>,
    /// Earlier commits have been delivered.
    since: u64,
    /// `None` once the table needs a check.
    keys: Option<BTreeSet<Key>>,
    lacks_key: bool,
}

impl Follower<'_, '_> {
    /// `columns` are those of the change, each with whether its old value is logged.
    fn see(&mut self, change: &Change, columns: &[(String, bool)]) {
        let Some(keys) = &mut self.keys else { return };
        let position = |name: &str| {
            columns
                .iter()
                .position(|(own, is_logged)| own == name && (*is_logged || change.is_insert))
        };
        let positions = self.job.selection.key_columns().map(|part| position(&part.column.name));
        let Some(positions) = positions.collect::<Option<Vec<_>>>() else {
            self.lacks_key = true;
            self.keys = None;
            return;
        };
        let old = |at: &usize| *change.old.as_ref()?.get(*at)?;
        // A long key that did not change is only among the old values.
        let new = |at: &usize| change.new.as_ref()?.get(*at)?.or_else(|| old(at));
        keys.extend(change.old.is_some().then(|| Key::of(positions.iter().map(old))));
        keys.extend(change.new.is_some().then(|| Key::of(positions.iter().map(new))));
        if keys.len() > MAX_KEYS {
            self.keys = None;
        }
    }
}

struct SlotReader<'j, 'c, 's> {
    followers: Vec<Follower<'j, 'c>>,
    snapshot: &'s Snapshot,
    /// By a leaf's oid, its followers' positions.
    by_leaf: HashMap<u32, Vec<usize>>,
    columns: HashMap<u32, Vec<(String, bool)>>,
    /// Where the transaction that is being read committed, if the snapshot sees it.
    commit: Option<u64>,
    /// The first commit that the snapshot does not see. The next extract starts there.
    first_unseen: Option<u64>,
}

impl<'j, 'c, 's> SlotReader<'j, 'c, 's> {
    fn new(followers: Vec<Follower<'j, 'c>>, snapshot: &'s Snapshot) -> Self {
        let mut by_leaf: HashMap<_, Vec<_>> = HashMap::new();
        for (at, follower) in followers.iter().enumerate() {
            follower.leaves.iter().for_each(|leaf| by_leaf.entry(*leaf).or_default().push(at));
        }
        Self {
            followers,
            snapshot,
            by_leaf,
            columns: HashMap::new(),
            commit: None,
            first_unseen: None,
        }
    }

    fn see(&mut self, message: Message) {
        match message {
            Message::Begin { commit_position, transaction } => {
                self.commit = self.snapshot.sees(transaction).then_some(commit_position);
                if self.commit.is_none() {
                    self.first_unseen.get_or_insert(commit_position);
                }
            }
            Message::Columns { table, columns } => {
                let columns =
                    columns.into_iter().map(|(name, is_logged)| (name.to_owned(), is_logged));
                self.columns.insert(table, columns.collect());
            }
            Message::Change(change) => {
                for at in self.news_to(change.table) {
                    let columns = self.columns.get(&change.table).map_or(&[][..], Vec::as_slice);
                    self.followers[at].see(&change, columns);
                }
            }
            Message::Truncate { tables } => {
                for at in Vec::from_iter(tables.iter().flat_map(|table| self.news_to(*table))) {
                    self.followers[at].keys = None;
                }
            }
            Message::Other => {}
        }
    }

    /// The followers of a leaf that have not had the present transaction yet.
    fn news_to(&self, leaf: u32) -> Vec<usize> {
        let followers = self.by_leaf.get(&leaf).into_iter().flatten().copied();
        followers.filter(|at| self.commit >= Some(self.followers[*at].since)).collect()
    }
}
