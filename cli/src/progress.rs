//! A progress bar on standard error, drawn only where that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ticklake_context::Observer;

#[derive(Debug)]
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        Self(ProgressBar::new(0).with_finish(ProgressFinish::AndClear))
    }

    pub fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Observer for Progress {
    fn expect(&self, what: &str, rows: u64) {
        if self.0.is_hidden() {
            return;
        }
        if self.0.message() != what {
            self.0.reset();
            self.0.set_length(0);
            self.0.set_message(what.to_owned());
        }
        self.0.inc_length(rows);
        let template = match self.0.length() {
            Some(0) | None => "{spinner} {msg} {human_pos} rows",
            Some(_) => "{msg} {wide_bar} {human_pos}/{human_len} rows",
        };
        self.0.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
    }

    fn advance(&self, rows: u64) {
        self.0.inc(rows);
    }

    fn warn(&self, text: &str) {
        self.0.suspend(|| crate::output::note(format_args!("warning: {text}")));
    }
}
