//! Every link in the manual leads somewhere, and every page has a link to it.
#![cfg(test)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use tombolo_lab::layout::repository;

fn pages(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = entries.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn no_link_is_broken_and_no_page_is_lost() {
    let manual = pages(&repository("docs"));
    let (mut broken, mut linked) = (Vec::new(), BTreeSet::new());
    for page in manual.iter().chain(&["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(repository)) {
        let text = prose(page);
        let targets = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            match path.canonicalize() {
                Ok(path) if anchor.is_empty() || anchors(&path).iter().any(|it| it == anchor) => {
                    linked.extend((!file.is_empty()).then_some(path));
                }
                _ => broken.push(format!("{}: {target}", page.display())),
            }
        }
    }
    assert_eq!(broken, [""; 0]);
    let lost: Vec<_> = manual.iter().filter(|page| !linked.contains(&page.canonicalize().unwrap())).collect();
    assert!(lost.is_empty(), "nothing links to {lost:?}");
}
