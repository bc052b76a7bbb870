//! `kubectl pulldoctor`: the same program under the name `kubectl-pulldoctor`, where `diagnose` is the default.

use std::ffi::OsString;
use std::path::Path;

/// Any other word is a pod's name, so that a pod called `controller` starts no controller.
const COMMANDS: [&str; 4] = ["diagnose", "check", "explain", "help"];

/// The command and its arguments as they are to be read, given how the program was called.
pub fn adapt(command: clap::Command, mut arguments: Vec<OsString>) -> (clap::Command, Vec<OsString>) {
    if arguments
        .first()
        .and_then(|program| Path::new(program).file_name())
        .is_none_or(|name| name != "kubectl-pulldoctor")
    {
        return (command, arguments);
    }
    let is_about_the_plugin =
        matches!(&arguments[1..], [only] if ["-h", "--help", "-V", "--version"].iter().any(|flag| only == flag));
    match first_word(&command, &arguments).filter(|&at| COMMANDS.iter().any(|name| arguments[at] == *name)) {
        // kubectl's users put flags before the command as often as after it.
        Some(at) => arguments[1..=at].rotate_right(1),
        None if is_about_the_plugin => {}
        None => arguments.insert(1, "diagnose".into()),
    }
    let command = command.bin_name("kubectl pulldoctor").mut_subcommands(|subcommand| {
        let is_offered = COMMANDS.contains(&subcommand.get_name());
        subcommand.hide(!is_offered)
    });
    let examples = "Without a command, it runs diagnose:
  kubectl pulldoctor                          every failing pull in the namespace
  kubectl pulldoctor web-0 -n shop            one pod's
  kubectl pulldoctor check -f deploy/         whether manifests will pull";
    (command.after_help(examples), arguments)
}

/// The index of the first argument that is neither a flag nor a flag's value.
fn first_word(command: &clap::Command, arguments: &[OsString]) -> Option<usize> {
    let flags = command.get_subcommands().flat_map(clap::Command::get_arguments);
    let with_value: Vec<String> = flags
        .filter(|flag| flag.get_action().takes_values())
        .flat_map(|flag| {
            [flag.get_long().map(|long| format!("--{long}")), flag.get_short().map(|short| format!("-{short}"))]
        })
        .flatten()
        .collect();
    (1..arguments.len()).find(|&at| {
        !arguments[at].as_encoded_bytes().starts_with(b"-") && with_value.iter().all(|flag| arguments[at - 1] != **flag)
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn read_as(line: &str) -> String {
        let arguments = adapt(crate::cli::Command::command(), line.split(' ').map(Into::into).collect()).1;
        arguments[1..].join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_word_is_a_pod_unless_it_is_a_command_for_users() {
        for (typed, meant) in [
            ("web-0 -n shop", "diagnose web-0 -n shop"),
            ("-A", "diagnose -A"),
            ("-n check web-0", "diagnose -n check web-0"),
            ("-n shop check --running", "check -n shop --running"),
            ("controller", "diagnose controller"),
            ("--help", "--help"),
        ] {
            assert_eq!(read_as(&format!("/bin/kubectl-pulldoctor {typed}")), meant);
        }
        assert_eq!(read_as("kubectl-pulldoctor"), "diagnose");
        assert_eq!(read_as("pulldoctor web-0"), "web-0");
    }
}
