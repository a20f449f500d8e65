//! Carries a task's failure to the scheduler. Ballista keeps only the text of an error, so the
//! [`Failure`] is put into that text.

use arrow::error::ArrowError;
use ballista_core::error::BallistaError;
use datafusion::error::DataFusionError;
use ticklake_context::Error;
use ticklake_jobs::Failure;

const MARK: &str = "ticklake-failure:";
/// Of a message of Ballista's own, which may list every task.
const MAX_CHARS: usize = 300;

/// For an error of ticklake's that passes through DataFusion's operators.
pub fn wrapped(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// What Ballista is to be told of a task's error. It shows no row's values.
pub fn for_ballista(error: DataFusionError) -> DataFusionError {
    let failure = match error.find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<Error>() {
            Some(own) => Some(Failure::from(own)),
            // Such as a piece of a shuffle that is lost, which Ballista makes again.
            None if cause.is::<BallistaError>() => return error,
            None => Some(of_sql(error)),
        },
        root if is_of_the_plan(root) => None,
        _ => Some(of_sql(error)),
    };
    // In hexadecimal, since the text is quoted several times on its way.
    let text = format!("{MARK}{}", hex::encode(serde_json::json!(failure).to_string()));
    match failure {
        // The only kind after which Ballista runs a task again.
        Some(Failure::Outage(_)) => DataFusionError::IoError(std::io::Error::other(text)),
        _ => DataFusionError::Execution(text),
    }
}

fn of_sql(error: DataFusionError) -> Failure {
    Failure::from(&Error::from(ticklake_sql::located(error)))
}

/// Whether operators do not fit each other, as happens where a plan loses something on its way.
fn is_of_the_plan(error: &DataFusionError) -> bool {
    match error {
        DataFusionError::Internal(_) | DataFusionError::NotImplemented(_) => true,
        DataFusionError::ArrowError(cause, _) => {
            matches!(**cause, ArrowError::InvalidArgumentError(_) | ArrowError::SchemaError(_))
        }
        _ => false,
    }
}

/// The reverse, from the reason that Ballista gives for a failed job. `None` where the fault may be
/// the cluster's way of running the plan, so that the coordinator should try its own.
pub fn from_ballista(reason: &str) -> Option<Failure> {
    let marked = reason.split_once(MARK).and_then(|(_, rest)| {
        let digits = rest.split(|it: char| !it.is_ascii_hexdigit()).next()?;
        serde_json::from_slice(&hex::decode(digits).ok()?).ok()
    });
    marked.unwrap_or_else(|| {
        let start: String = reason.trim().chars().take(MAX_CHARS).collect();
        Some(Failure::Outage(format!("{start}; the executors' logs say more")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_the_journey(error: DataFusionError) -> Option<Failure> {
        let told = BallistaError::from(for_ballista(error));
        from_ballista(&format!("Job failed due to stage 2 failed: {told:?}\n"))
    }

    #[test]
    fn a_failure_keeps_its_kind_and_its_words() {
        let damaged = after_the_journey(wrapped(Error::Damaged("\"a\\b\" é".into())));
        assert!(matches!(damaged, Some(Failure::Damaged(reason)) if reason == "\"a\\b\" é"));
        let full = after_the_journey(DataFusionError::ResourcesExhausted("HashJoinInput".into()));
        assert!(matches!(full, Some(Failure::Memory(_))));
    }

    #[test]
    fn a_rows_value_is_not_sent() {
        let error = ArrowError::CastError("cannot cast 'ana@example.com'".into());
        let failure = after_the_journey(error.into());
        assert!(matches!(failure, Some(Failure::Data(reason)) if !reason.contains("ana@")));
    }

    #[test]
    fn operators_that_do_not_fit_are_no_fault_of_the_data() {
        assert!(after_the_journey(DataFusionError::Internal("no ordering".into())).is_none());
    }

    #[test]
    fn a_failure_of_ballistas_own_is_an_outage() {
        assert!(matches!(from_ballista("all executors were lost"), Some(Failure::Outage(_))));
    }
}
