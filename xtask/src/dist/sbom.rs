//! One architecture's software bill of materials, in SPDX 2.3.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tombolo_lab::layout::repository;
use tombolo_lab::{Cmd, oci};

use super::VERSION;
use super::crates::Crate;
use super::libraries::{Package, packages};
use super::platform::{Platform, stem};

const PRODUCT: &str = "SPDXRef-tombolo";
const UNKNOWN: &str = "NOASSERTION";

/// `digest` is that of the platform's image.
pub fn document(platform: &Platform, digest: &str) -> Result<Value> {
    let architecture = platform.architecture.name();
    let mut relationships = vec![relationship("SPDXRef-DOCUMENT", "DESCRIBES", PRODUCT)];
    let mut described = vec![json!({
        "SPDXID": PRODUCT,
        "name": "tombolo",
        "versionInfo": VERSION,
        "licenseDeclared": env!("CARGO_PKG_LICENSE"),
        "downloadLocation": UNKNOWN,
        "primaryPackagePurpose": "CONTAINER",
        "externalRefs": purl(&format!("oci/tombolo@{}?arch={architecture}", escaped(digest))),
    })];
    let linked = platform.crates.iter().map(of_crate).chain([standard_library()?]).map(|it| ("STATIC_LINK", it));
    let loaded = packages(&platform.libraries).into_iter().map(|it| ("DYNAMIC_LINK", of_package(it, architecture)));
    for (kind, package) in linked.chain(loaded) {
        relationships.push(relationship(PRODUCT, kind, tombolo_lab::api::text(&package, "/SPDXID")));
        described.push(package);
    }

    let mut files = Vec::new();
    for (inside, file) in platform.files() {
        let (name, sha1, sha256) =
            (inside.to_string_lossy(), oci::hash("sha1sum", file)?, oci::hash("sha256sum", file)?);
        let (own, checksums) = (id("File", &name), [checksum("SHA1", &sha1), checksum("SHA256", &sha256)]);
        relationships.push(relationship(PRODUCT, "CONTAINS", &own));
        if let Some(package) = platform.libraries.get(&inside).and_then(|library| library.package.as_ref()) {
            relationships.push(relationship(&own, "EXPANDED_FROM_ARCHIVE", &id("Deb", &package.name)));
        }
        files.push(
            json!({"SPDXID": own, "fileName": format!(".{name}"), "fileTypes": ["BINARY"], "checksums": checksums}),
        );
    }

    let name = stem(architecture);
    Ok(json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": name,
        "documentNamespace": format!("https://spdx.org/spdxdocs/{name}-{}", digest.replace(':', "-")),
        "creationInfo": {"created": created(&repository(""))?, "creators": [format!("Tool: tombolo-xtask-{VERSION}")]},
        "packages": described,
        "files": files,
        "relationships": relationships,
    }))
}

fn of_crate(Crate { name, version, licence, sha256, .. }: &Crate) -> Value {
    json!({
        "SPDXID": id("Crate", &format!("{name}-{version}")),
        "name": name,
        "versionInfo": version,
        "licenseDeclared": if licence.is_empty() { UNKNOWN } else { licence },
        "downloadLocation": format!("https://crates.io/api/v1/crates/{name}/{version}/download"),
        "filesAnalyzed": false,
        "checksums": [checksum("SHA256", sha256)],
        "externalRefs": purl(&format!("cargo/{name}@{}", escaped(version))),
    })
}

fn standard_library() -> Result<Value> {
    let version = crate::cargo::rust_version()?;
    Ok(json!({
        "SPDXID": "SPDXRef-rust-std",
        "name": "rust-std",
        "versionInfo": version,
        "licenseDeclared": "MIT OR Apache-2.0",
        "downloadLocation": UNKNOWN,
        "filesAnalyzed": false,
        "externalRefs": purl(&format!("generic/rust-std@{version}")),
    }))
}

/// Scanners find a distribution's advisories by `distro`, and by the source package in `upstream`.
fn of_package(Package { name, version, source, system: [system, release], .. }: &Package, architecture: &str) -> Value {
    let qualifiers = format!("arch={architecture}&distro={system}-{release}&upstream={}", escaped(source));
    json!({
        "SPDXID": id("Deb", name),
        "name": name,
        "versionInfo": version,
        "licenseDeclared": UNKNOWN,
        "licenseComments": format!("The image has its copyright file as /licenses/{name}.txt."),
        "downloadLocation": UNKNOWN,
        "filesAnalyzed": false,
        "externalRefs": purl(&format!("deb/{system}/{name}@{}?{qualifiers}", escaped(version))),
    })
}

/// The last commit's time, so that a checkout always gives the same bytes. Without git, now.
fn created(checkout: &Path) -> Result<String> {
    const FORMAT: &str = "%Y-%m-%dT%H:%M:%SZ";
    let log = Cmd::line("git -c safe.directory=* -C").arg(checkout).args(["log", "-1", "--format=%cd"]);
    let committed = log.arg(format!("--date=format-local:{FORMAT}")).env("TZ", "UTC").run();
    committed.or_else(|_| Cmd::line("date --utc").arg(format!("+{FORMAT}")).run())
}

fn id(kind: &str, name: &str) -> String {
    format!("SPDXRef-{kind}-{}", name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"))
}

fn escaped(text: &str) -> String {
    text.replace('+', "%2B").replace(':', "%3A")
}

fn purl(rest: &str) -> Value {
    json!([{"referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": format!("pkg:{rest}")}])
}

fn checksum(algorithm: &str, value: &str) -> Value {
    json!({"algorithm": algorithm, "checksumValue": value})
}

fn relationship(from: &str, kind: &str, to: &str) -> Value {
    json!({"spdxElementId": from, "relationshipType": kind, "relatedSpdxElement": to})
}
