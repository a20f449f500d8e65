//! What the corrections build expressions from: operands whose types are known, conversions
//! between those types, and calls of the functions in [`crate::values`].

pub mod call;
pub mod convert;
pub mod keys;
pub mod row;
pub mod small_decimals;
pub mod types;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use ticklake_definition::SessionZone;

use self::call::{Call, Shown};
use self::convert::Conversion;
use self::row::{Row, Value};
use self::types::{Kind, Purpose};
use crate::fault::Site;
use crate::values::Computed;
use crate::values::numeric::Numeric;
use crate::values::time_text::Written;
use crate::values::zone::Zone;

/// One expression of the SQL, while it is being planned.
pub struct Typing<'a> {
    pub schema: &'a DFSchema,
    pub zone: &'a SessionZone,
    pub site: Site,
}

#[derive(Clone, Debug)]
pub struct Operand {
    pub expr: Expr,
    pub data_type: DataType,
    pub kind: Kind,
}

impl Operand {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, kind: Kind::of(&data_type), data_type }
    }

    /// A quoted literal has no type of its own, and takes that of what it meets.
    pub fn untyped(&self) -> Option<&str> {
        match &self.expr {
            Expr::Literal(ScalarValue::Utf8(Some(text)), _) => Some(text),
            _ => None,
        }
    }

    pub fn has_type(&self) -> bool {
        self.kind != Kind::Null && self.untyped().is_none()
    }

    /// Its type, or where it is an integer literal, a decimal of just as many digits.
    pub fn tightest_type(&self) -> DataType {
        match &self.expr {
            Expr::Literal(ScalarValue::Int32(Some(value)), _) => {
                types::exact(Numeric::from(i64::from(*value)).precision().max(1), 0)
            }
            _ => self.data_type.clone(),
        }
    }

    /// The type that it has beside an operand of the type `other`.
    pub fn type_beside(&self, other: &DataType) -> DataType {
        match (self.untyped().map(Numeric::parse), Kind::of(other)) {
            (Some(Ok(number)), Kind::Numeric) => {
                types::exact((number.precision() - number.scale).max(1), number.scale)
            }
            _ if !self.has_type() => types::open_ended(other),
            (_, Kind::Numeric) if !types::is_whole(other) => self.tightest_type(),
            _ => self.data_type.clone(),
        }
    }
}

impl Typing<'_> {
    /// The same place, for expressions over other columns.
    pub fn over<'s>(&'s self, schema: &'s DFSchema) -> Typing<'s> {
        Typing { schema, zone: self.zone, site: self.site.clone() }
    }

    /// An integer literal is an `integer` where it fits, so that a sum of ones is no `numeric`.
    pub fn operand(&self, expr: &Expr) -> Result<Operand> {
        let expr = match expr {
            Expr::Literal(ScalarValue::Int64(Some(value)), _) => {
                i32::try_from(*value).map_or(expr.clone(), lit)
            }
            Expr::Literal(ScalarValue::UInt64(Some(value)), _) => {
                lit(ScalarValue::Decimal128(Some((*value).into()), 20, 0))
            }
            _ => expr.clone(),
        };
        let found = Operand::new(expr.clone(), expr.get_type(self.schema)?);
        let standard = types::standard(&found.data_type);
        if standard == found.data_type {
            return Ok(found);
        }
        Ok(Operand::new(Call::arrow_cast(standard.clone()).of(self, vec![expr]), standard))
    }

    pub fn operands<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<Operand>> {
        exprs.into_iter().map(|expr| self.operand(expr)).collect()
    }

    /// A conversion that the SQL does not spell out.
    pub fn convert(&self, operand: &Operand, to: &DataType) -> Result<Expr> {
        if operand.data_type == *to {
            return Ok(operand.expr.clone());
        }
        let call = self.conversion(operand, to)?.call(Shown::Implicit);
        self.checked(call.of(self, vec![operand.expr.clone()]))
    }

    pub fn conversion(&self, operand: &Operand, to: &DataType) -> Result<Conversion> {
        let written = operand.untyped().and_then(|text| Written::parse(text).ok());
        match written.is_some_and(|written| written.zone.is_some()) {
            // A literal that names its own zone needs no other.
            true => Conversion::between(&operand.data_type, to, &SessionZone::default()),
            false => Conversion::between(&operand.data_type, to, self.zone),
        }
    }

    /// Converts operands that are alternatives, or are compared, to the one type that holds them.
    pub fn unify(&self, operands: &[Operand], purpose: Purpose) -> Result<Vec<Operand>> {
        let common = self.common_type(operands, purpose)?;
        let convert = |operand| Ok(Operand::new(self.convert(operand, &common)?, common.clone()));
        operands.iter().map(convert).collect()
    }

    pub fn common_type(&self, operands: &[Operand], purpose: Purpose) -> Result<DataType> {
        let meet = |known: DataType, next: DataType| match types::common(&known, &next, purpose) {
            Some(common) => Ok(common),
            None => {
                let known = types::name(&known);
                let next = types::name(&next);
                plan_err!("{known} and {next} have no type in common; cast one of them")
            }
        };
        let mut typed = operands.iter().filter(|operand| operand.has_type());
        let rough =
            typed.try_fold(DataType::Null, |known, next| meet(known, next.data_type.clone()))?;
        let beside = |operand: &Operand| match rough {
            DataType::Null => operand.data_type.clone(),
            _ => operand.type_beside(&rough),
        };
        let is_null = |operand: &&Operand| operand.kind == Kind::Null;
        operands
            .iter()
            .filter(|operand| !is_null(operand))
            .map(beside)
            .try_fold(DataType::Null, meet)
    }

    /// A value in the type that it has outside the query: in a table, or in a list or a struct.
    pub fn resolve_type(&self, expr: &Expr) -> Result<Expr> {
        let found = Operand::new(expr.clone(), expr.get_type(self.schema)?);
        self.convert(&found, &types::resolved(&found.data_type))
    }

    /// A function that gives null where an argument is null.
    pub fn function(
        &self,
        name: &str,
        arguments: Vec<Expr>,
        returns: DataType,
        body: impl Fn(&Row) -> Computed<Value> + Send + Sync + 'static,
    ) -> Expr {
        Call::by_row(Shown::Function(name.to_owned()), returns, body).of(self, arguments)
    }

    /// Refuses a literal that its type cannot hold, which would otherwise fail on every tick.
    pub fn checked(&self, expr: Expr) -> Result<Expr> {
        if Call::of_expr(&expr).is_some_and(|(_, args)| matches!(args, [Expr::Literal(..)])) {
            call::constant(&expr)?;
        }
        Ok(expr)
    }

    pub fn session_zone(&self) -> Result<Zone> {
        convert::session_zone(self.zone)
    }
}
