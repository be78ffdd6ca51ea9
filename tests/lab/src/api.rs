//! Plain requests to the lab's API server as its administrator. They go through one `kubectl proxy`, and so start no
//! process and no TLS session. That makes them cheap enough for waits.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::layout::API_SOCKET;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A media type, and what to send as it.
type Body<'a> = (&'a str, &'a Value);

/// The object or list at a path such as `/api/v1/namespaces/default/pods`.
pub fn get(path: &str) -> Result<Value> {
    find(path)?.with_context(|| format!("{path} not found"))
}

/// Like [`get`], with `None` for an object that does not exist.
pub fn find(path: &str) -> Result<Option<Value>> {
    send("GET", path, None)
}

/// The items of the list at a path.
pub fn list(path: &str) -> Result<Vec<Value>> {
    match get(path)?.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => Ok(items),
        _ => bail!("{path} is not a list"),
    }
}

/// Posts an object to a collection.
pub fn create(path: &str, object: &Value) -> Result<Value> {
    send("POST", path, Some(("application/json", object)))?.with_context(|| format!("{path} not found"))
}

pub fn merge_patch(path: &str, patch: &Value) -> Result<Value> {
    send("PATCH", path, Some(("application/merge-patch+json", patch)))?.with_context(|| format!("{path} not found"))
}

/// Server-side apply, which creates the object at the path if need be.
pub fn apply(path: &str, object: &Value) -> Result<Value> {
    send("PATCH", &format!("{path}?fieldManager=lab"), Some(("application/apply-patch+yaml", object)))?
        .with_context(|| format!("{path} not found"))
}

/// Asks for an object or a collection to be deleted, and does not wait.
pub fn delete(path: &str) -> Result<()> {
    send("DELETE", path, None).map(drop)
}

/// The events of a collection after the list with that `resourceVersion`, one JSON text each, until the watch ends.
pub(crate) fn watch(path: &str, version: &str) -> Result<impl Iterator<Item = String> + use<>> {
    let stream = request("GET", &format!("{path}?watch=true&resourceVersion={version}"), None)?;
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    Ok(lines.skip_while(|header| !header.is_empty()).skip(1))
}

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The array at a JSON pointer, or an empty one.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// One of an object's `status.conditions`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Result<&'a Value> {
    items(object, "/status/conditions")
        .iter()
        .find(|condition| text(condition, "/type") == kind)
        .with_context(|| format!("{} has no {kind} condition", text(object, "/metadata/name")))
}

pub(crate) fn ensure_ready() -> Result<()> {
    let (status, reply) = exchange("GET", "/readyz", None)?;
    ensure!(status == 200, "{reply}");
    Ok(())
}

fn send(method: &str, path: &str, body: Option<Body>) -> Result<Option<Value>> {
    match exchange(method, path, body).with_context(|| format!("{method} {path}"))? {
        (200..=202, reply) => Ok(Some(serde_json::from_str(&reply)?)),
        (404, _) => Ok(None),
        (status, reply) => bail!("the API server answered {reply}\n{status}"),
    }
}

/// In HTTP/1.0 the reply's body is not cut into chunks, and ends with the connection.
fn request(method: &str, path: &str, body: Option<Body>) -> Result<UnixStream> {
    let (media_type, body) = body.map_or(("application/json", String::new()), |(kind, body)| (kind, body.to_string()));
    let headers = format!("Host: localhost\r\nContent-Type: {media_type}\r\nContent-Length: {}", body.len());
    let mut stream = UnixStream::connect(API_SOCKET).with_context(|| format!("connecting to {API_SOCKET}"))?;
    stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    Ok(stream)
}

/// The reply's status and body.
fn exchange(method: &str, path: &str, body: Option<Body>) -> Result<(u16, String)> {
    let stream = request(method, path, body)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let reply = io::read_to_string(stream)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("the reply was cut short")?;
    Ok((head.split(' ').nth(1).context("the reply has no status")?.parse()?, body.to_owned()))
}
