//! The text of a job script.

/// A script as bash needs it, whichever editor saved it.
pub fn cleaned(script: &str) -> String {
    let script = script.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    // A file with no line feed at all is from an editor that ends lines with a carriage return.
    let script = if script.contains('\n') { script } else { script.replace('\r', "\n") };
    match script.trim_start() {
        marked if marked.starts_with("#!") => marked.to_owned(),
        _ => script,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_saved_on_windows_is_the_same_script() {
        assert_eq!(cleaned("\u{feff}\r\n#!/bin/sh\r\n\r\necho 1\r\n"), "#!/bin/sh\n\necho 1\n");
        assert_eq!(cleaned("\nprintf '\r'\n"), "\nprintf '\r'\n");
    }
}
