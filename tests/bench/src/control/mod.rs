//! The webhook and the controller, against an API server with no node.

mod admission;
mod batch;
mod bystanders;
mod controller;
mod fleet;
mod footprint;
mod kubelet;
mod operator;
mod plain;
mod server;

use std::time::Duration;

use tombolo_lab::host::Form;

use crate::Part;

/// For a step that takes a minute on a quiet machine.
const TIMEOUT: Duration = Duration::from_secs(900);

pub const ADMISSION: Part = Part {
    name: "admission",
    suite: "admission",
    form: Form::ApiOnly,
    packages: &["haproxy"],
    measure: admission::measure,
};

pub const CONTROLLER: Part = Part {
    name: "controller-time",
    suite: "controller",
    form: Form::ApiOnly,
    packages: &[],
    measure: controller::measure,
};

pub const FOOTPRINT: Part = Part {
    name: "controller-memory",
    suite: "controller",
    form: Form::ApiOnly,
    packages: &[],
    measure: footprint::measure,
};
