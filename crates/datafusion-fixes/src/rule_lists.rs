//! Finds DataFusion's rules, which can only be told apart by name.

/// The position of the one rule with this name.
///
/// Were a rule renamed or repeated, a correction would be left out, and answers would be wrong with no sign of it. The lists do not
/// depend on any input, so every test that plans a query checks this.
pub(crate) fn position<'a>(names: impl Iterator<Item = &'a str>, wanted: &str) -> usize {
    let found = Vec::from_iter(names.enumerate().filter(|(_, name)| *name == wanted));
    assert_eq!(found.len(), 1, "DataFusion should have exactly one rule named {wanted}");
    found[0].0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "exactly one rule named b")]
    fn a_rule_that_is_there_twice_is_noticed() {
        position(["a", "b", "b"].into_iter(), "b");
    }

    #[test]
    #[should_panic(expected = "exactly one rule named b")]
    fn a_rule_that_is_gone_is_noticed() {
        position(["a"].into_iter(), "b");
    }
}
