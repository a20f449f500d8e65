//! Refreshes one step's rows: a source's, or those that the mappings and enrichments make of them.
//!
//! The step's plans are cut into parts. Each part is left alone, changed in place or computed whole,
//! whichever the bytes say is cheapest, and the parts that read it are told what became of its rows.

use chrono::{DateTime, Utc};
use datafusion::execution::SendableRecordBatchStream;
use ticklake_context::{Context, Result};
use ticklake_core::model::table_id::TableId;
use ticklake_definition::SessionZone;
use ticklake_incremental::{
    Change, Changed, Cutter, Input, Inputs, Limits, MADE_AGAIN, Part, Stop, Unrepeatable, Way,
    bind, derive,
};
use ticklake_journal::Staging;
use ticklake_sql::{Relation, Session};
use ticklake_state::{StepMemory, StepRefresh, StoredRows};

use crate::cluster::Handover;
use crate::company::Company;
use crate::place::Place;
use crate::recipe::{Recipe, Subject};
use crate::report::{Report, SMALL};
use crate::start::Start;
use crate::{update, write};

/// With a larger share of what a part reads changed, or of its rows in memory, a whole run is cheaper.
const CHANGED_SHARE: u64 = 4;
/// A search decodes little of the files that it opens, so it may open them a few times over.
const SEARCHES: u64 = 4;
/// The shape of a plan that is not cut, whose rows no part has to be able to read again.
const UNCUT: &str = "uncut";

/// What all steps of a table's refresh share.
pub(crate) struct Setting<'a> {
    pub staging: &'a Staging,
    pub id: TableId,
    /// The definition's version.
    pub definition: u64,
    pub zone: &'a SessionZone,
    pub now: DateTime<Utc>,
    pub company: Company,
}

pub(crate) struct Step<'a> {
    setting: &'a Setting<'a>,
    session: Session,
    inputs: Inputs,
    before: Result<&'a StepMemory, &'static str>,
    uncut: Option<&'static str>,
    memory: StepMemory,
    cutter: Cutter,
    recipe: Recipe,
    report: Report,
}

/// Stored rows after a refresh.
pub(crate) struct Refreshed {
    pub stored: StoredRows,
    /// `None` where there were none before to compare them with.
    pub changed: Option<Changed>,
}

impl<'a> Step<'a> {
    pub fn new(setting: &'a Setting<'a>, start: Start<'a>) -> Result<Self> {
        let Start { inputs, columns, before, uncut, memory } = start;
        let session = setting.staging.cx.session()?.at(setting.now);
        let (cutter, report) = (Cutter::default(), Report::start());
        let recipe = Recipe {
            definition: setting.definition,
            table: setting.id.name.clone(),
            now: setting.now,
            columns,
            is_cut: uncut.is_none(),
            subjects: Vec::new(),
            hidden: None,
        };
        Ok(Self { setting, session, inputs, before, uncut, memory, cutter, recipe, report })
    }

    fn cx(&self) -> &'a Context {
        &self.setting.staging.cx
    }

    pub fn finish(self, name: Option<&str>) -> (StepMemory, Option<StepRefresh>) {
        (self.memory, self.report.finish(name, self.setting.now))
    }

    /// Stores the rows of `relation` as the result `name`. `old` is that result before, if it had the
    /// same place.
    pub async fn write(
        &mut self,
        name: &str,
        subject: Subject,
        relation: &Relation,
        place: &Place,
        old: Option<StoredRows>,
    ) -> Result<Refreshed> {
        self.cx().settings.observer.expect(&self.setting.id.to_string(), 0);
        let (part, shape) = self.last_part(subject, relation).await?;
        let shape_before = self.before.map(|before| before.shapes.get(name));
        let is_continued = shape.is_some() && shape_before == Ok(shape.as_ref());
        self.memory.shapes.extend(shape.map(|shape| (name.to_owned(), shape)));

        let rows_before = old.as_ref().map_or(0, StoredRows::rows);
        let refreshed = self.refresh(&part, place, old, is_continued).await?;
        match refreshed.changed.as_ref().map(|changed| (changed.is_empty(), &changed.rows[..])) {
            Some((true, _)) => {}
            Some((_, [Change { removed, added }])) => {
                self.report.count(removed.num_rows() as u64, added.num_rows() as u64)
            }
            _ => self.report.count(rows_before, refreshed.stored.rows()),
        }
        Ok(refreshed)
    }

    /// The rows of a `relation` that is an aggregate, and so is cheap to read once its parts are stored.
    pub async fn read(
        &mut self,
        subject: Subject,
        relation: &Relation,
    ) -> Result<SendableRecordBatchStream> {
        let (part, _) = self.last_part(subject, relation).await?;
        self.check_size(&part)?;
        Ok(self.session.run_optimized(bind(&part.plan, &self.inputs)?).await?)
    }

    /// Refreshes the hidden parts of `relation`. Returns the part that gives its rows, and that part's
    /// shape unless the same tables may give it other rows.
    async fn last_part(
        &mut self,
        subject: Subject,
        relation: &Relation,
    ) -> Result<(Part, Option<String>)> {
        self.recipe.subjects.push(subject);
        let plan = self.session.optimize(relation)?;
        if let Some(cause) = Unrepeatable::of(relation) {
            let due_at = cause.due_after(self.setting.now, self.setting.zone);
            self.memory.due_at = self.memory.due_at.into_iter().chain(due_at).min();
            return Ok((Part { plan, way: Way::Whole(cause.reason()) }, None));
        }
        if let Some(reason) = self.uncut {
            return Ok((Part { plan, way: Way::Whole(reason) }, Some(UNCUT.into())));
        }
        let known = self.cutter.hidden.len();
        let last = self.cutter.cut(&plan)?;
        let new_parts = self.cutter.hidden[known..].to_vec();
        for (name, part) in new_parts {
            let place = Place::beside_table(self.cx(), &self.setting.id, part.hidden_schema());
            let old = self.before.ok().and_then(|before| before.parts.get(&name)).cloned();
            self.recipe.hidden = Some(name.clone());
            let Refreshed { mut stored, changed } = self.refresh(&part, &place, old, true).await?;
            stored.files.iter_mut().for_each(|file| file.stats = None);
            self.inputs.insert(name.clone(), place.input(self.cx(), &stored, changed).await?);
            self.memory.parts.insert(name, stored);
        }
        self.recipe.hidden = None;
        let shape = last.shape();
        Ok((last, Some(shape)))
    }

    /// `is_continued` says that `old` has the rows which this very part gave when the step last ran.
    async fn refresh(
        &mut self,
        part: &Part,
        place: &Place,
        old: Option<StoredRows>,
        is_continued: bool,
    ) -> Result<Refreshed> {
        let reason = match (&old, &part.way, self.before) {
            (Some(old), ..) if is_continued => match self.maintain(part, place, old).await {
                Ok(refreshed) => {
                    self.report.maintained();
                    return Ok(refreshed);
                }
                Err(Stop::Whole(reason)) => reason,
                Err(Stop::Failed(error)) => return Err(error),
            },
            (.., Err(reason)) => reason,
            (_, Way::Whole(reason), _) => reason,
            _ => "nothing was kept of its last run",
        };
        self.report.computed_whole(reason);
        self.compute_whole(part, place, old).await
    }

    async fn maintain(
        &self,
        part: &Part,
        place: &Place,
        old: &StoredRows,
    ) -> Result<Refreshed, Stop> {
        let unchanged = || Refreshed { stored: old.clone(), changed: Some(Changed::default()) };
        let inputs = part.inputs(&self.inputs);
        if inputs.iter().all(|input| input.is_unchanged()) {
            return Ok(unchanged());
        }
        if let Way::Whole(reason) = part.way {
            return Err(Stop::Whole(reason));
        }
        let limits = self.limits(&inputs, old)?;
        let own = place.input(self.cx(), old, None).await?;
        let change =
            derive(&self.session, &self.inputs, part, (&own, &place.schema), limits).await?;
        if change.is_empty() {
            return Ok(unchanged());
        }
        let stored = update::apply(self.setting.staging, place, &own, &change).await?;
        Ok(Refreshed {
            stored,
            changed: Some(Changed { rows: vec![change], ..Changed::default() }),
        })
    }

    /// What a part's change may cost to work out, unless it is plain already that a whole run is cheaper.
    fn limits(&self, inputs: &[&Input], own: &StoredRows) -> Result<Limits, Stop> {
        let settings = &self.cx().settings;
        let changed_bytes = inputs.iter().map(|input| input.changed_bytes()).sum::<Option<u64>>();
        let changed_bytes = changed_bytes.ok_or(Stop::Whole(MADE_AGAIN))?;
        let hard = Limits {
            memory_bytes: self.setting.company.change_bytes(self.cx()),
            rows_in_memory: u64::MAX,
            file_bytes: settings.max_input_bytes.unwrap_or(u64::MAX),
            own_rows: u64::MAX,
        };
        if settings.sizes.incremental_bytes == 0 {
            return Ok(hard);
        }
        let bytes: u64 = inputs.iter().map(|input| input.bytes()).sum();
        let rows: u64 = inputs.iter().map(|input| input.rows()).sum();
        let own_bytes: u64 = own.files.iter().map(|file| file.bytes).sum();
        if bytes + own_bytes < settings.sizes.incremental_bytes {
            return Err(Stop::Whole(SMALL));
        }
        if changed_bytes > bytes / CHANGED_SHARE {
            return Err(Stop::Whole("much of what it reads has changed"));
        }
        Ok(Limits {
            rows_in_memory: rows / CHANGED_SHARE + 2 * own.rows(),
            file_bytes: hard.file_bytes.min(SEARCHES * (bytes + own_bytes)),
            own_rows: own.rows() / 2,
            ..hard
        })
    }

    /// If that gives the `old` rows, their files stay.
    async fn compute_whole(
        &self,
        part: &Part,
        place: &Place,
        old: Option<StoredRows>,
    ) -> Result<Refreshed> {
        self.check_size(part)?;
        let child = self.setting.staging.child();
        let written = self.write_whole(&child, part, place).await;
        if let (Ok(new), Some(old)) = (&written, &old)
            && self.have_same_rows(place, old, new).await
        {
            child.discard().await;
            return Ok(Refreshed { stored: old.clone(), changed: Some(Changed::default()) });
        }
        let stored = self.setting.staging.keep_or_discard(child, written).await?;
        Ok(Refreshed {
            changed: old.map(|old| Changed::of_files(&old.files, &stored.files)),
            stored,
        })
    }

    async fn write_whole(
        &self,
        staging: &Staging,
        part: &Part,
        place: &Place,
    ) -> Result<StoredRows> {
        let cluster = Handover { staging, id: &self.setting.id, place };
        let on_cluster = cluster.write(&self.session, &self.recipe, part, &self.inputs);
        if let Some(stored) = Box::pin(on_cluster).await? {
            return Ok(stored);
        }
        let plan = bind(&part.plan, &self.inputs)?;
        match self.setting.company {
            Company::Alone => write::write(staging, &self.session, place, plan).await,
            // The second try takes as much memory again as all tables share.
            Company::BesideOthers => write::try_once(staging, &self.session, place, plan).await,
        }
    }

    async fn digest(&self, place: &Place, stored: &StoredRows) -> Result<u128> {
        let Setting { staging, id, .. } = self.setting;
        match (Handover { staging, id, place }).digest(&stored.files).await? {
            Some(digest) => Ok(digest),
            None => place.digest(staging, stored.files.clone()).await,
        }
    }

    /// Old files that cannot be read are as good as different: they are replaced.
    async fn have_same_rows(&self, place: &Place, old: &StoredRows, new: &StoredRows) -> bool {
        let digest = |stored| self.digest(place, stored);
        old.rows() == new.rows()
            && tokio::try_join!(digest(old), digest(new)).is_ok_and(|(old, new)| old == new)
    }

    fn check_size(&self, part: &Part) -> Result<()> {
        self.setting.company.check_size(self.cx(), &part.inputs(&self.inputs))
    }
}
