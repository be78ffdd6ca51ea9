//! The table in the chart's README, from `values.yaml` and the comment above each of its values.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const HEADER: &str = "| value | default | meaning |\n| --- | --- | --- |\n";

/// `page` with a new table, which is its last part.
pub fn readme(page: &str, values: &str) -> Result<String> {
    let (prose, _) = page.split_once(HEADER).context("the chart's README has no table of values")?;
    let defaults: Value = serde_saphyr::from_str(values)?;
    let mut table = format!("{prose}{HEADER}");
    let (mut path, mut comment) = (Vec::new(), Vec::new());
    // The depth of the last value that got a row. Deeper lines are part of that value.
    let mut row_depth = usize::MAX;
    for line in values.lines() {
        if let Some(words) = line.trim_start().strip_prefix('#') {
            comment.push(words.trim());
            continue;
        }
        let meaning = std::mem::take(&mut comment).join(" ");
        let depth = (line.len() - line.trim_start().len()) / 2;
        let Some((key, written)) = line.trim().split_once(':').filter(|_| depth <= row_depth) else { continue };
        path.truncate(depth);
        path.push(key);
        let default =
            defaults.pointer(&format!("/{}", path.join("/"))).with_context(|| format!("cannot read {line:?}"))?;
        row_depth = usize::MAX;
        if written.is_empty() && default.is_object() && key != "resources" {
            continue;
        }
        row_depth = depth;
        let name = path.join(".");
        ensure!(!meaning.is_empty(), "{name} needs a comment above it in values.yaml");
        table += &format!("| `{name}` | `{default}` | {} |\n", meaning.replace('|', "\\|").replace('<', "\\<"));
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::{HEADER, readme};

    #[test]
    fn each_value_gets_one_row_and_must_have_a_comment() {
        let values = "# A block.\na:\n  # One,\n  # two.\n  resources:\n    limits: {}\n\n# Three.\nb: 3\n";
        let rows = "| `a.resources` | `{\"limits\":{}}` | One, two. |\n| `b` | `3` | Three. |\n";
        assert_eq!(readme(&format!("{HEADER}stale"), values).unwrap(), format!("{HEADER}{rows}"));
        assert!(readme(HEADER, "# A block.\na:\n  b: 1\n").unwrap_err().to_string().starts_with("a.b needs a comment"));
    }
}
