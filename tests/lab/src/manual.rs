//! The code blocks of the manual, so that tests run what readers are told to.

use anyhow::Result;

use crate::layout::{read, repository};

#[derive(Debug)]
pub struct Block {
    /// The last heading above it, without its marks.
    pub section: String,
    pub language: String,
    pub text: String,
}

/// The fenced blocks of a page such as `docs/install.md`, in order.
pub fn blocks(page: &str) -> Result<Vec<Block>> {
    let source = read(repository(page))?;
    let (mut lines, mut section, mut blocks) = (source.lines(), "", Vec::new());
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            section = line.trim_start_matches('#').trim();
        } else if let Some((indent, language)) = line.split_once("```").filter(|(indent, _)| indent.trim().is_empty()) {
            let body = lines.by_ref().take_while(|line| line.trim() != "```");
            let text = body.map(|line| format!("{}\n", line.strip_prefix(indent).unwrap_or(line))).collect();
            blocks.push(Block { section: section.to_owned(), language: language.to_owned(), text });
        }
    }
    Ok(blocks)
}
