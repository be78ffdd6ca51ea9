//! What the stand-ins for CNI plugins share: section 2 of the CNI specification.

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api;

/// Runs the operation that the runtime asks for, and prints its result or its error.
pub(crate) fn serve(add: fn() -> Result<Value>, delete: fn() -> Result<()>) -> ExitCode {
    let outcome = match env::var("CNI_COMMAND").unwrap_or_default().as_str() {
        "ADD" => add(),
        "DEL" => delete().map(|()| Value::Null),
        "CHECK" => Ok(Value::Null),
        _ => Ok(json!({"cniVersion": "1.0.0", "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0"]})),
    };
    match outcome {
        Ok(Value::Null) => {}
        Ok(result) => println!("{result}"),
        Err(error) => {
            // The runtime puts this message in the pod's FailedCreatePodSandBox event.
            println!("{}", json!({"code": 999, "msg": format!("{error:#}")}));
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// The pod that is being set up, and where the API server has it.
pub(crate) fn pod() -> Result<(String, Value)> {
    let path = format!("/api/v1/namespaces/{}/pods/{}", argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?);
    let pod = api::get(&path)?;
    ensure!(api::text(&pod, "/metadata/uid") == argument("K8S_POD_UID")?, "{path} has been replaced");
    Ok((path, pod))
}

fn argument(name: &str) -> Result<String> {
    let arguments = env::var("CNI_ARGS")?;
    let value = arguments.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.map(str::to_owned).with_context(|| format!("CNI_ARGS lacks {name}"))
}
