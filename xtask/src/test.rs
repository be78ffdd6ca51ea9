//! `cargo xtask test`: every check, quickest first.

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Args;
use tombolo_lab::Families;
use tombolo_lab::host::{self, Form, Profile, Tools};

use crate::cargo::{self, cargo};
use crate::steps::{side_by_side, step};
use crate::{Product, last_release, lint, next_release, soak};

/// The modules with a test that takes `Lab::exclusive()`. Such a test mostly waits, and holds up its whole lab, so they
/// share one. A module that is missing here still runs, among the others.
const DISTURBING: &[&str] = &[
    "addons_",
    "admission_pod::slow",
    "backup_restore::slow",
    "certs_",
    "chart_helm_3::",
    "chart_lifecycle::",
    "chart_settings::",
    "chart_take_over::",
    "controller_bypass::",
    "controller_children::",
    "controller_leader::",
    "dataplane_faults::",
    "diagnosis_causes::",
    "dist_install::",
    "monitoring_secure::",
    "oooi_",
    "rollout_",
    "safety_exclusive::",
    "system_faults::",
];
/// The options that bring large images.
const OPTIONS: &[&str] = &["placement_", "sip_"];

/// A lab, and the modules whose tests run in it.
struct Group {
    name: &'static str,
    modules: &'static [&'static str],
    form: Form,
}

const OPENSHIFT: Form = Form::Whole(Profile { openshift: true, ..Profile::PLAIN });
const TWO_NODES: Form = Form::Whole(Profile { second_node: true, ..Profile::PLAIN });
const IPV6_ONLY: Form = Form::Whole(Profile { families: Families::Ipv6, ..Profile::PLAIN });
const DUAL_STACK: Form = Form::Whole(Profile { families: Families::Dual, ..Profile::PLAIN });

/// These modules install another release, so they never share a lab.
const UPGRADE: &str = "upgrade_";

/// These publish and install what `dist` wrote, so they do not either.
const RELEASE: &str = "release_";

/// Nor do these, which need one where no provider's CRD has been installed.
const NO_PROVIDERS: &str = "kinds_";

/// The longest first. The one with no modules takes the rest.
const GROUPS: &[Group] = &[
    Group { name: "disturbing", modules: DISTURBING, form: Form::PLAIN },
    Group { name: "shared", modules: &[], form: Form::PLAIN },
    Group { name: "options", modules: OPTIONS, form: Form::PLAIN },
    Group { name: "workers", modules: &["join_"], form: Form::PLAIN },
    Group { name: "bare node", modules: &["two_nodes_addons::"], form: TWO_NODES },
    Group { name: "two nodes", modules: &["two_nodes_"], form: TWO_NODES },
    Group { name: "openshift", modules: &["openshift_"], form: OPENSHIFT },
    Group { name: "IPv6 only", modules: &["cluster_ipv6"], form: IPV6_ONLY },
    Group { name: "dual stack", modules: &["cluster_dual"], form: DUAL_STACK },
    Group { name: "no providers", modules: &[NO_PROVIDERS], form: Form::PLAIN },
    Group { name: "release", modules: &[RELEASE], form: Form::PLAIN },
    Group { name: "fleet upgrade", modules: &["upgrade_fleet::"], form: TWO_NODES },
    Group { name: "upgrade", modules: &[UPGRADE], form: Form::PLAIN },
];

/// The tests in these modules run only with `--slow`, or when a filter picks them.
const SLOW: &[&str] = &[
    "::slow::",
    "addons_lifecycle::",
    "chart_take_over::",
    "cluster_dual::",
    "cluster_ipv6::",
    "cluster_ipv6_overlay::",
    "dist_install::",
    "join_ipv6::",
    "join_ovn::",
    "oooi_move::",
    "placement_direct::",
    "placement_isolated::",
    "placement_neighbours::",
    "placement_operators::",
    "placement_serving::",
    "sip_balancers::",
    "sip_contention::",
    "sip_jump::",
    "two_nodes_drain::",
    "two_nodes_single::",
    "two_nodes_overlay",
];

#[derive(Args)]
pub struct Options {
    /// Run only the end-to-end tests
    #[arg(long)]
    lab_only: bool,
    /// Run the slow end-to-end tests too
    #[arg(long)]
    slow: bool,
    #[command(flatten)]
    product: Product,
    /// How many end-to-end tests run at once in a lab
    #[arg(long, default_value_t = 4)]
    jobs: u8,
    /// Run only the end-to-end tests whose names contain one of these
    #[arg(requires = "lab_only")]
    filters: Vec<String>,
    /// Arguments for the end-to-end tests' harness, such as --nocapture
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(launcher: &Path, options: &Options) -> Result<()> {
    let mut tools = Tools::ensure()?.with_prometheus()?.with_openstack()?.with_sip()?.with_site()?.with_ovn()?;
    if !options.lab_only {
        step("formatting", cargo("fmt --all --check"))?;
        lint::run()?;
        step("clippy", cargo("clippy --workspace --all-targets --locked -- -D warnings"))?;
        step("unit tests", cargo("test --workspace --locked"))?;
    }

    let binary = options.product.build()?;
    let artifacts = cargo::build("--workspace --test e2e --test lifecycle --test readme")?;
    let e2e = artifacts.executable("e2e", true)?;
    let is_slow = |test: &String| SLOW.iter().any(|module| test.contains(module));
    let is_skipped = |test: &String| is_slow(test) && !options.slow && options.filters.is_empty();
    let (mut skipped, chosen): (Vec<_>, Vec<_>) = list(&e2e, options)?.into_iter().partition(is_skipped);
    if chosen.iter().any(|test| test.starts_with(UPGRADE)) {
        last_release::build()?;
    }
    if chosen.iter().any(|test| test.starts_with("dhcp6_clients::slow::")) {
        host::dhcp_clients()?;
    }
    if chosen.iter().any(|test| test.starts_with("dns_resolvers::")) {
        host::resolvers()?;
    }
    if chosen.iter().any(|test| test.starts_with("network_boot::")) {
        host::qemu()?;
    }
    if chosen.iter().any(|test| test.starts_with("routerless_worker::")) {
        tools = tools.with_registry_and_network_manager()?;
    }
    next_release::prepare(launcher, &chosen, options.product.binary.as_deref())?;
    let mut steps = Vec::new();
    for group in GROUPS {
        let mut tests = chosen.iter().filter(|test| group_of(test, options) == group.name).cloned().peekable();
        // With no name, the harness would run them all.
        if tests.peek().is_some() {
            let mut command = vec![e2e.to_string_lossy().into_owned(), format!("--test-threads={}", options.jobs)];
            command.extend(["--include-ignored", "--exact"].map(str::to_owned));
            command.extend(options.harness.iter().cloned().chain(tests));
            steps.push((group.name, host::launch_as(group.form, launcher, &tools, &binary, command)?));
        }
    }
    if !options.filters.is_empty() {
        return side_by_side(1, steps);
    }
    if options.slow {
        steps.push(("soak", soak::Options::short(&binary).command(launcher)?));
    } else {
        skipped.push("soak".to_owned());
    }
    for (name, target) in [("demo and clean-up", "lifecycle"), ("README", "readme")] {
        let mut tests = host::as_root("env")?;
        tests.arg(format!("LAB_BINARY={}", binary.display())).arg(artifacts.executable(target, true)?);
        tests.args(["--include-ignored", "--test-threads=2"]);
        steps.push((name, tests));
    }
    // The figures of a debug build mean nothing. This shows that the peers still start and the answers are right.
    let mut bench = cargo::bench()?;
    bench.args(["dns", "standalone", "--quick", "--binary"]).arg(&binary);
    steps.push(("bench", bench));
    side_by_side(2, steps)?;

    skipped.iter().for_each(|test| println!("test {test} ... skipped; --slow runs it"));
    if !skipped.is_empty() {
        println!("slow: 0 passed, 0 failed, {} skipped", skipped.len());
    }
    Ok(())
}

/// With filters, the tests that need no special cluster share one lab.
fn group_of(test: &str, options: &Options) -> &'static str {
    let apart = GROUPS.iter().filter(|group| {
        options.filters.is_empty()
            || group.form != Form::PLAIN
            || matches!(group.modules, [UPGRADE | RELEASE | NO_PROVIDERS])
    });
    let mut own = apart.filter(|group| group.modules.iter().any(|module| test.starts_with(module)));
    own.next().map_or("shared", |group| group.name)
}

/// The names of the end-to-end tests to run.
fn list(e2e: &Path, options: &Options) -> Result<Vec<String>> {
    let arguments = options.filters.iter().chain(&options.harness);
    let listed = tombolo_lab::Cmd::new(e2e).args(["--include-ignored", "--list"]).args(arguments).run()?;
    let names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect();
    ensure!(!names.is_empty(), "no end-to-end test matches {:?}", options.filters);
    Ok(names)
}
