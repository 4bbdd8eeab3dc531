//! Numbers and names as the reports show them.

use std::fmt::{self, Write};

/// Text that a browser shows as it is.
pub(super) struct Escaped<'a>(pub(super) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ => f.write_char(character),
        })
    }
}

/// To three significant digits, or whole.
pub(super) struct Number(pub(super) f64);

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            value if value.is_nan() => Ok(()),
            value if value.fract() == 0.0 => write!(f, "{value:.0}"),
            value => write!(f, "{value:.*}", (2.0 - value.abs().log10().floor()).clamp(0.0, 5.0) as usize),
        }
    }
}
