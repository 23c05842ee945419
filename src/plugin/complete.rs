//! What kubectl runs to complete the words after `kubectl modelshard`.

mod sibling;

fn main() -> std::process::ExitCode {
    sibling::hand_over(&["complete", "--"])
}
