//! The columns that a `FROM` clause offers, as [`super::names`] needs them.

use datafusion::common::plan_err;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName,
};
use ticklake_pg::syntax::{self, quoted};

use crate::Result;

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    /// What reads it, and no other table's.
    pub value: Expr,
    /// An audit column, which comes only when it is named.
    pub is_hidden: bool,
    /// The key of a `USING` or `NATURAL` join, which stands for a column on each side.
    pub is_merged: bool,
}

#[derive(Clone)]
pub(super) struct Table {
    pub name: Vec<Ident>,
    /// `None` where only planning will tell, as for a table function.
    pub columns: Option<Vec<Column>>,
    pub is_function: bool,
}

#[derive(Clone)]
pub(super) enum Item {
    Column(Box<Column>),
    /// All the columns of a table that has unknown ones.
    AllOf(ObjectName),
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// What `*` stands for, in its order.
    pub items: Vec<Item>,
    pub tables: Vec<Table>,
}

impl Table {
    /// `columns` are names, each with whether it is hidden.
    pub fn new(name: Vec<Ident>, columns: Option<Vec<(String, bool)>>) -> Self {
        let column = |(column, is_hidden): (String, bool)| {
            let value = Expr::CompoundIdentifier([name.clone(), vec![quoted(&column)]].concat());
            Column { name: column, value, is_hidden, is_merged: false }
        };
        Self {
            columns: columns.map(|columns| columns.into_iter().map(column).collect()),
            name,
            is_function: false,
        }
    }

    pub fn items(&self) -> Vec<Item> {
        match &self.columns {
            Some(columns) => columns.iter().cloned().map(Box::new).map(Item::Column).collect(),
            None => vec![Item::AllOf(self.name.clone().into())],
        }
    }

    /// `t` and `silver.t` both name `silver.t`.
    pub fn is_called(&self, name: &ObjectName) -> bool {
        let written = name.0.iter().rev().map(|part| part.as_ident().map(|part| &part.value));
        written.zip(self.name.iter().rev()).all(|(written, own)| written == Some(&own.value))
    }
}

impl Scope {
    pub fn of(table: Table) -> Self {
        Self { items: table.items(), tables: vec![table] }
    }

    pub fn beside(mut self, other: Self) -> Self {
        self.items.extend(other.items);
        self.tables.extend(other.tables);
        self
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.items.iter().filter_map(|item| match item {
            Item::Column(column) => Some(&**column),
            Item::AllOf(_) => None,
        })
    }

    pub fn is_known(&self) -> bool {
        self.columns().count() == self.items.len()
    }

    /// The one column of this name.
    pub fn find(&self, name: &str) -> Option<&Column> {
        let mut named = self.columns().filter(|column| column.name == name);
        named.next().filter(|_| named.next().is_none())
    }

    /// The scope of a join, whose `USING` or `NATURAL` becomes an `ON`.
    pub fn join(self, right: Self, operator: &mut JoinOperator) -> Result<Self> {
        use JoinOperator as J;
        let side = operator.clone();
        let keys = match constraint(operator) {
            Some(JoinConstraint::Using(names)) => {
                let parts = names.iter().filter_map(|name| name.0.last()?.as_ident());
                Some(parts.map(|name| name.value.clone()).collect())
            }
            Some(JoinConstraint::Natural) => Some(self.shared_names(&right)?),
            _ => None,
        };
        let mut merged = Vec::new();
        let mut conditions = Vec::new();
        for key in keys.iter().flatten() {
            let ours = self.key(key)?;
            let theirs = right.key(key)?;
            conditions.push(syntax::binary(ours.clone(), BinaryOperator::Eq, theirs.clone()));
            let value = match side {
                J::Right(_) | J::RightOuter(_) => theirs,
                J::FullOuter(_) => syntax::call("coalesce", vec![ours, theirs]),
                _ => ours,
            };
            let column = Column { name: key.clone(), value, is_hidden: false, is_merged: true };
            merged.push(Item::Column(Box::new(column)));
        }
        if let (Some(constraint), Some(_)) = (constraint(operator), &keys) {
            let all =
                conditions.into_iter().reduce(|a, b| syntax::binary(a, BinaryOperator::And, b));
            *constraint = JoinConstraint::On(all.unwrap_or(Expr::value(ast::Value::Boolean(true))));
        }
        let mut both = match side {
            J::LeftSemi(_) | J::LeftAnti(_) => return Ok(self),
            J::RightSemi(_) | J::RightAnti(_) => return Ok(right),
            _ => self.beside(right),
        };
        let is_key = |column: &Column| keys.iter().flatten().any(|key| *key == column.name);
        both.items.retain(|item| !matches!(item, Item::Column(column) if is_key(column)));
        both.items.splice(0..0, merged);
        Ok(both)
    }

    fn shared_names(&self, other: &Self) -> Result<Vec<String>> {
        // The lake's tables are unknown only where nothing but the syntax is being checked.
        let is_function = |table: &Table| table.columns.is_none() && table.is_function;
        if self.tables.iter().chain(&other.tables).any(is_function) {
            return plan_err!(
                "NATURAL JOIN needs the names of a function's columns; write the join with ON"
            );
        }
        let is_shared = |ours: &&Column| other.columns().any(|theirs| theirs.name == ours.name);
        let shared = self.columns().filter(|column| !column.is_hidden).filter(is_shared);
        Ok(shared.map(|column| column.name.clone()).collect())
    }

    /// A key that is not listed is left for the planner, which may know it or will name it.
    fn key(&self, name: &str) -> Result<Expr> {
        if let Some(column) = self.find(name) {
            return Ok(column.value.clone());
        }
        let unknown = self.tables.iter().find(|table| table.columns.is_none());
        match unknown.or(self.tables.first()) {
            Some(table) if self.columns().all(|column| column.name != name) => {
                Ok(Expr::CompoundIdentifier([table.name.clone(), vec![quoted(name)]].concat()))
            }
            _ => plan_err!(
                "two tables on one side of a join have a column {name}; write the join with ON"
            ),
        }
    }
}

pub(super) fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator as J;
    match operator {
        J::Join(on) | J::Inner(on) | J::Left(on) | J::LeftOuter(on) => Some(on),
        J::Right(on) | J::RightOuter(on) | J::FullOuter(on) => Some(on),
        J::LeftSemi(on) | J::RightSemi(on) | J::LeftAnti(on) | J::RightAnti(on) => Some(on),
        _ => None,
    }
}
