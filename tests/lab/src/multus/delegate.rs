//! One network of a pod, and the calls to its chain of CNI plugins (section 3 of the CNI specification).

use std::env;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::selection::{Selection, without_prefix};
use crate::Cmd;
use crate::api::{items, text};
use crate::layout::CNI_BIN;

#[derive(Serialize, Deserialize)]
pub(super) struct Delegate {
    selection: Selection,
    network_name: String,
    cni_version: String,
    plugins: Vec<Map<String, Value>>,
    /// Present once every plugin has been added.
    result: Option<Value>,
}

impl Delegate {
    pub fn pod_network(config: &Value, interface: &str) -> Result<Self> {
        let selection = Selection { name: text(config, "/name").into(), interface: interface.into(), ..<_>::default() };
        Self::attachment(config, selection)
    }

    /// `config` is one plugin's configuration, or a list of them.
    pub fn attachment(config: &Value, selection: Selection) -> Result<Self> {
        let plugins = config.get("plugins").cloned().unwrap_or_else(|| json!([config]));
        let name = Some(text(config, "/name")).filter(|name| !name.is_empty()).unwrap_or(&selection.name);
        Ok(Self {
            network_name: name.to_owned(),
            cni_version: text(config, "/cniVersion").to_owned(),
            plugins: serde_json::from_value(plugins).context("error parsing the network's configuration")?,
            selection,
            result: None,
        })
    }

    pub fn network_name(&self) -> &str {
        &self.network_name
    }

    pub fn into_result(self) -> Option<Value> {
        self.result
    }

    pub fn add(&mut self) -> Result<()> {
        let mut result = None;
        for plugin in &self.plugins {
            let added = serde_json::from_str(&self.call("ADD", plugin, result.as_ref())?)?;
            // The bridge plugin does this itself from 1.7 on, and the lab's may be older.
            if plugin.get("portIsolation") == Some(&json!(true)) {
                let port = text(&added, "/interfaces/1/name");
                Cmd::line(&format!("ip link set {port} type bridge_slave isolated on")).run()?;
            }
            result = Some(added);
        }
        self.result = result;
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        let previous = self.result.as_ref().filter(|_| self.cni_version.as_str() >= "0.4.0");
        let outcomes: Vec<_> = self.plugins.iter().rev().map(|plugin| self.call("DEL", plugin, previous)).collect();
        // Whatever failed the ADD is likely to fail the DEL, and must not hide the first error.
        if self.result.is_some() { outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)) } else { Ok(()) }
    }

    /// This network's entry in the `network-status` annotation (section 5 of the working group's specification).
    pub fn status(&self) -> Value {
        let Selection { name, namespace, interface, .. } = &self.selection;
        let result = self.result.as_ref().unwrap_or(&Value::Null);
        let link = items(result, "/interfaces").iter().find(|link| !text(link, "/sandbox").is_empty());
        json!({
            "name": if namespace.is_empty() { name.clone() } else { format!("{namespace}/{name}") },
            "interface": interface,
            "ips": Vec::from_iter(items(result, "/ips").iter().map(|ip| without_prefix(text(ip, "/address")))),
            "mac": link.map(|link| text(link, "/mac")),
            "default": namespace.is_empty(),
        })
    }

    fn call(&self, verb: &str, plugin: &Map<String, Value>, previous: Option<&Value>) -> Result<String> {
        let kind = plugin.get("type").and_then(Value::as_str).context("a plugin has no type")?;
        let failed = format!("plugin type=\"{kind}\" failed ({})", verb.to_lowercase());
        let program = Path::new(CNI_BIN).join(kind);
        ensure!(
            !kind.contains('/') && program.is_file(),
            "{failed}: failed to find plugin \"{kind}\" in path [{CNI_BIN}]"
        );

        // Multus passes requests this way too, so `ips` works without the capability.
        let mut arguments = env::var("CNI_ARGS").unwrap_or_default();
        if !self.selection.ips.is_empty() {
            arguments += &format!(";IP={}", self.selection.ips.join(","));
        }
        if let Some(mac) = &self.selection.mac {
            arguments += &format!(";MAC={mac}");
        }
        let output = Cmd::new(program)
            .env("CNI_COMMAND", verb)
            .env("CNI_IFNAME", &self.selection.interface)
            .env("CNI_ARGS", arguments)
            .stdin(self.input(plugin, previous))
            .output()?;
        if !output.success() {
            let error = serde_json::from_str(&output.stdout).unwrap_or_else(|_| json!({"msg": output.to_string()}));
            bail!("{failed}: {}", format!("{} {}", text(&error, "/msg"), text(&error, "/details")).trim_end());
        }
        Ok(output.stdout)
    }

    fn input(&self, plugin: &Map<String, Value>, previous: Option<&Value>) -> Value {
        let Selection { ips, mac, cni_args, .. } = &self.selection;
        let requests = [("ips", (!ips.is_empty()).then(|| json!(ips))), ("mac", mac.as_ref().map(|mac| json!(mac)))];
        let is_capable = |name: &str| plugin.get("capabilities").and_then(|all| all.get(name)) == Some(&json!(true));
        let granted = requests.into_iter().filter(|(name, _)| is_capable(name));
        let runtime_config: Map<_, _> = granted.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();

        let mut input = plugin.clone();
        input.insert("name".into(), json!(self.network_name));
        input.insert("cniVersion".into(), json!(self.cni_version));
        input.extend(previous.map(|result| ("prevResult".to_owned(), result.clone())));
        if !runtime_config.is_empty() {
            input.insert("runtimeConfig".into(), runtime_config.into());
        }
        if !cni_args.is_empty() {
            input.insert("args".into(), json!({"cni": cni_args}));
        }
        input.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plugin_with_the_capability_gets_the_addresses() {
        let plugins = json!([{"type": "macvlan", "capabilities": {"ips": true}}, {"type": "tuning"}]);
        let selection = Selection { name: "vlan".into(), ips: vec!["10.0.0.2/24".into()], ..<_>::default() };
        let delegate = Delegate::attachment(&json!({"cniVersion": "1.0.0", "plugins": plugins}), selection).unwrap();

        let first = delegate.input(&delegate.plugins[0], None);
        assert_eq!(first["runtimeConfig"], json!({"ips": ["10.0.0.2/24"]}));
        let second = delegate.input(&delegate.plugins[1], Some(&json!({"ips": []})));
        assert_eq!(second, json!({"type": "tuning", "name": "vlan", "cniVersion": "1.0.0", "prevResult": {"ips": []}}));
    }
}
