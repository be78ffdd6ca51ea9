//! The version of this process, and what it uses of the machine, under the names that every Prometheus client gives them.
//!
//! No crate fits: `kubert-prometheus-process` is tied to `prometheus-client` 0.23, and the others serve other registries.

use std::{fmt, fs, time::UNIX_EPOCH};

use nix::sys::{
    resource::{Resource, UsageWho, getrlimit, getrusage},
    time::TimeValLike,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter},
};

/// Read at each scrape. What the kernel does not tell, as when no descriptor is left to ask with, is left out.
#[derive(Debug)]
pub struct Usage {
    started: Option<u64>,
}

impl Usage {
    pub fn start() -> Self {
        Self { started: UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs()) }
    }
}

impl Collector for Usage {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        encoder
            .encode_descriptor("tombolo_build_info", "The version of this process.", None, MetricType::Gauge)?
            .encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?
            .encode_gauge(&1_i64)?;
        if let Ok(used) = getrusage(UsageWho::RUSAGE_SELF) {
            let seconds = (used.user_time() + used.system_time()).num_microseconds() as f64 / 1e6;
            let help = "User and system CPU time spent.";
            ConstCounter::new(seconds).encode(encoder.encode_descriptor(
                "process_cpu_seconds",
                help,
                None,
                MetricType::Counter,
            )?)?;
        }
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let field =
            |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
        let bytes = |name| field(name).map(|kib: u64| kib * 1024);
        let descriptor_limit = getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft);
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory.", bytes("VmRSS:")),
            ("process_virtual_memory_bytes", "Virtual memory.", bytes("VmSize:")),
            ("process_threads", "Threads.", field("Threads:")),
            ("process_open_fds", "Open file descriptors.", open_descriptors()),
            ("process_max_fds", "How many file descriptors may be open.", descriptor_limit),
            ("process_start_time_seconds", "When the process started, since the Unix epoch.", self.started),
        ] {
            if let Some(value) = value.and_then(|value| i64::try_from(value).ok()) {
                encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}

fn open_descriptors() -> Option<u64> {
    const FOLDER: &str = "/proc/self/fd";
    // From Linux 6.2, the folder's size is the count. A listing includes the descriptor that it is read with.
    let size = fs::metadata(FOLDER).ok().map(|folder| folder.len()).filter(|count| *count > 0);
    size.or_else(|| Some(fs::read_dir(FOLDER).ok()?.skip(1).count() as u64))
}
