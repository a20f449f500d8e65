//! The columns that are read of one table, and the SQL that reads and hashes them.
//!
//! The hashes are those of PostgreSQL's hash indexes, which take a fifth of the time of printing a
//! row. Should a new server give others, every row differs once, and is sent again.

use std::collections::BTreeSet;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use sha2::{Digest, Sha256};
use ticklake_definition::names::folded;
use ticklake_definition::{ColumnType, Contract};
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::types::Type;

use super::choose::Source;
use super::delivered::Delivered;
use super::hashing::{Hashed, Hashing};
use super::key::Key;
use crate::postgres::{Column, Kind};
use crate::{Error, Result};

pub(super) struct Selected {
    /// In the tick.
    pub name: String,
    pub kind: Kind,
    pub column: Column,
    /// What is selected.
    sql: String,
    hashed: Option<Hashed>,
}

pub(super) struct Selection {
    pub columns: Vec<Selected>,
    /// Positions in `columns`. It is empty unless the source has the contract's key as it is.
    pub key: Vec<usize>,
    /// Those with `protect: drop`, which no SQL names. They are known so that a rename is followed.
    pub withheld: Vec<Selected>,
    from: String,
    zone: &'static str,
}

impl Selection {
    pub fn new(
        source: &Source,
        columns: Vec<Column>,
        before: Option<&Delivered>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let contract = source.contract;
        let earlier = before.filter(|before| before.relation == source.relation.oid);
        let names = names_in_tick(contract, &columns, earlier, notes);
        let columns =
            columns.into_iter().zip(names).map(|(it, name)| Selected::new(contract, it, name));
        let dropped = contract.privacy.dropped_names();
        let (withheld, columns) = columns.partition(|it| dropped.contains(&folded(&it.name)));
        let mut selection = Self {
            columns: readable(source, columns)?,
            withheld,
            key: Vec::new(),
            from: source.relation.sql(),
            zone: contract.timezone.name(),
        };
        let part =
            |name: &String| selection.find(contract, name).filter(|_| !is_derived(contract, name));
        selection.key =
            contract.primary_key.iter().map(part).collect::<Option<_>>().unwrap_or_default();
        for at in &selection.key {
            selection.columns[*at].spell_in_utc();
        }
        Ok(selection)
    }

    pub fn note_hashed(&mut self, contract: &Contract, hashing: &Hashing) -> Result<()> {
        for column in &mut self.columns {
            column.hashed = contract.privacy.hashed_column(&column.name).map(|it| hashing.of(it));
        }
        // Only these have the same text here as in a tick's file.
        let is_plain_text =
            |kind: &Kind| matches!(kind, Kind::Text | Kind::Short | Kind::Integer | Kind::Long);
        match self.key_columns().find(|it| it.hashed.is_some() && !is_plain_text(&it.kind)) {
            None => Ok(()),
            Some(part) => Err(Error::Refused(format!(
                "{}: the key's column {} is hashed, and is neither text nor a whole number in the source: remove its `protect`, or extract a view that casts it",
                contract.file, part.name
            ))),
        }
    }

    /// A row's key as the lake has it. `positions` are those of its parts.
    pub fn key_of(&self, row: &SimpleQueryRow, positions: impl IntoIterator<Item = usize>) -> Key {
        let key = Key::of_row(row, positions);
        if self.key_columns().all(|part| part.hashed.is_none()) {
            return key;
        }
        let stored = |(text, part): (Option<&str>, &Selected)| match &part.hashed {
            Some(hashed) => text.map(|text| hashed.hash(text)),
            None => text.map(str::to_owned),
        };
        let parts = Vec::from_iter(key.parts().zip(self.key_columns()).map(stored));
        Key::of(parts.iter().map(Option::as_deref))
    }

    /// The position of one of the contract's columns, under any of its names.
    pub fn find(&self, contract: &Contract, name: &str) -> Option<usize> {
        let is_it = |column: &Selected| folded(&column.name) == folded(name);
        let was_it = |column: &Selected| {
            declared(contract, &column.name).is_some_and(|known| known.name == name)
        };
        self.columns.iter().position(is_it).or_else(|| self.columns.iter().position(was_it))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Selected> + Clone {
        self.key.iter().map(|at| &self.columns[*at])
    }

    /// The columns, then the key's hash and the row's digest.
    pub fn select_rows(&self, condition: &str) -> String {
        let columns: Vec<_> = self.columns.iter().map(|column| column.sql.as_str()).collect();
        let (key_hash, digest) = (self.key_hash(), self.digest());
        format!(
            "select {}, {key_hash}, {digest} from {} where {condition}",
            columns.join(", "),
            self.from
        )
    }

    /// Each bucket that has rows, and the sum of their digests.
    pub fn select_sums(&self, bits: u32) -> String {
        // Without `offset 0`, the planner expects a bucket for each row, and may choose to sort. It
        // also takes handing a row over for dearer than hashing it, and so would use no workers.
        format!(
            "set local parallel_tuple_cost = 0;
            select bucket, sum(digest) from (select {} as bucket, {} as digest from {} offset 0) rows group by 1;
            set local parallel_tuple_cost to default",
            self.bucket(bits),
            self.digest(),
            self.from
        )
    }

    /// These keys as [`Self::select_rows`] spells them, each followed by its hash.
    pub fn select_key_hashes(&self, keys: &BTreeSet<Key>) -> String {
        let parts: Vec<_> = self.key_columns().map(|part| part.sql.as_str()).collect();
        let (parts, hash) = (parts.join(", "), self.key_hash());
        format!("select {parts}, {hash} from ({}) keys", self.select_keys(keys))
    }

    pub fn is_in_buckets(&self, bits: u32, buckets: &[usize]) -> String {
        let mut bitmap = vec![0u8; (1usize << bits).div_ceil(8)];
        buckets.iter().for_each(|bucket| bitmap[bucket / 8] |= 1 << (bucket % 8));
        format!(
            "get_bit((select decode('{}', 'hex')), {}) = 1",
            hex::encode(bitmap),
            self.bucket(bits)
        )
    }

    pub fn has_key_in(&self, keys: &BTreeSet<Key>) -> String {
        let names: Vec<_> = self.key_columns().map(Selected::source_name).collect();
        format!("({}) in ({})", names.join(", "), self.select_keys(keys))
    }

    /// As rows with the key columns' own names and types.
    fn select_keys(&self, keys: &BTreeSet<Key>) -> String {
        let mut typed = Vec::new();
        let mut arrays = Vec::new();
        for (at, part) in self.key_columns().enumerate() {
            typed.push(format!("c{at}::{} as {}", part.plain_type(), part.source_name()));
            let texts = keys.iter().map(|key| key.parts().nth(at).flatten());
            let texts: Vec<_> =
                texts.map(|text| text.map_or("null".into(), escape_literal)).collect();
            arrays.push(format!("array[{}]::text[]", texts.join(",")));
        }
        let names: Vec<_> = (0..typed.len()).map(|at| format!("c{at}")).collect();
        format!(
            "select {} from unnest({}) texts ({})",
            typed.join(", "),
            arrays.join(", "),
            names.join(", ")
        )
    }

    /// See [`super::digests::bucket_of`].
    fn bucket(&self, bits: u32) -> String {
        format!("(({} >> {}) + {})::int", self.key_hash(), 64 - bits, 1 << (bits - 1))
    }

    fn key_hash(&self) -> String {
        let term = |(seed, part): (i32, &Selected)| match part.kind {
            // Sixteen ids in a row share a bucket. That keeps the server's sums in its cache, and
            // puts recent changes in few buckets.
            Kind::Short | Kind::Integer | Kind::Long
                if seed as usize == self.key.len() && part.hashed.is_none() =>
            {
                let number = format!("{}::int8", part.source_name());
                format!("coalesce(hashint4extended({seed}, {number} >> 4) # ({number} & 15), 0)")
            }
            _ => part.hash(seed),
        };
        let terms = (1..).zip(self.key_columns()).map(term);
        format!("({})", Vec::from_iter(terms.chain(["0::int8".into()])).join(" # "))
    }

    /// A null adds nothing, so a new column changes only the rows that have a value in it.
    fn digest(&self) -> String {
        let terms = self.columns.iter().map(|column| {
            let zone = if *column.kind.item() == Kind::Timestamp { self.zone } else { "" };
            // Whatever changes how a value is delivered changes its hash.
            let seed = Sha256::digest(format!("{} {:?} {zone}", column.name, column.kind));
            column.hash(i32::from_be_bytes([seed[0] >> 1, seed[1], seed[2], seed[3]]))
        });
        format!("hashint4extended(0, {})", Vec::from_iter(terms).join(" # "))
    }
}

impl Selected {
    /// A contract can keep what the usual type cannot: as text, or as an array of other dimensions,
    /// which PostgreSQL does not enforce.
    fn new(contract: &Contract, column: Column, name: String) -> Self {
        let wanted = declared(contract, &name).and_then(|known| known.kind.as_ref());
        let own = escape_identifier(&column.name);
        let is_array = matches!(column.kind, Kind::Array(_));
        let (wanted_item, dimensions) = innermost(wanted);
        let cast = |to: &str| format!("{own}::{to}{}", if is_array { "[]" } else { "" });
        let usual = column.kind.item().clone();
        let (item, sql) = match (wanted_item, &column.base, &usual) {
            // Without the padding.
            (_, Some(Type::BPCHAR), _) => (usual, cast("text")),
            (
                Some(ColumnType::String),
                _,
                Kind::Decimal { .. } | Kind::Date | Kind::Timestamp | Kind::Instant,
            ) => (Kind::Text, own),
            (_, Some(Type::MONEY), _) => (usual, cast("numeric")),
            (Some(&ColumnType::Decimal { precision, scale }), ..) if column.is_loose_numeric() => {
                (Kind::Decimal { precision, scale }, own)
            }
            (Some(wanted), ..) if column.is_interval() && *wanted != ColumnType::String => {
                (Kind::SECONDS, format!("extract(epoch from {own})::numeric"))
            }
            _ => (usual, own),
        };
        let kind = match wanted {
            _ if !is_array => item,
            Some(ColumnType::String) => Kind::Text,
            Some(ColumnType::Array(_)) => item.nested(dimensions),
            _ => column.kind.clone(),
        };
        Self { name, kind, column, sql, hashed: None }
    }

    pub fn named_kind(&self) -> (String, Kind) {
        (self.name.clone(), self.kind.clone())
    }

    /// The same for a part of a [`Selection::key_of`].
    pub fn named_key_kind(&self) -> (String, Kind) {
        (self.name.clone(), if self.hashed.is_some() { Kind::Text } else { self.kind.clone() })
    }

    /// For a description of the column, which must change when its digests do.
    pub fn hashed_mark(&self) -> &'static str {
        if self.hashed.is_some() { " hashed" } else { "" }
    }

    /// Keys are compared as text, and the server's time zone may change between extracts.
    fn spell_in_utc(&mut self) {
        if self.kind == Kind::Instant {
            let own = self.source_name();
            self.sql = format!(
                "case when {own} >= '0002-01-01' and isfinite({own}) then ({own} at time zone 'UTC')::text || '+00' else {own}::text end"
            );
        }
    }

    /// Without a length or a domain's constraints, which a deleted key need not meet.
    fn plain_type(&self) -> String {
        match (&self.column.base, &self.column.kind) {
            (None, _) | (_, Kind::Array(_)) => self.column.declared.clone(),
            (Some(base), _) => format!("pg_catalog.{}", escape_identifier(base.name())),
        }
    }

    fn source_name(&self) -> String {
        escape_identifier(&self.column.name)
    }

    /// 64 bits of its value, and 0 for null. The types' own hashes are not all of use: those of
    /// `bigint` and timestamps keep 32 bits, and that of `numeric` drops the sign.
    fn hash(&self, seed: i32) -> String {
        let name = self.source_name();
        if let Some(hashed) = &self.hashed {
            return format!("coalesce({}, 0)", hashed.salted_sql(&name, seed));
        }
        let of_text = |text: String| format!("hashtextextended({text} collate \"C\", {seed})");
        let is_array = matches!(self.column.kind, Kind::Array(_));
        let hash = match self.column.base.clone().filter(|_| !is_array) {
            Some(Type::INT2 | Type::INT4 | Type::INT8) => {
                format!("hashint4extended({seed}, {name}::int8)")
            }
            Some(Type::BOOL) => format!("hashint4extended({seed}, {name}::bool::int)"),
            Some(Type::FLOAT4 | Type::FLOAT8) => {
                format!("hashint4extended({seed}, hashfloat8extended({name}::float8, {seed}))")
            }
            Some(Type::DATE) => format!(
                "nullif(hash_array_extended(array[{name}::date], {seed}), hash_array_extended(array[null::date], {seed}))"
            ),
            Some(Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
                format!(
                    "hashint4extended({seed}, hashfloat8extended(date_part('epoch', {name}), {seed}))"
                )
            }
            Some(Type::UUID) => format!("uuid_hash_extended({name}, {seed})"),
            Some(Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NUMERIC) => {
                of_text(format!("{name}::text"))
            }
            // A row prints it as `psql` does, which a cast may not.
            _ => of_text(format!("nullif(row({name})::text, '()')")),
        };
        format!("coalesce({hash}, 0)")
    }
}

/// The type inside all arrays, and how many there are.
fn innermost(mut kind: Option<&ColumnType>) -> (Option<&ColumnType>, usize) {
    let mut dimensions = 0;
    while let Some(ColumnType::Array(item)) = kind {
        kind = Some(item);
        dimensions += 1;
    }
    (kind, dimensions)
}

pub(super) fn is_derived(contract: &Contract, name: &str) -> bool {
    contract.derived.iter().any(|(derived, _)| folded(derived) == folded(name))
}

pub(super) fn declared<'a>(
    contract: &'a Contract,
    name: &str,
) -> Option<&'a ticklake_definition::Column> {
    contract.columns.iter().find(|column| {
        std::iter::once(&column.name)
            .chain(&column.previous_names)
            .any(|known| folded(known) == folded(name))
    })
}

/// A column that the source has renamed keeps its name in the lake, until the contract names the
/// new one, or another column takes the old.
fn names_in_tick(
    contract: &Contract,
    columns: &[Column],
    before: Option<&Delivered>,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let taken: BTreeSet<_> = columns.iter().map(|column| folded(&column.name)).collect();
    let name = |column: &Column| {
        let new = &column.name;
        let is_in_contract = declared(contract, new).is_some()
            || contract.privacy.dropped_names().contains(&folded(new))
            || contract
                .primary_key
                .iter()
                .chain(&contract.watermark)
                .any(|it| folded(it) == folded(new));
        match before.and_then(|before| before.names.get(&column.number.to_string())) {
            Some(old) if !taken.contains(&folded(old)) && !is_in_contract => {
                notes.push(format!(
                    "{}: the source's {new} stays {old} in the lake; to rename it there too, declare `{{name: {new}, previous_names: [{old}]}}`",
                    contract.table
                ));
                old.clone()
            }
            _ => new.clone(),
        }
    };
    columns.iter().map(name).collect()
}

/// A column that the role may not read is left out, unless the contract counts on it.
fn readable(source: &Source, columns: Vec<Selected>) -> Result<Vec<Selected>> {
    let Source { contract, relation } = source;
    let (readable, hidden): (Vec<_>, Vec<_>) =
        columns.into_iter().partition(|selected| selected.column.is_readable);
    let what = match hidden.iter().find(|selected| declared(contract, &selected.name).is_some()) {
        _ if readable.is_empty() => "any column".to_owned(),
        Some(selected) => format!("column {}", selected.column.name),
        None => return Ok(readable),
    };
    Err(Error::Refused(format!(
        "{}: the role has no permission to read {what} of {}: grant it SELECT",
        contract.file, relation.spelled
    )))
}
