//! The proxy as curl and openssl see it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{Background, Lab, Standalone, TIMEOUT, Vm, poll};

use crate::fixtures::clients::{Connection, ECHO_PORT, PROXY, echo};
use crate::fixtures::metrics::DataPlane;
use crate::fixtures::standalone::{ADDRESSES, machine, standalone_infra};
use crate::fixtures::tls::{P256, self_signed};

/// Where the standalone form looks for the control plane's Services.
const SERVICES: &str = "clusters-my-cluster.svc.cluster.local";

fn with_routes(routes: Value) -> Value {
    standalone_infra(&[], json!({"dhcp": {}, "dns": {"baseDomain": "example.com"}, "proxy": {"routes": routes}}))
}

/// `openssl s_server` at `address`, under a certificate for `name` that it signed itself.
fn tls_server(host: &Vm, folder: &TempDir, name: &str, address: &str) -> Result<Background> {
    let file = |suffix| folder.path().join(format!("{name}.{suffix}"));
    self_signed(P256, name, file("key")).arg("-out").arg(file("crt")).run()?;
    let command = host.command("openssl").args(["s_server", "-www", "-accept", address, "-key"]);
    command.args([file("key"), "-cert".into(), file("crt")]).spawn()
}

/// Fails unless the server that `openssl s_client` reaches has the certificate for `name`.
fn reaches(vm: &Vm, port: u16, arguments: &[&str], name: &str) -> Result<()> {
    let command = vm.command("openssl").args(["s_client", "-connect", &format!("{PROXY}:{port}")]);
    let output = command.args(arguments).stdin("").output()?;
    ensure!(output.stdout.replace(' ', "").contains(&format!("subject=CN={name}\n")), "{output}");
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn routes_real_hellos_to_services_that_appear_late_and_move() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let by_name_only = json!([{"port": 8443, "hostnames": ["git.example.com"], "target": "127.0.0.2:6443"}]);
    let server = Standalone::serve(&vlan, &ADDRESSES, with_routes(by_name_only))?;
    let (vm, folder, api, oauth) = (machine(&vlan, 50)?, TempDir::new()?, hosted_name("api"), hosted_name("oauth"));
    assert!(reaches(&vm, 6443, &[], &api).is_err());
    server.wait_for_drop("proxy", "backend_unresolved")?;

    let _api = tls_server(&server.host, &folder, &api, "127.0.0.2:6443")?;
    let _oauth = tls_server(&server.host, &folder, &oauth, "127.0.0.3:6443")?;
    let locate = |oauth| {
        server.host.set_hosts(&format!("127.0.0.2 kube-apiserver.{SERVICES}\n{oauth} oauth-openshift.{SERVICES}"))
    };
    locate("127.0.0.3")?;
    poll("the API server", || reaches(&vm, 6443, &["-servername", &oauth], &api))?;
    poll("oauth", || reaches(&vm, 443, &["-servername", &oauth], &oauth))?;

    reaches(&vm, 443, &["-noservername"], &api)?;
    reaches(&vm, 443, &["-servername", "kubernetes.default.svc"], &api)?;
    reaches(&vm, 443, &["-servername", &oauth.to_uppercase(), "-tls1_2"], &oauth)?;
    let padding = vec!["p".repeat(199); 82].join(",");
    reaches(&vm, 443, &["-servername", &oauth, "-alpn", &padding], &oauth)?;
    reaches(&vm, 443, &["-servername", &oauth, "-alpn", &padding, "-max_send_frag", "512"], &oauth)?;
    let page =
        vm.curl([&format!("https://{oauth}/"), "--cacert"]).arg(folder.path().join(format!("{oauth}.crt"))).run()?;
    assert!(page.contains("127.0.0.3:6443"), "{page}");

    // A client cannot name a Service for itself.
    let service = format!("oauth-openshift.{SERVICES}");
    reaches(&vm, 443, &["-servername", &service], &api)?;
    reaches(&vm, 8443, &["-servername", "git.example.com"], &api)?;
    assert!(reaches(&vm, 8443, &["-servername", &service], &api).is_err());
    server.wait_for_drop("proxy", "unknown_name")?;
    vm.curl([format!("http://{oauth}:8443/")]).refused()?;
    server.wait_for_drop("proxy", "not_tls")?;

    drop(_oauth);
    let _moved = tls_server(&server.host, &folder, "moved", "127.0.0.4:6443")?;
    locate("127.0.0.4")?;
    poll("oauth at its new address", || reaches(&vm, 443, &["-servername", &oauth], "moved"))
}

/// Set `TOMBOLO_TEST_QUIET_SECONDS=3600` for a connection that is quiet for an hour.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn slow_hellos_and_a_greedy_vm_leave_others_served_and_quiet_connections_open() -> Result<()> {
    const GREEDY: u64 = 4200;
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (greedy, modest) = (machine(&vlan, 50)?, machine(&vlan, 51)?);
    let backend = echo(modest.enter(|| Ok(TcpListener::bind("192.168.100.51:7")?))?)?;
    let server =
        Standalone::serve(&vlan, &ADDRESSES, with_routes(json!([{"port": ECHO_PORT, "target": backend.to_string()}])))?;
    let mut quiet = Connection::open(&modest, ECHO_PORT)?;
    let at_rest = server.heap_kib()?;

    // In a process of its own, since it needs more descriptors than a test may have.
    let script = format!(
        r"ulimit -n {}; for ((n = 0; n < {GREEDY}; n++)); do exec {{fd}}<>/dev/tcp/{PROXY}/443; printf '\26\3\1\2\0' >&$fd; done
          exec sleep 600",
        GREEDY + 100,
    );
    let _flood = greedy.command("bash").args(["-c", &format!("trap '' PIPE; {script}")]).spawn()?;
    poll("the greedy VM to be held back", || {
        Connection::open(&modest, ECHO_PORT)?;
        // A very slow machine lets the first hellos time out before the limit is reached.
        ensure!(server.drops("proxy", "source_limit")? + server.drops("proxy", "hello_timeout")? > 0);
        Ok(())
    })?;
    let open = server.metric("tombolo_proxy_open_connections")?;
    println!("{open} connections: {at_rest} KiB of heap before, {} KiB with them", server.heap_kib()?);
    assert!(open < GREEDY);

    let Connection(mut stream) = Connection::open(&modest, ECHO_PORT)?;
    let (request, mut response) = (Vec::from_iter(0..251).repeat(80_000), Vec::new());
    let mut writer = stream.try_clone()?;
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&request).and_then(|()| writer.shutdown(Shutdown::Write)));
        stream.read_to_end(&mut response)
    })?;
    assert!(response == request, "the response to a half-closed connection was not whole");

    poll("every slow hello to be gone", || {
        let (timed_out, refused) = (server.drops("proxy", "hello_timeout")?, server.drops("proxy", "source_limit")?);
        ensure!(timed_out + refused == GREEDY, "{timed_out} timed out and {refused} were refused");
        Ok(())
    })?;
    assert_eq!(server.drops("proxy", "connection_limit")?, 0);
    Connection::open(&greedy, ECHO_PORT)?;

    if let Ok(seconds) = std::env::var("TOMBOLO_TEST_QUIET_SECONDS") {
        std::thread::sleep(Duration::from_secs(seconds.parse()?));
    }
    quiet.check()
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_name_that_resolves_to_the_proxy_itself_is_not_followed() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let routes = json!([{"port": ECHO_PORT, "target": format!("mirror.example.com:{ECHO_PORT}")}]);
    let mut server = Standalone::prepare(&vlan, &ADDRESSES, with_routes(routes))?;
    server.host.set_hosts(&format!("{PROXY} mirror.example.com"))?;
    server.start()?;
    let vm = machine(&vlan, 50)?;
    let mut stream = vm.enter(|| Ok(TcpStream::connect((PROXY, ECHO_PORT))?))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    assert_eq!(stream.read(&mut [0])?, 0);
    server.wait_for_drop("proxy", "loop")?;
    assert_eq!(server.metric("tombolo_proxy_connections_total{side=\"vlan\"}")?, 1);
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_client_that_connects_and_closes_does_not_use_up_the_ports_towards_a_backend() -> Result<()> {
    let lab = Lab::without_chart()?;
    let vlan = lab.vlan()?;
    let (client, far) = (machine(&vlan, 50)?, machine(&vlan, 51)?);
    let backend = echo(far.enter(|| Ok(TcpListener::bind("192.168.100.51:7")?))?)?;
    let server =
        Standalone::serve(&vlan, &ADDRESSES, with_routes(json!([{"port": ECHO_PORT, "target": backend.to_string()}])))?;
    // That leaves 20 ports to the kernel and 4,096 to the proxy, so some must be taken over from TIME_WAIT.
    server.host.enter(|| {
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "11000 61439")?;
        Ok(std::fs::write("/proc/sys/net/ipv4/ip_local_reserved_ports", "11020-61439")?)
    })?;
    client.enter(|| {
        for round in 0..4200 {
            let (mut stream, mut answer) = (TcpStream::connect((PROXY, ECHO_PORT))?, String::new());
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.write_all(b"ping")?;
            stream.shutdown(Shutdown::Write)?;
            let outcome = stream.read_to_string(&mut answer);
            ensure!(answer == "ping", "connection {round} was not served: {outcome:?}");
        }
        Ok(())
    })?;
    assert_eq!(server.drops("proxy", "no_socket")?, 0);
    Ok(())
}
