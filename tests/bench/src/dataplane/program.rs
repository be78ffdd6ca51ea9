//! How tombolo, a peer or a floor is started, with its file from `servers/`.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tombolo_api::dataplane::CONFIG_KEY;
use tombolo_api::standalone;
use tombolo_lab::Cmd;
use tombolo_lab::layout::DISK;

use super::server::Server;
use super::wiring::{PROXY, Wiring};
use super::{floor, names, udp};
use crate::Setting;

/// Nothing listens there.
const KUBECONFIG: &str = r#"{
    "clusters": [{"name": "down", "cluster": {"server": "http://127.0.0.1:1"}}],
    "contexts": [{"name": "down", "context": {"cluster": "down"}}],
    "current-context": "down"
}"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Tombolo,
    /// With `dhcp.skipAddressCheck`.
    TomboloUnchecked,
    /// As in a pod, since only that form has load balancers. It serves its copy of the configuration.
    TomboloBalancing,
    DhcpFloor,
    DnsFloor,
    Kea,
    DnsmasqDhcp,
    DnsmasqDns,
    Unbound,
    KnotResolver,
    Dnsdist,
    HaProxy,
    /// Without splice, which suits small messages better.
    HaProxyCopying,
    Nginx,
    /// With large buffers.
    NginxInBulk,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tombolo | Self::TomboloUnchecked | Self::TomboloBalancing => "tombolo",
            Self::DhcpFloor | Self::DnsFloor => "floor",
            Self::Kea => "Kea",
            Self::DnsmasqDhcp | Self::DnsmasqDns => "dnsmasq",
            Self::Unbound => "Unbound",
            Self::KnotResolver => "Knot Resolver",
            Self::Dnsdist => "dnsdist",
            Self::HaProxy | Self::HaProxyCopying => "HAProxy",
            Self::Nginx | Self::NginxInBulk => "nginx",
        }
    }

    /// Starts it on the server's core, with the state that the last server left.
    pub fn start(self, setting: &Setting, wiring: &Wiring) -> Result<Server> {
        self.start_on(&[wiring.cores.server], setting, wiring)
    }

    pub fn start_on(self, cores: &[usize], setting: &Setting, wiring: &Wiring) -> Result<Server> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        fs::create_dir_all(state())?;
        fs::write("/run/lab/bench.hosts", with_records("", |name, address| format!("{address} {name}")))?;
        let file = match self {
            Self::TomboloBalancing => state().join(CONFIG_KEY),
            _ => env::temp_dir().join(self.name()),
        };
        fs::write(&file, self.configuration(&setting.peers)?)?;

        let cores = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
        let command = wiring.server.command("taskset").args(["--cpu-list", &cores]);
        let peer = |command: Cmd, program| setting.with_libraries(command).arg(setting.path_of(program));
        let ours = |command: Cmd| command.args(["tombolo-dataplane", "--interface=vlan", "--state-dir"]).arg(state());
        let command = match self {
            Self::Tombolo | Self::TomboloUnchecked => ours(command).arg("--infra").arg(file),
            Self::TomboloBalancing => {
                let kubeconfig = env::temp_dir().join("kubeconfig");
                fs::write(&kubeconfig, KUBECONFIG)?;
                let pod = "--pod-interface=behind --name=bench --namespace=bench --pod-name=bench --pod-uid=bench";
                ours(command).args(pod.split(' ')).env("KUBECONFIG", kubeconfig)
            }
            Self::DhcpFloor => command.arg(env::current_exe()?).args([floor::MARKER, "dhcp"]),
            Self::DnsFloor => command.arg(env::current_exe()?).args([floor::MARKER, "dns"]),
            Self::Kea => peer(command, "kea-dhcp4")
                .env("KEA_PIDFILE_DIR", env::temp_dir())
                .env("KEA_LOCKFILE_DIR", "none")
                .arg("-c")
                .arg(file),
            Self::DnsmasqDhcp | Self::DnsmasqDns => peer(command, "dnsmasq").arg("-C").arg(file),
            Self::Unbound => peer(command, "unbound").arg("-c").arg(file),
            // It looks for its modules only where its package would put them. Its cache is a file, here in memory.
            Self::KnotResolver => {
                let script = r#"mount -t overlay -o "lowerdir=/usr:$0/usr" none /usr && exec "$@""#;
                let command = command.args(["unshare", "--mount", "sh", "-c", script]).arg(&setting.peers);
                let folder = tempfile::tempdir_in("/run/lab")?.keep();
                peer(command, "kresd").args(["--noninteractive", "--config"]).arg(file).arg(folder)
            }
            Self::Dnsdist => peer(command, "dnsdist").args(["--supervised", "--disable-syslog", "--config"]).arg(file),
            Self::HaProxy | Self::HaProxyCopying => peer(command, "haproxy").arg("-f").arg(file),
            Self::Nginx | Self::NginxInBulk => peer(command, "nginx").args(["-e", "stderr", "-c"]).arg(file),
        };
        Ok(Server::new(self.name(), command.spawn()?))
    }

    fn configuration(self, peers: &Path) -> Result<String> {
        Ok(match self {
            Self::Tombolo => with_records(include_str!("../../servers/tombolo.yaml"), |name, address| {
                format!("        - {{name: {name}, ip: {address}}}")
            }),
            Self::TomboloUnchecked => {
                Self::Tombolo.configuration(peers)?.replace("dhcp: {", "dhcp: {skipAddressCheck: true, ")
            }
            Self::TomboloBalancing => {
                let mut config = standalone::load(Self::Tombolo.configuration(peers)?.as_bytes(), None)?.config;
                let (port, target) = (udp::PORT, udp::MEMBER.port());
                let key = json!({"namespace": "bench", "name": "bench"});
                let balancer = serde_json::from_value(json!({
                    "service": key, "cluster": key, "address": PROXY, "host": udp::MEMBER.ip(),
                    "ports": [{"protocol": "UDP", "port": port, "listen": port, "target": target}],
                }))?;
                config.proxy.as_mut().context("the Infra has no proxy")?.load_balancers.push(balancer);
                // With no API server it has no ledger.
                config.dhcp = Default::default();
                serde_json::to_string(&config)?
            }
            Self::DhcpFloor | Self::DnsFloor => String::new(),
            Self::Kea => include_str!("../../servers/kea.json").to_owned(),
            Self::DnsmasqDhcp => include_str!("../../servers/dnsmasq-dhcp.conf").to_owned(),
            Self::DnsmasqDns => include_str!("../../servers/dnsmasq-dns.conf").to_owned(),
            Self::Unbound => with_records(include_str!("../../servers/unbound.conf"), |name, address| {
                format!("  local-data: \"{name}. 30 A {address}\"")
            }),
            Self::KnotResolver => include_str!("../../servers/kresd.conf").to_owned(),
            Self::Dnsdist => include_str!("../../servers/dnsdist.conf").to_owned(),
            Self::HaProxy => include_str!("../../servers/haproxy.cfg").to_owned(),
            Self::HaProxyCopying => Self::HaProxy.configuration(peers)?.replace("option splice", "no option splice"),
            Self::Nginx => {
                let module = peers.join("usr/lib/nginx/modules/ngx_stream_module.so");
                format!("load_module {module:?};\n{}", include_str!("../../servers/nginx.conf"))
            }
            Self::NginxInBulk => Self::Nginx.configuration(peers)?.replace("size 16k", "size 512k"),
        })
    }
}

fn with_records(file: &str, line: fn(String, Ipv4Addr) -> String) -> String {
    names::local().into_iter().fold(file.to_owned(), |file, (name, address)| file + &line(name, address) + "\n")
}

pub fn state() -> PathBuf {
    Path::new(DISK).join("state")
}

pub fn forget_leases() -> Result<()> {
    fs::create_dir_all(state())?;
    Ok(fs::remove_dir_all(state())?)
}
