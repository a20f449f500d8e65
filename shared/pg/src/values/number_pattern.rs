//! `to_char` of a number, with a pattern such as `FM999,990.00`.

use super::Computed;

/// A pattern: an optional `FM`, text, the places, and more text.
pub struct Pattern {
    /// Without `FM`.
    padded: bool,
    before: String,
    /// `9`, `0` and `,`.
    whole: String,
    /// `9` and `0`, where there is a point.
    fraction: Option<String>,
    after: String,
}

impl Pattern {
    pub fn parse(pattern: &str) -> Computed<Self> {
        const UNSUPPORTED: &str = "a number's pattern can have FM, 9, 0, a point and commas, with symbols around them; add anything else with ||";
        let pattern = pattern.to_ascii_uppercase().replace('D', ".").replace('G', ",");
        let padded = !pattern.contains("FM");
        let pattern = pattern.replacen("FM", "", 1);
        let is_place = |letter: char| "90.,".contains(letter);
        let start = pattern.find(is_place).ok_or(UNSUPPORTED)?;
        let end = pattern.rfind(is_place).ok_or(UNSUPPORTED)? + 1;
        let places = &pattern[start..end];
        let (whole, fraction) = match places.split_once('.') {
            Some((whole, fraction)) => (whole, Some(fraction)),
            None => (places, None),
        };
        let is_plain = !pattern.contains(|letter: char| letter.is_alphabetic() || letter == '"')
            && whole.chars().all(|letter| "90,".contains(letter))
            && fraction.is_none_or(|places| {
                !places.is_empty() && places.chars().all(|letter| "90".contains(letter))
            });
        if !is_plain {
            return Err(UNSUPPORTED.into());
        }
        Ok(Self {
            padded,
            before: pattern[..start].to_owned(),
            whole: whole.to_owned(),
            fraction: fraction.map(str::to_owned),
            after: pattern[end..].to_owned(),
        })
    }

    pub fn places(&self) -> usize {
        self.fraction.as_ref().map_or(0, String::len)
    }

    /// `number` is written out, with at most [`Self::places`] places.
    pub fn format(&self, number: &str) -> String {
        let is_negative = number.starts_with('-');
        let unsigned = number.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let width = self.whole.replace(',', "").len();
        let (whole, fraction) = if whole.trim_start_matches('0').len() > width {
            ("#".repeat(width), "#".repeat(fraction.len()))
        } else {
            (whole.to_owned(), self.shown_fraction(fraction))
        };
        // A lone zero before the point is left out, unless nothing else would be shown.
        let whole = if whole == "0" && !fraction.is_empty() { "" } else { &whole };
        let mut text = self.before.clone();
        let mut has_begun = false;
        let sign = match (is_negative, self.padded) {
            (true, _) => "-",
            (false, true) => " ",
            (false, false) => "",
        };
        let digits = format!("{whole:>width$}");
        let mut digits = digits.chars();
        for place in self.whole.chars() {
            let digit = if place == ',' { ' ' } else { digits.next().unwrap_or(' ') };
            if !has_begun && (digit != ' ' || place == '0') {
                has_begun = true;
                text += sign;
            }
            match (has_begun, place, digit) {
                (false, ..) => text += if self.padded { " " } else { "" },
                (true, ',', _) => text.push(','),
                (true, _, ' ') => text.push('0'),
                (true, _, digit) => text.push(digit),
            }
        }
        if self.fraction.is_some() {
            text += if has_begun { "" } else { sign };
            text += &format!(".{fraction}");
        }
        text + &self.after
    }

    /// With `FM`, the zeros that end it are dropped, back to the pattern's last `0`.
    fn shown_fraction(&self, fraction: &str) -> String {
        let last_zero = self.fraction.as_ref().and_then(|places| places.rfind('0'));
        let needed = fraction.trim_end_matches('0').len().max(last_zero.map_or(0, |at| at + 1));
        let shown = if self.padded { fraction.len() } else { needed.min(fraction.len()) };
        fraction[..shown].to_owned()
    }
}
