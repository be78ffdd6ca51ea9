//! What must hold for any bytes at all. The property tests and the fuzz target both run this, and it panics on a breach.

use crate::{client_hello::Preread, preread::Prereader};

/// Treats `bytes` as the start of a connection, TLS or HTTP: how they are cut into segments changes nothing.
pub fn client_hello(bytes: &[u8]) {
    for http in [false, true] {
        preread(bytes, http);
    }
}

fn preread(bytes: &[u8], http: bool) {
    let at_once = Prereader::new(http).advance(bytes);
    for step in [1, 7, 1460] {
        let mut reader = Prereader::new(http);
        let ends = (0..bytes.len()).step_by(step).chain([bytes.len()]);
        assert_eq!(ends.filter_map(|end| bytes.get(..end)).find_map(|part| reader.advance(part)), at_once);
    }
    if let Some(Preread::Named(name)) = at_once {
        assert!((1..bytes.len()).contains(&name.len()));
    }
}
