//! Variance, covariance, correlation and regression, the same however the rows lie in files.
//!
//! ```text
//! before  stddev of six equal values, in three files, is 6e-18
//! after   it is 0
//! ```
//!
//! DataFusion unites two files' means by weighing each, which rounds even when they are equal.
//! Here one mean is moved toward the other by a share of their difference, which is then zero.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use crate::Result;

/// What stands in for DataFusion's function `name`, if that is one of these statistics.
pub(super) fn function(name: &str, arguments: usize) -> Option<Arc<AggregateUDF>> {
    formula(name)?;
    let has_two_variables = !name.starts_with("var") && !name.starts_with("stddev");
    let variables = if has_two_variables { 2 } else { 1 };
    let signature = Signature::exact(vec![DataType::Float64; variables], Volatility::Immutable);
    let statistic = Statistic { name: name.to_owned(), signature };
    (arguments == variables).then(|| Arc::new(AggregateUDF::from(statistic)))
}

/// Of at least one point. `None` is SQL's null.
type Formula = fn(&Moments) -> Option<f64>;

fn formula(name: &str) -> Option<Formula> {
    Some(match name {
        "var" => |all| all.of_sample(all.xx),
        "var_pop" => |all| Some(all.xx / all.count),
        "stddev" => |all| all.of_sample(all.xx).map(f64::sqrt),
        "stddev_pop" => |all| Some((all.xx / all.count).sqrt()),
        "covar_samp" => |all| all.of_sample(all.xy),
        "covar_pop" => |all| Some(all.xy / all.count),
        "corr" => Moments::correlation,
        "regr_avgx" => |all| Some(all.mean_x),
        "regr_avgy" => |all| Some(all.mean_y),
        "regr_sxx" => |all| Some(all.xx),
        "regr_syy" => |all| Some(all.yy),
        "regr_sxy" => |all| Some(all.xy),
        "regr_slope" => Moments::slope,
        "regr_intercept" => |all| Some(all.mean_y - all.slope()? * all.mean_x),
        "regr_r2" => Moments::r_squared,
        _ => return None,
    })
}

/// All that the statistics need to know of some points.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean_x: f64,
    mean_y: f64,
    /// Sums of products of the distances from the means.
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Moments {
    const FIELDS: usize = 6;

    fn of_point(x: f64, y: f64) -> Self {
        // As in PostgreSQL, the spread of anything with an infinity in it is NaN.
        let spread = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let xx = spread(x);
        let yy = spread(y);
        Self { count: 1.0, mean_x: x, mean_y: y, xx, yy, xy: xx + yy }
    }

    fn to_fields(self) -> [f64; Self::FIELDS] {
        [self.count, self.mean_x, self.mean_y, self.xx, self.yy, self.xy]
    }

    fn from_fields([count, mean_x, mean_y, xx, yy, xy]: [f64; Self::FIELDS]) -> Self {
        Self { count, mean_x, mean_y, xx, yy, xy }
    }

    /// The moments of the points of both, by the formulas of Chan, Golub and LeVeque.
    fn unite(self, other: Self) -> Result<Self> {
        if other.count == 0.0 {
            return Ok(self);
        }
        if self.count == 0.0 {
            return Ok(other);
        }
        let count = self.count + other.count;
        let share = other.count / count;
        let weight = self.count * share;
        let dx = other.mean_x - self.mean_x;
        let dy = other.mean_y - self.mean_y;
        let both = Self {
            count,
            mean_x: mean_between(self.mean_x, other.mean_x, share),
            mean_y: mean_between(self.mean_y, other.mean_y, share),
            xx: self.xx + other.xx + dx * dx * weight,
            yy: self.yy + other.yy + dy * dy * weight,
            xy: self.xy + other.xy + dx * dy * weight,
        };
        if both.xx.is_infinite() || both.yy.is_infinite() {
            return exec_err!("value out of range: overflow");
        }
        Ok(both)
    }

    /// A sample has one degree of freedom fewer than it has points.
    fn of_sample(&self, sum: f64) -> Option<f64> {
        (self.count > 1.0).then(|| sum / (self.count - 1.0))
    }

    fn correlation(&self) -> Option<f64> {
        (self.xx != 0.0 && self.yy != 0.0).then(|| self.xy / (self.xx * self.yy).sqrt())
    }

    fn slope(&self) -> Option<f64> {
        (self.xx != 0.0).then(|| self.xy / self.xx)
    }

    fn r_squared(&self) -> Option<f64> {
        let slope = self.slope()?;
        // A level line fits equal values perfectly.
        Some(if self.yy == 0.0 { 1.0 } else { slope * self.xy / self.yy })
    }

    fn evaluate(&self, formula: Formula) -> ScalarValue {
        ScalarValue::Float64(if self.count == 0.0 { None } else { formula(self) })
    }
}

/// The mean of two groups, where the second has this `share` of the points.
fn mean_between(first: f64, second: f64, share: f64) -> f64 {
    if first.is_finite() { first + (second - first) * share } else { first + second }
}

/// The rows without a null. SQL gives `y` first, and a single variable is both.
fn points(arguments: &[ArrayRef]) -> impl Iterator<Item = Moments> {
    let ys = arguments[0].as_primitive::<Float64Type>();
    let xs = arguments[arguments.len() - 1].as_primitive::<Float64Type>();
    xs.iter().zip(ys).filter_map(|(x, y)| Some(Moments::of_point(x?, y?)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Statistic {
    name: String,
    signature: Signature,
}

impl Statistic {
    fn formula(&self) -> Result<Formula> {
        formula(&self.name).map_or_else(|| internal_err!("{} is no statistic", self.name), Ok)
    }
}

impl AggregateUDFImpl for Statistic {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |at| Field::new(format!("{}[{at}]", call.name), DataType::Float64, true);
        Ok((0..Moments::FIELDS).map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Running { moments: Moments::default(), formula: self.formula()? }))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(MovingFrame { points: VecDeque::new(), formula: self.formula()? }))
    }
}

/// For a group, or a frame that only grows.
#[derive(Debug)]
struct Running {
    moments: Moments,
    formula: Formula,
}

impl Accumulator for Running {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.moments = points(arguments).try_fold(self.moments, Moments::unite)?;
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.moments.to_fields().map(ScalarValue::from).into())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for row in 0..states[0].len() {
            let field = |at: usize| states[at].as_primitive::<Float64Type>().value(row);
            self.moments = self.moments.unite(Moments::from_fields(std::array::from_fn(field)))?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.moments.evaluate(self.formula))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// Keeps the frame's points, since subtracting those that leave would drift.
#[derive(Debug)]
struct MovingFrame {
    points: VecDeque<Moments>,
    formula: Formula,
}

impl Accumulator for MovingFrame {
    fn update_batch(&mut self, entering: &[ArrayRef]) -> Result<()> {
        self.points.extend(points(entering));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, leaving: &[ArrayRef]) -> Result<()> {
        self.points.drain(..points(leaving).count().min(self.points.len()));
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let moments = self.points.iter().copied().try_fold(Moments::default(), Moments::unite)?;
        Ok(moments.evaluate(self.formula))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.points.capacity() * size_of::<Moments>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window's frame is never split")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window's frame is never split")
    }
}
