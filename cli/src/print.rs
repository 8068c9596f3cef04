//! Printing objects as kubectl's `-o` does, and progress.

use anyhow::Result;
use clap::ValueEnum;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::{Resource, ResourceExt};
use serde::Serialize;
use std::io::Write;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Name,
}

/// Unlike `print!`, this does not panic when the reader has gone.
pub fn text(text: impl std::fmt::Display) -> Result<()> {
    Ok(std::io::stdout().write_all(text.to_string().as_bytes())?)
}

/// Anything but an object has no name, and is printed as JSON.
pub fn data(value: &impl Serialize, format: Format) -> Result<()> {
    text(if format == Format::Yaml {
        serde_yaml::to_string(value)?
    } else {
        serde_json::to_string_pretty(value)? + "\n"
    })
}

pub fn one<K: Resource<DynamicType = ()> + Serialize>(object: &K, format: Format) -> Result<()> {
    match format {
        Format::Name => text(format!(
            "{}.{}/{}\n",
            K::kind(&()).to_lowercase(),
            K::group(&()),
            object.name_any()
        )),
        _ => data(object, format),
    }
}

pub fn list<K: Resource<DynamicType = ()> + Serialize>(
    objects: &[K],
    format: Format,
) -> Result<()> {
    match format {
        Format::Name => objects.iter().try_for_each(|object| one(object, format)),
        _ => {
            data(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}), format)
        }
    }
}

/// Words from a file or another site must not steer the terminal.
pub fn harmless(words: &str) -> String {
    words.replace(char::is_control, " ")
}

/// It shows only on a terminal, and goes when it is dropped.
pub fn progress(what: String, bytes: Option<u64>) -> ProgressBar {
    let template = if bytes.is_some() {
        "{msg} {wide_bar} {bytes}/{total_bytes} {eta}"
    } else {
        "{msg} {spinner} {bytes}"
    };
    let bar =
        bytes.map_or_else(ProgressBar::no_length, ProgressBar::new).with_message(harmless(&what));
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
