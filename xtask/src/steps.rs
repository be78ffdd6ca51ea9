//! Runs the steps of `cargo xtask test`, alone or side by side.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

pub fn step(name: &str, mut command: Command) -> Result<()> {
    timed(name, || command.status())
}

/// `lanes` at a time, in order, with the step's name before each line that it prints. A failure stops no other step.
pub fn side_by_side(lanes: usize, steps: Vec<(&str, Command)>) -> Result<()> {
    let waiting = Mutex::new(steps.into_iter());
    let lane = || {
        let taken = std::iter::from_fn(|| waiting.lock().ok()?.next());
        let failures = taken.filter_map(|(name, command)| timed(name, || labelled(name, command)).err());
        failures.map(|error| format!("{error:#}")).collect()
    };
    let failures: Vec<String> = thread::scope(|scope| {
        let running: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        running.into_iter().flat_map(|lane| lane.join().unwrap_or_else(|_| vec!["a lane panicked".into()])).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

fn timed(name: &str, run: impl FnOnce() -> io::Result<ExitStatus>) -> Result<()> {
    eprintln!("==> {name}");
    let started = Instant::now();
    let status = run().with_context(|| format!("starting {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    eprintln!("==> {name}: passed in {} s", started.elapsed().as_secs());
    Ok(())
}

fn labelled(name: &str, mut command: Command) -> io::Result<ExitStatus> {
    let (printed, output) = io::pipe()?;
    let mut child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn()?;
    // It holds the pipe open.
    drop(command);
    for line in BufReader::new(printed).split(b'\n').map_while(Result::ok) {
        println!("[{name}] {}", String::from_utf8_lossy(&line));
    }
    child.wait()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_step_runs_and_each_failure_is_named() {
        let shell = |script| {
            let mut command = Command::new("sh");
            command.args(["-c", script]);
            command
        };
        assert!(side_by_side(2, vec![("a", shell("true")), ("b", shell("true"))]).is_ok());
        let steps = vec![("a", shell("exit 3")), ("b", shell("true")), ("c", shell("exit 4"))];
        let error = side_by_side(1, steps).unwrap_err().to_string();
        assert_eq!(error, "a failed (exit status: 3); c failed (exit status: 4)");
    }
}
