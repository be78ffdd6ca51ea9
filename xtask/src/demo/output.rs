//! Shows each step of the demo: what is about to happen, the command, and what it really printed.

use std::io::{IsTerminal, Write, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tombolo_lab::{Cmd, Output};

pub struct Headings {
    started: Instant,
    count: u8,
}

impl Headings {
    pub fn new() -> Self {
        Self { started: Instant::now(), count: 0 }
    }

    pub fn print(&mut self, title: &str) {
        self.count += 1;
        println!("\n{}  [{} s]", bold(&format!("{}. {title}", self.count)), self.started.elapsed().as_secs());
    }
}

/// Runs a command that must succeed, and returns its standard output.
pub fn show(command: Cmd) -> Result<String> {
    let output = perform(command)?;
    ensure!(output.success(), "that command should have succeeded");
    Ok(output.stdout.trim_end().to_owned())
}

/// Runs a command that must fail, and returns its standard error.
pub fn show_refused(command: Cmd) -> Result<String> {
    let output = perform(command)?;
    ensure!(!output.success(), "that command should have failed");
    Ok(output.stderr)
}

/// Output that is not one command's.
pub fn quote(text: &str) {
    text.lines().for_each(|line| println!("     {line}"));
}

pub fn say(text: &str) {
    println!("   {text}");
}

fn perform(command: Cmd) -> Result<Output> {
    let line = command.to_string();
    // A command in a VM is shown as it would be typed there.
    let in_vm = line.strip_prefix("ip netns exec ").and_then(|rest| rest.split_once(' '));
    let (prompt, line) = in_vm.map_or(("", line.as_str()), |(_, line)| ("vm", line));
    say(&bold(&format!("{prompt}$ {line}")));

    let (mut running, started) = (command.spawn()?, Instant::now());
    let is_watched = stdout().is_terminal();
    while is_watched && running.is_running() {
        if started.elapsed().as_secs() > 0 {
            print!("\r     {} s", started.elapsed().as_secs());
            stdout().flush()?;
        }
        sleep(Duration::from_millis(50));
    }
    if is_watched {
        print!("\r\x1b[K");
    }
    let output = running.wait()?;
    quote(&output.stderr);
    quote(&output.stdout);
    Ok(output)
}

fn bold(text: &str) -> String {
    let is_styled = stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if is_styled { format!("\x1b[1m{text}\x1b[0m") } else { text.to_owned() }
}
