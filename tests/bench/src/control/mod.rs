//! The webhook and the controller.

mod admission;
mod batch;
mod controller;
mod fair;
mod first_lease;
mod fleet;
mod https;
mod nodes;
mod operator;
mod plain;
mod running;
mod server;

use std::time::Duration;

use tombolo_lab::host::Form;

use crate::Part;

/// For a step that takes a few minutes on a quiet machine.
const TIMEOUT: Duration = Duration::from_secs(1800);

pub const ADMISSION: Part =
    Part { name: "admission", suite: "admission", form: Form::ApiOnly, packages: &[], measure: admission::measure };

pub const FIRST_LEASE: Part =
    Part { name: "first-lease", suite: "first-lease", form: Form::PLAIN, packages: &[], measure: first_lease::measure };

pub const CONTROLLER: Part =
    Part { name: "controller", suite: "controller", form: Form::ApiOnly, packages: &[], measure: controller::measure };
