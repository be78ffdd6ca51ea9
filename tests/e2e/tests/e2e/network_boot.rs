//! Real firmware boots Linux from the network.

mod slow {
    use anyhow::Result;
    use serde_json::json;
    use tombolo_lab::{BootFiles, Firmware, Lab, Site};

    const CARD: &str = "52:54:00:00:00:01";
    const RESERVED_CARD: &str = "52:54:00:00:00:02";

    #[track_caller]
    fn assert_boots(site: &Site, firmware: Firmware, card: &str, expected: &str) -> Result<()> {
        let began = std::time::Instant::now();
        let options = firmware.boot(&site.vlan, card)?;
        println!("{firmware:?} booted Linux in {:.0?}: {options}", began.elapsed());
        assert!(options.ends_with(expected), "{firmware:?}: {options}");
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test"]
    fn bios_and_uefi_boot_from_a_tftp_server_and_a_script_in_the_cluster() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::privileged(&lab, "boot")?;
        let (files, server) = (BootFiles::new(&["install", "rescue"])?, site.vlan.vm()?);
        server.add_address("192.168.100.9/24")?;
        let _servers = files.serve_from(&server)?;
        site.namespace.apply(files.pod("images")?)?;
        site.namespace.pod("images").wait_ready()?;
        site.namespace.kubectl(["expose", "pod", "images", "--port=8080"]).run()?;

        let mut infra = site.infra();
        let components = &mut infra["spec"]["infraComponents"];
        components["proxy"]["routes"] = json!([{"port": 8080, "target": "images:8080"}]);
        components["dns"]["records"] = json!([{"name": "boot.example.com", "ip": "192.168.100.10"}]);
        components["proxy"]["serverIP"] = json!("192.168.100.10");
        components["dhcp"]["boot"] = json!({
            "server": "192.168.100.9",
            "bios": "undionly.kpxe",
            "uefiX64": "snponly.efi",
            "httpX64": "http://boot.example.com:8080/cgi-bin/snponly.efi",
            "ipxe": "http://boot.example.com:8080/install.ipxe",
        });
        components["dhcp"]["reservations"] =
            json!([{"mac": RESERVED_CARD, "ip": "192.168.100.20", "boot": {"ipxe": "rescue.ipxe"}}]);
        site.serve(&infra)?;

        assert_boots(&site, Firmware::Bios, CARD, "script=install platform=pcbios")?;
        assert_boots(&site, Firmware::UefiPxe, CARD, "script=install platform=efi")?;
        assert_boots(&site, Firmware::UefiHttp, CARD, "script=install platform=efi")?;
        assert_boots(&site, Firmware::Bios, RESERVED_CARD, "script=rescue platform=pcbios")
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test"]
    fn options_66_and_67_alone_boot_a_bios() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "boot-options")?;
        let (files, server) = (BootFiles::new(&["install"])?, site.vlan.vm()?);
        server.add_address("192.168.100.9/24")?;
        let _servers = files.serve_from(&server)?;
        let mut infra = site.infra();
        infra["spec"]["infraComponents"]["dhcp"]["options"] =
            json!([{"code": 66, "value": "192.168.100.9"}, {"code": 67, "value": "install.ipxe"}]);
        site.serve(&infra)?;
        assert_boots(&site, Firmware::Bios, CARD, "script=install platform=pcbios")
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test"]
    fn uefi_boots_over_ipv6_alone() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::privileged(&lab, "boot-ipv6")?;
        let (files, server) = (BootFiles::new(&["install"])?, site.vlan.vm()?);
        server.add_address("fd00:100::9/64")?;
        let _servers = files.serve_from(&server)?;
        let mut infra = Site::advertising(site.ipv6_infra());
        infra["spec"]["infraComponents"]["dhcp"]["boot"] = json!({
            "serverIPv6": "fd00:100::9",
            "uefiX64": "snponly.efi",
            "httpX64": "http://[fd00:100::9]/cgi-bin/snponly.efi",
            "ipxe": "http://[fd00:100::9]/install.ipxe",
        });
        site.serve(&infra)?;
        assert_boots(&site, Firmware::UefiPxeIpv6, CARD, "script=install platform=efi")?;
        assert_boots(&site, Firmware::UefiHttpIpv6, CARD, "script=install platform=efi")
    }
}
