//! The `retryd` command.

fn main() -> std::process::ExitCode {
    retryd::main(retryd::Backoffs::new())
}
