//! Refuses a pattern that would take more than a few seconds to compile, since compiling has no checkpoint.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, ClassSetItem, Flag, Flags, Visitor, visit};

const BYTES_MAX: usize = 1 << 20;
/// Each of these is a table of up to 800 ranges.
const WIDE_CLASSES_MAX: usize = 20_000;
/// To ignore case, the compiler looks at each character of such a class. That takes up to 10 ms.
const FOLDED_CLASSES_MAX: usize = 500;

pub(super) fn parse_within_limits(source: &str) -> Result<Ast> {
    if source.len() > BYTES_MAX {
        return exec_err!("the pattern has {} bytes, and may have {BYTES_MAX}", source.len());
    }
    let syntax = Parser::new().parse(source).map_err(|error| invalid(error.kind()))?;
    visit(&syntax, Classes::default())?;
    Ok(syntax)
}

pub(super) fn too_large(bytes_max: usize) -> DataFusionError {
    invalid(format_args!("it would take more than {bytes_max} bytes"))
}

pub(super) fn invalid(cause: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("the regular expression did not compile: {cause}")
}

/// Counts the classes that may reach beyond ASCII.
#[derive(Default)]
struct Classes {
    wide: usize,
    /// Those that would be folded. A bare `\w`, `\d` or `\s` never is.
    foldable: usize,
    ignores_case: bool,
}

impl Classes {
    fn note_flags(&mut self, flags: &Flags) {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    }

    fn note_foldable(&mut self) {
        self.wide += 1;
        self.foldable += 1;
    }
}

impl Visitor for Classes {
    type Output = ();
    type Err = DataFusionError;

    fn visit_pre(&mut self, part: &Ast) -> Result<()> {
        match part {
            Ast::Flags(setting) => self.note_flags(&setting.flags),
            Ast::Group(group) if let Some(flags) = group.flags() => self.note_flags(flags),
            Ast::ClassPerl(_) => self.wide += 1,
            Ast::ClassUnicode(_) => self.note_foldable(),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<()> {
        match item {
            ClassSetItem::Perl(_) | ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => self.note_foldable(),
            ClassSetItem::Ascii(class) if class.negated => self.note_foldable(),
            ClassSetItem::Range(range) if range.end.c as u32 - range.start.c as u32 > 128 => self.note_foldable(),
            _ => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        if self.wide > WIDE_CLASSES_MAX {
            return exec_err!("the pattern has {} classes such as \\w, and may have {WIDE_CLASSES_MAX}", self.wide);
        }
        if self.ignores_case && self.foldable > FOLDED_CLASSES_MAX {
            return exec_err!(
                "the pattern ignores case and has {} classes such as [\\w.] or \\pL, and may have {FOLDED_CLASSES_MAX}",
                self.foldable
            );
        }
        Ok(())
    }
}
