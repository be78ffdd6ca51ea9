//! oslo.config's dialect of INI.

use std::fmt::Write;

/// Text that fits on one line, and so cannot add another.
#[derive(Clone, PartialEq, Eq)]
pub struct Line(String);

impl Line {
    pub fn new(text: impl Into<String>) -> Option<Self> {
        Some(text.into()).filter(|text| !text.contains(['\n', '\r', '\0'])).map(Self)
    }

    /// For text that has no line break by construction. Should it have one, that is dropped.
    pub fn of(text: impl ToString) -> Self {
        Self(text.to_string().replace(['\n', '\r', '\0'], ""))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

pub fn section(file: &mut String, name: &str, options: impl IntoIterator<Item = (&'static str, Line)>) {
    let _ = writeln!(file, "[{name}]");
    for (option, Line(value)) in options {
        // The reader takes off one pair of quotes, and unescapes nothing inside. It turns `\$` into `$$` before it
        // substitutes variables, so writing `$$` would lose a backslash that stands before a dollar sign.
        let _ = writeln!(file, "{option} = \"{}\"", value.replace('$', "\\$"));
    }
    file.push('\n');
}

/// The `(section, option)` pairs that a file sets, or the number of the first line that oslo.config would refuse.
pub fn options(file: &str) -> Result<Vec<(&str, &str)>, (usize, &'static str)> {
    let (mut found, mut section, mut is_in_value) = (Vec::new(), None, false);
    // Python also ends a line at a lone carriage return.
    for (index, line) in file.lines().flat_map(|line| line.split('\r')).map(str::trim_end).enumerate() {
        let refuse = |why| Err((index + 1, why));
        if line.starts_with([' ', '\t']) {
            if !is_in_value {
                return refuse("is indented, but continues no value");
            }
            continue;
        }
        is_in_value = false;
        if let Some(header) = line.strip_prefix('[') {
            section = header.strip_suffix(']').filter(|name| !name.is_empty());
            if section.is_none() {
                return refuse("is not a section such as [DEFAULT]");
            }
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let option = line.split_once(['=', ':']).map(|(option, _)| option.trim()).filter(|it| !it.is_empty());
            let Some(option) = option else { return refuse("is not of the form option = value") };
            let Some(section) = section else { return refuse("comes before any section; start with [DEFAULT]") };
            found.push((section, option));
            is_in_value = true;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_dollar_sign_is_escaped_with_a_backslash_inside_quotes() {
        let mut file = String::new();
        section(&mut file, "a", [("b", Line::of(r" $x \$ "))]);
        assert_eq!(file, "[a]\nb = \" \\$x \\\\$ \"\n\n");
    }

    #[test]
    fn the_first_line_that_cannot_be_read_is_named() {
        assert_eq!(options("# a\n[b]\nc: 1\n  2\n\r\nd=\n"), Ok(vec![("b", "c"), ("b", "d")]));
        for (file, line) in [("a = 1", 1), ("[a", 1), ("[]", 1), ("[a]\nb", 2), ("[a]\n=b", 2), ("[a]\nb=1\n\n c", 4)] {
            assert_eq!(options(file).unwrap_err().0, line, "{file:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_value_adds_an_option(value in "([\\[\\]a=$\\\\\"' #\n\r]|\\PC){0,12}") {
            prop_assert_eq!(Line::new(&*value).is_none(), value.contains(['\n', '\r']));
            let mut file = String::new();
            section(&mut file, "a", [("b", Line::of(&value))]);
            prop_assert_eq!(options(&file), Ok(vec![("a", "b")]));
        }
    }
}
