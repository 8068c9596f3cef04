//! Reading a script or a JSDL document into a request.

use super::{
    directives::{self, Directive, in_order},
    jsdl, needs, qsub,
    request::Request,
    sbatch,
};
use anyhow::{Context, Result, ensure};
use clap::Command;
use decent_model::Dialect;

/// The most that a spec's script may hold.
pub const MAX_BYTES: usize = 262_144;

/// The options of one dialect's directives, each with its line.
fn options(
    request: &mut Request,
    all: &[Directive],
    dialect: Dialect,
    mut reader: Command,
) -> Result<Vec<(usize, String, String)>> {
    let names: Vec<String> = reader.get_arguments().map(|arg| arg.get_id().to_string()).collect();
    let mut found = Vec::new();
    for directive in all.iter().filter(|it| it.dialect == dialect) {
        let matches = directive.options(&mut reader, request)?;
        let given = in_order(&matches, names.iter().map(String::as_str));
        found.extend(
            given.into_iter().map(|(name, value)| (directive.line, name.into(), value.into())),
        );
    }
    Ok(found)
}

/// With a `dialect`, the other's directives are comments.
pub fn read(request: &mut Request, bytes: Vec<u8>, dialect: Option<Dialect>) -> Result<()> {
    ensure!(
        bytes.len() <= MAX_BYTES,
        "it is over 256 KiB; send data with --input, and keep the script small"
    );
    let text = String::from_utf8(bytes).context("it is not UTF-8 text; save it as UTF-8")?;
    ensure!(
        !text.contains('\0'),
        "it holds NUL bytes, as a program or UTF-16 does; save it as UTF-8 text"
    );
    let script = decent_syntax::script::cleaned(&text);
    ensure!(!script.trim().is_empty(), "it is empty");
    if script.trim_start().starts_with('<') {
        return jsdl::read(request, &script);
    }
    let (mut all, warnings) = directives::find(&script);
    all.retain(|it| dialect.is_none_or(|only| it.dialect == only));
    request.warnings.extend(warnings);
    request.batch.needs = needs::of(&script);
    let guess = if script.contains("PBS_") && !script.contains("SLURM_") {
        Dialect::Pbs
    } else {
        Dialect::Slurm
    };
    request.spec.script = Some(script);

    let has = |dialect| all.iter().any(|it| it.dialect == dialect);
    let written = [Dialect::Slurm, Dialect::Pbs].into_iter().find(|&dialect| has(dialect));
    request.batch.dialect = dialect.or(written).unwrap_or(guess);
    let of_slurm = options(request, &all, Dialect::Slurm, sbatch::reader())?;
    if of_slurm.iter().all(|option| option.1 != "ignore-pbs") && has(Dialect::Pbs) {
        if has(Dialect::Slurm) {
            request.warn("as by sbatch, the #PBS lines are read and then the #SBATCH ones; --dialect reads only one kind")?;
        }
        let of_pbs = options(request, &all, Dialect::Pbs, qsub::reader())?;
        qsub::take_all(request, &of_pbs)?;
    }
    of_slurm.iter().try_for_each(|(line, name, value)| {
        sbatch::take(request, &format!("line {line}: "), (name, value))
    })
}
