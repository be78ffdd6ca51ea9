//! Real resolvers in front of ours, and upstreams that misbehave behind it.

mod slow {
    use std::collections::HashSet;
    use std::env::consts::ARCH;
    use std::io::{Read, Write};
    use std::net::{TcpListener, UdpSocket};
    use std::path::Path;
    use std::time::Duration;
    use std::{fs, thread};

    use anyhow::{Result, ensure};
    use serde_json::{Value, json};
    use tempfile::TempDir;
    use tombolo_lab::{Background, Cmd, Lab, Standalone, Vm, host, poll};

    use crate::fixtures::metrics::DataPlane;
    use crate::fixtures::standalone::{ADDRESSES, machine, standalone_infra};

    const UPSTREAMS: [&str; 2] = ["192.168.100.60", "192.168.100.61"];
    /// The upstreams' own machine, which refuses a connection at once.
    const TARGET: &str = "192.168.100.60";
    /// What the first upstream does with a name that starts so. Only the second has these names.
    const PASSED_OVER: [&str; 4] = ["lame", "notimp", "refused", "truncated"];
    /// Only the first has these, and the second denies them.
    const PERSISTED_WITH: [&str; 5] = ["formerr", "dropsedns", "failsonce", "slow", "uppercase"];

    const GETADDRINFO: &str = r#"
        #include <arpa/inet.h>
        #include <netdb.h>
        #include <stdio.h>
        int main(int count, char **arguments) {
            struct addrinfo *found;
            if (count < 2 || getaddrinfo(arguments[1], NULL, NULL, &found)) return 1;
            return puts(inet_ntoa(((struct sockaddr_in *)found->ai_addr)->sin_addr)) < 0;
        }"#;

    /// The reply of the first or the second upstream. `failed` holds the questions that have failed once.
    fn reply(query: &[u8], is_first: bool, failed: &mut HashSet<Vec<u8>>) -> Option<Vec<u8>> {
        let case = str::from_utf8(query.get(13..13 + usize::from(*query.get(12)?))?).ok()?;
        let question = query.get(12..12 + query[12..].iter().position(|byte| *byte == 0)? + 5)?;
        let has_edns = query[11] > 0;
        let empty = |flags: [u8; 2]| [&query[..2], &flags, &[0, 1, 0, 0, 0, 0, 0, 0], question].concat();
        let bare = |code: u8| [&query[..2], &[0x81, 0x80 | code], &[0; 8]].concat();
        let mut answer = empty([0x81, 0x80]);
        if question.ends_with(&[0, 1, 0, 1]) {
            answer[7] = 1;
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 168, 100, 60]);
        }
        Some(match case {
            _ if !is_first && PASSED_OVER.contains(&case) => answer,
            _ if !is_first => empty([0x81, 0x83]),
            "lame" => empty([0x81, 0]),
            "notimp" => empty([0x81, 0x84]),
            "refused" => empty([0x81, 0x85]),
            "truncated" => empty([0x83, 0x80]),
            "formerr" if has_edns => bare(1),
            "dropsedns" if has_edns => return None,
            "failsonce" if failed.insert(question.to_vec()) => empty([0x81, 0x82]),
            "uppercase" => {
                answer[13..13 + case.len()].make_ascii_uppercase();
                answer
            }
            _ if PERSISTED_WITH.contains(&case) => answer,
            _ => empty([0x81, 0x83]),
        })
    }

    /// Only the second takes TCP.
    fn serve_upstreams(host: &Vm) -> Result<()> {
        for (address, is_first) in UPSTREAMS.into_iter().zip([true, false]) {
            let socket = host.enter(|| Ok(UdpSocket::bind((address, 53))?))?;
            thread::spawn(move || {
                let (mut buffer, mut failed) = ([0; 1500], HashSet::new());
                while let Ok((length, from)) = socket.recv_from(&mut buffer) {
                    let Some(reply) = reply(&buffer[..length], is_first, &mut failed) else { continue };
                    let (socket, is_slow) =
                        (socket.try_clone().unwrap(), is_first && buffer[13..].starts_with(b"slow"));
                    thread::spawn(move || {
                        thread::sleep(Duration::from_millis(if is_slow { 3200 } else { 0 }));
                        socket.send_to(&reply, from)
                    });
                }
            });
        }
        let listener = host.enter(|| Ok(TcpListener::bind((UPSTREAMS[1], 53))?))?;
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                thread::spawn(move || -> Option<()> {
                    loop {
                        let mut length = [0; 2];
                        stream.read_exact(&mut length).ok()?;
                        let mut query = vec![0; u16::from_be_bytes(length).into()];
                        stream.read_exact(&mut query).ok()?;
                        let reply = reply(&query, false, &mut HashSet::new())?;
                        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), reply.as_slice()].concat()).ok()?;
                    }
                });
            }
        });
        Ok(())
    }

    fn build_with_musl(root: &Path, program: &Path) -> Result<()> {
        let [include, lib] = ["include", "lib"].map(|folder| root.join(format!("usr/{folder}/{ARCH}-linux-musl")));
        let compiler = Cmd::line("cc -static -nostdinc -nostdlib -o").arg(program).arg("-isystem").arg(include);
        let sources = compiler.arg(lib.join("crt1.o")).args(["-xc", "-", "-xnone"]).arg(lib.join("libc.a"));
        sources.arg("-lgcc").stdin(GETADDRINFO).run().map(drop)
    }

    /// Unbound on 127.0.0.1, and systemd-resolved on 127.0.0.53.
    fn start_caches(vm: &Vm, root: &Path, folder: &Path) -> Result<[Background; 2]> {
        let libraries = format!("{0}/usr/lib/{ARCH}-linux-gnu:{0}/usr/lib/{ARCH}-linux-gnu/systemd", root.display());
        let config = folder.join("unbound.conf");
        let server =
            "username: \"\"\nchroot: \"\"\npidfile: \"\"\ndirectory: \"\"\nmodule-config: iterator\ndo-ip6: no";
        fs::write(&config, format!("server:\n{server}\nforward-zone:\nname: .\nforward-addr: 192.168.100.3\n"))?;
        let unbound = vm.command(root.join("usr/sbin/unbound")).env("LD_LIBRARY_PATH", &libraries);
        // As root it would want a user of its own. The mounts are in the namespace that `ip netns exec` makes.
        let script = "mount -t tmpfs none /run && install -d -o 65534 /run/systemd /run/systemd/resolve \
            && mount --bind \"$0\" /mnt && exec setpriv --reuid=65534 \
            --inh-caps=+net_bind_service,+net_raw,+setpcap --ambient-caps=+net_bind_service,+net_raw,+setpcap \
            /mnt/lib/systemd/systemd-resolved";
        let resolved = vm.command("sh").args(["-c", script]).arg(root);
        let resolved = resolved.env("LD_LIBRARY_PATH", libraries.replace(&root.display().to_string(), "/mnt"));
        Ok([unbound.args(["-dd", "-c"]).arg(config).spawn()?, resolved.spawn()?])
    }

    /// What a resolver prints for a name. That holds the address, if it found one.
    fn look_up(vm: &Vm, resolver: &str, musl: &Path, name: &str) -> Result<String> {
        // Unbound drops a reply that took over 1.9 s, and counts on the client to ask again.
        let dig = |server| vm.command("dig").args(["-r", "+short", "+timeout=4", "+tries=3", server, name]);
        let command = match resolver {
            "glibc" => vm.command("getent").args(["ahostsv4", name]),
            "musl" => vm.command(musl).arg(name),
            // Its error names the address that refused.
            "go" => (vm.command("kubectl").env("GODEBUG", "netdns=go").env("KUBECONFIG", "/dev/null")).args([
                "get",
                "--raw=/",
                &format!("--server=http://{name}:1"),
            ]),
            "unbound" => dig("@127.0.0.1"),
            _ => dig("@127.0.0.53"),
        };
        let output = command.output()?;
        Ok(match resolver {
            // kubectl words a refusal without the address, but only a name that resolved can be refused.
            "go" if output.to_string().contains(&format!("server {name}:1 was refused")) => TARGET.to_owned(),
            _ => output.to_string(),
        })
    }

    fn ours(upstreams: &[&str]) -> Value {
        let records = json!([{"name": "mirror.example.org", "ip": TARGET}]);
        standalone_infra(upstreams, json!({"dhcp": {}, "dns": {"baseDomain": "example.com", "records": records}}))
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test"]
    fn real_resolvers_get_through_us_what_glibc_gets_from_the_same_upstreams() -> Result<()> {
        let lab = Lab::without_chart()?;
        let (vlan, folder, root) = (lab.vlan()?, TempDir::new()?, host::resolvers()?);
        let (vm, direct, site) = (machine(&vlan, 50)?, machine(&vlan, 51)?, machine(&vlan, 60)?);
        site.add_address("192.168.100.61/24")?;
        serve_upstreams(&site)?;
        direct.set_nameserver(UPSTREAMS.join("\nnameserver "))?;
        let (server, musl) = (Standalone::serve(&vlan, &ADDRESSES, ours(&[]))?, folder.path().join("musl"));
        build_with_musl(&root, &musl)?;
        let resolves = |vm, resolver, name: &str| {
            let output = look_up(vm, resolver, &musl, name)?;
            ensure!(output.contains(TARGET), "{resolver} did not resolve {name}: {output}");
            Ok(())
        };

        let pod = machine(&vlan, 52)?;
        pod.set_nameserver("192.168.100.3\nsearch svc.cluster.local my-cluster.example.com\noptions ndots:5")?;
        for resolver in ["glibc", "musl", "go"] {
            poll("a search with no upstream", || resolves(&pod, resolver, "mirror.example.org"))?;
        }

        let caches = start_caches(&vm, &root, folder.path())?;
        for (cache, address) in caches.iter().zip(["@127.0.0.1", "@127.0.0.53"]) {
            poll("a cache to keep our negative answer", || {
                let ask = || vm.dig([address, "nobody.my-cluster.example.com"]).unwrap_or_default();
                let queries = || server.metric("tombolo_dns_queries_total{side=\"vlan\"}");
                ensure!(ask().contains("status: NXDOMAIN"), "{address}: {}", cache.printed());
                let before = queries()?;
                ensure!(ask().contains("status: NXDOMAIN") && queries()? == before, "{address} asked again");
                Ok(())
            })?;
        }

        server.edit(ours(&UPSTREAMS))?;
        poll("the upstreams to be used", || resolves(&vm, "glibc", "uppercase.example.net"))?;
        let through_us = ["glibc", "musl", "go", "unbound", "resolved"].map(|resolver| (&vm, resolver));
        for case in PASSED_OVER.into_iter().chain(PERSISTED_WITH) {
            // glibc would believe the second upstream's denial before it asked the first again.
            let reference = (case != "failsonce").then_some((&direct, "glibc"));
            let check = |(vm, resolver): (_, &'static str)| {
                // A new name each time, so that a slow machine gets another try but no cache hides a failure.
                let mut round = 0;
                poll(case, || {
                    round += 1;
                    resolves(vm, resolver, &format!("{case}.{resolver}{round}.{}.example.net", Vm::name(vm)))
                })
            };
            thread::scope(|scope| {
                let checks =
                    Vec::from_iter(through_us.into_iter().chain(reference).map(|it| scope.spawn(move || check(it))));
                checks.into_iter().try_for_each(|check| check.join().unwrap())
            })?;
        }
        assert!(resolves(&vm, "go", "unknown.example.net").is_err());
        Ok(())
    }
}
