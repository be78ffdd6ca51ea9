//! A real guest: QEMU with virtio-net on a tap, a distribution's kernel, and BusyBox.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{Cmd, Lab, Site};

use crate::fixtures::samples::not_run;

const KERNEL: &str = "TOMBOLO_GUEST_KERNEL";

/// Packs BusyBox, its libraries and the virtio modules, in the order in which they load, into `$2/initrd`.
const PACK: &str = r#"set -eu
cd "$2/root"
mkdir bin modules etc
busybox=$(command -v busybox)
cp "$busybox" bin/
for applet in sh insmod ip udhcpc nslookup poweroff; do ln -s busybox bin/$applet; done
for library in $(ldd "$busybox" | grep -o '/[^ ]*'); do cp --parents --dereference "$library" .; done
order=0
for module in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci failover net_failover virtio_net; do
    order=$((order + 1))
    find "$1/lib/modules" -name "$module.ko*" -exec cp {} "modules/$order.ko" \;
done
chmod +x init bound
find . | busybox cpio -o -H newc > ../initrd
cp "$1"/boot/vmlinuz-* ../kernel
"#;

const BOUND: &str = r#"#!/bin/sh
[ "$1" = bound ] || exit 0
ip address add "$ip/$mask" dev eth0
echo "nameserver $dns" > /etc/resolv.conf
echo "leased $ip from $serverid"
"#;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_qemu_guest_gets_its_lease_and_resolves_the_api_name() -> Result<()> {
    let Some(kernel) = std::env::var_os(KERNEL) else {
        return not_run(format!("the QEMU guest. Set {KERNEL} to an unpacked kernel package."));
    };
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "guest")?;
    site.serve(&site.infra())?;

    let folder = tempfile::tempdir()?;
    let file = |name: &str| folder.path().join(name);
    let init = format!(
        "#!/bin/sh\nfor module in /modules/*; do insmod $module; done\nip link set eth0 up\n\
         udhcpc -i eth0 -f -q -n -t 30 -s /bound && nslookup -type=a {}\npoweroff -f\n",
        hosted_name("api")
    );
    fs::create_dir(file("root"))?;
    fs::write(file("root/init"), init)?;
    fs::write(file("root/bound"), BOUND)?;
    Cmd::new("sh").args(["-c", PACK, "pack"]).arg(Path::new(&kernel)).arg(folder.path()).run().context(KERNEL)?;

    let (bridge, tap) = (site.vlan.name(), format!("{}.t", site.vlan.name()));
    Cmd::line("ip -batch -").stdin(format!("tuntap add {tap} mode tap\nlink set {tap} up master {bridge}\n")).run()?;
    let console = Cmd::line("qemu-system-x86_64 -m 256 -nodefaults -display none -serial stdio -no-reboot")
        .args(["-netdev", &format!("tap,id=vlan,ifname={tap},script=no,downscript=no")])
        .args(["-device", "virtio-net-pci,netdev=vlan,romfile=", "-append", "console=ttyS0 quiet panic=-1", "-kernel"])
        .args([file("kernel"), "-initrd".into(), file("initrd")])
        .run();
    Cmd::line("ip link delete").arg(&tap).run()?;
    let console = console?;
    println!("{console}");
    assert!(console.contains("leased 192.168.100.128 from 192.168.100.2"));
    assert!(console.contains("Address: 192.168.100.4"));
    Ok(())
}
