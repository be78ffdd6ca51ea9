//! The logging flags, and what else goes to standard error.

use std::{
    fmt::Display,
    io::{IsTerminal, Write, stderr},
};

use anyhow::{Context, bail};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// How log lines are written.
    #[arg(long, env = "TOMBOLO_LOG_FORMAT", global = true, value_enum, default_value_t = Format::Text)]
    log_format: Format,
    /// A level, or a filter such as info,tombolo_dhcp=debug.
    #[arg(long, env = "TOMBOLO_LOG_LEVEL", global = true, value_name = "FILTER", default_value = "info")]
    log_level: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub fn init(&self) -> anyhow::Result<()> {
        // To the filter, any bare word is a target, so a mistyped level would silence the log.
        let is_unknown = |word: &&str| {
            !word.is_empty()
                && !word.contains('=')
                && !word.starts_with("tombolo")
                && word.parse::<LevelFilter>().is_err()
        };
        if let Some(word) = self.log_level.split(',').map(str::trim).find(is_unknown) {
            bail!("--log-level: {word:?} is not a level; use error, warn, info, debug or trace, or TARGET=LEVEL");
        }
        // kube logs each failed request and each reconcile, which we report ourselves. The user's filter overrides this.
        let filter = EnvFilter::try_new(format!("info,kube_client=off,kube_runtime=error,{}", self.log_level))
            .with_context(|| format!("--log-level {:?} is not a level or filter", self.log_level))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        match self.log_format {
            Format::Text => logs.with_ansi(stderr().is_terminal()).init(),
            Format::Json => logs.json().flatten_event(true).init(),
        }
        Ok(())
    }
}

/// One line. It may repeat a user's text, so whatever could move the cursor or turn the text round is spelled out.
pub fn tell(line: impl Display) {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut text = String::new();
    for c in line.to_string().chars() {
        if is_unsafe(c) { text.extend(c.escape_default()) } else { text.push(c) }
    }
    text.push('\n');
    let _ = stderr().write_all(text.as_bytes());
}
