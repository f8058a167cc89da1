//! Finds the processes that only carry a command's output, such as the `tee` of `exec > >(tee log)`.
//!
//! This only decides which of an attempt's processes are signalled later than the others. It never adds one.

use std::collections::BTreeSet;
use std::path::PathBuf;

/// The name of the pipe that a process has as this descriptor, if it is one.
fn pipe(pid: i32, descriptor: i32) -> Option<PathBuf> {
    let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    target.as_os_str().as_encoded_bytes().starts_with(b"pipe:").then_some(target)
}

/// Those of `pids` whose stdin is the stdout of `command`, the stderr of any of them, or the stdout of another carrier.
///
/// The later stages of an ordinary pipeline are no carriers. Left alone, the `upload` of `dump | upload` would take
/// the end of its input for the end of the data.
pub fn among(pids: &[i32], command: Option<i32>) -> BTreeSet<i32> {
    let others = pids.iter().filter(|pid| Some(**pid) != command);
    let mut readers: Vec<_> = others.filter_map(|pid| Some((*pid, pipe(*pid, libc::STDIN_FILENO)?))).collect();
    let mut carriers = BTreeSet::new();
    if readers.is_empty() {
        return carriers;
    }
    let mut outputs: Vec<_> = pids.iter().filter_map(|pid| pipe(*pid, libc::STDERR_FILENO)).collect();
    outputs.extend(command.and_then(|pid| pipe(pid, libc::STDOUT_FILENO)));
    while let Some(output) = outputs.pop() {
        for (pid, _) in readers.extract_if(.., |(_, input)| *input == output) {
            carriers.insert(pid);
            outputs.extend(pipe(pid, libc::STDOUT_FILENO));
        }
    }
    carriers
}
