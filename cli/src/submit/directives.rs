//! Finding a script's directives where its batch system would, and the lines that only look like them.

use super::request::Request;
use anyhow::{Context, Result, bail, ensure};
use clap::{
    ArgMatches, Command,
    error::{ContextKind, ErrorKind},
};
use decent_model::Dialect;

pub struct Directive {
    pub line: usize,
    pub dialect: Dialect,
    pub text: String,
}

/// Also returns a warning for each line that will have no effect.
pub fn find(script: &str) -> (Vec<Directive>, Vec<String>) {
    let (mut found, mut warnings, mut first_command) = (Vec::new(), Vec::new(), None);
    let mut lines = script.lines().zip(1..);
    while let Some((whole, line)) = lines.next() {
        let text = whole.trim_start();
        let mut warn = |words: String| {
            warnings.push(format!("line {line}: `{}` is ignored: {words}", text.trim_end()))
        };
        let marks = [("#SBATCH", Dialect::Slurm), ("#PBS", Dialect::Pbs)];
        let marked =
            marks.into_iter().find_map(|(mark, dialect)| Some((text.strip_prefix(mark)?, dialect)));
        match (
            marked.filter(|(rest, _)| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_')),
            first_command,
        ) {
            (Some(_), Some(command)) => {
                warn(format!("it comes after the first command, on line {command}"))
            }
            (Some((_, Dialect::Slurm)), _) if text != whole => {
                warn("sbatch does not read an indented directive".into())
            }
            (Some((rest, dialect)), _) => {
                let mut text = rest.to_owned();
                while dialect == Dialect::Pbs && text.ends_with('\\') {
                    text.pop();
                    text.extend(lines.next().map(|(more, _)| more.trim_start()));
                }
                found.push(Directive { line, dialect, text });
            }
            _ if text.starts_with('#') => lookalike(&text[1..]).into_iter().for_each(warn),
            // PBS lets a script begin with a colon, which once chose the shell.
            _ if text.is_empty() || line == 1 && text.starts_with(':') => {}
            _ => first_command = first_command.or(Some(line)),
        }
    }
    (found, warnings)
}

fn lookalike(comment: &str) -> Option<String> {
    let mut words = comment.split_whitespace();
    let (word, option) = (words.next()?.trim_end_matches(':').to_uppercase(), words.next()?);
    // A second mark is how a directive is put aside on purpose.
    if !option.starts_with('-') || word.contains(['#', '!']) {
        return None;
    }
    let is_near = |name: &str| strsim::damerau_levenshtein(&word, name) <= name.len() / 3;
    match &*word {
        "BSUB" | "$" | "OAR" | "COBALT" | "FLUX" | "MSUB" => {
            Some("it is for another batch system".into())
        }
        _ if is_near("SBATCH") || word == "SLURM" => {
            Some("a directive begins with exactly #SBATCH".into())
        }
        _ => is_near("PBS").then(|| "a directive begins with exactly #PBS".into()),
    }
}

impl Directive {
    /// Neither system expands anything. To Slurm a `#` begins a comment even inside a word.
    fn words(&self) -> Result<Vec<String>> {
        let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
        let mut letters = self.text.chars();
        while let Some(letter) = letters.next() {
            match (letter, quote) {
                ('\\', _) => word.get_or_insert_default().extend(letters.next()),
                (_, Some(open)) if letter == open => quote = None,
                ('"' | '\'', None) => (quote, _) = (Some(letter), word.get_or_insert_default()),
                ('#', None) if word.is_none() || self.dialect == Dialect::Slurm => break,
                (_, None) if letter.is_whitespace() => words.extend(word.take()),
                _ => word.get_or_insert_default().push(letter),
            }
        }
        ensure!(quote.is_none(), "a quote is not closed");
        Ok(words.into_iter().chain(word).collect())
    }

    /// Reads it as `reader` reads its command line. A long option that is unknown is left out, and
    /// refused, since sites add their own.
    pub fn options(&self, reader: &mut Command, request: &mut Request) -> Result<ArgMatches> {
        let (program, line) = (reader.get_name().to_owned(), self.line);
        let mut words = self.words().with_context(|| format!("line {line}"))?;
        loop {
            let error = match reader.try_get_matches_from_mut(&words) {
                Ok(matches) => return Ok(matches),
                Err(error) => error,
            };
            let word =
                error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            let at = words.iter().position(|given| given.split('=').next() == Some(&word));
            if let (ErrorKind::UnknownArgument, Some(name), Some(at)) =
                (error.kind(), word.strip_prefix("--"), at)
            {
                let why = format!("{program} has no such option, or several that begin so");
                request.take(name, &format!("line {line}: {word}"), |request| {
                    request.refuse(name, &why);
                    Ok(())
                })?;
                let has_value = !words.remove(at).contains('=')
                    && words.get(at).is_some_and(|next| !next.starts_with('-'));
                has_value.then(|| words.remove(at));
                continue;
            }
            let problem = match (error.kind(), &*word) {
                (_, "hetjob" | "packjob") => {
                    "a job of several parts that differ cannot be placed".into()
                }
                (_, "") => format!("{program} does not carry a directive on to the next line"),
                _ if word.starts_with(['–', '—', '−']) => {
                    format!("{word} begins with a dash, and not a hyphen")
                }
                (ErrorKind::UnknownArgument, _) if word.starts_with('-') => {
                    format!("{program} has no option {word}")
                }
                (ErrorKind::UnknownArgument, _) => {
                    format!("{word:?} belongs to no option; a value with a space needs quotes")
                }
                (ErrorKind::InvalidValue, _) => format!("{word} lacks its value"),
                (kind, _) => format!("{word}: {kind}"),
            };
            bail!("line {line}: {problem}");
        }
    }
}

/// Those of `names` that were given, with their values, in the order that they were written in.
pub fn in_order<'a>(
    matches: &'a ArgMatches,
    names: impl Iterator<Item = &'a str>,
) -> Vec<(&'a str, &'a str)> {
    let mut all = Vec::new();
    for name in names {
        let values = matches.try_get_many::<String>(name).ok().flatten();
        let placed = values
            .into_iter()
            .flat_map(|values| matches.indices_of(name).into_iter().flatten().zip(values));
        all.extend(placed.map(|(at, value)| (at, name, &**value)));
    }
    all.sort_unstable();
    all.into_iter().map(|(_, name, value)| (name, value)).collect()
}
