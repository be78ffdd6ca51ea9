//! Where things are in a jump pod. The controller mounts them there.

/// As in the image of Airship's SIP.
pub const USER: &str = "ubuntu";
pub const PORT: u16 = 2222;

/// An empty volume: this program, and the command `host`.
pub const TOOLS: &str = "/opt/sip";
/// Starts this program with its own libraries, whatever the image has.
pub const LAUNCHER: &str = "/opt/sip/lib/launch";
/// In [`TOOLS`]. It is mounted over `/etc/passwd`, since sshd serves only a user whom it can look up.
pub const PASSWD: &str = "passwd";
/// An empty volume.
pub const HOME: &str = "/home/ubuntu";

/// A Secret with [`INVENTORY`] and [`AUTHORIZED_KEYS`].
pub const DATA: &str = "/etc/opt/sip/data";
pub const INVENTORY: &str = "hosts.json";
pub const AUTHORIZED_KEYS: &str = "authorized_keys";

/// A Secret with [`HOST_KEY`].
pub const IDENTITY: &str = "/etc/opt/sip/host-key";
pub const HOST_KEY: &str = "ssh_host_key";

/// The user's Secret. Each of its keys is a private key to the hosts.
pub const NODE_KEYS: &str = "/etc/opt/sip/ssh-private-keys";
