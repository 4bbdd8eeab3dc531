//! Text from files and statements, made safe to print.

use std::borrow::Cow;

/// Escapes control characters, which a terminal would act on.
pub fn printable(text: &str, keep_lines: bool) -> Cow<'_, str> {
    escape(text, keep_lines, |character| character.escape_debug().to_string())
}

/// Likewise, keeping lines, in a way that leaves JSON valid.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    escape(text, true, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape(text: &str, keep_lines: bool, escaped: impl Fn(char) -> String) -> Cow<'_, str> {
    // The last two ranges turn the direction of the text that follows.
    let is_control = |character: char| {
        character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let is_raw = |character: char| is_control(character) && !(keep_lines && character == '\n');
    if !text.contains(is_raw) {
        return text.into();
    }
    text.chars().map(|character| if is_raw(character) { escaped(character) } else { character.into() }).collect()
}
