//! `kubectl modelshard`.

mod sibling;

fn main() -> std::process::ExitCode {
    sibling::hand_over(&[])
}
